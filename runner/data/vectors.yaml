model:
  name: mlp
  units: [128, 64]
  dropout: 0.0

optimizer:
  name: adamw
  learning_rate: 1e-3
  weight_decay: 0.01

training:
  epochs: 100
  batch_size: {batch_size}
  monitor: val_loss  # what "best" means

hooks:
  lr_decay: {{factor: 0.5, patience: 3}}  # halve the rate after 3 validations without improvement
  early_stopping: {{patience: 10}}
