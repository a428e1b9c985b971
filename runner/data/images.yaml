model:
  name: cnn  # or resnet, which is slower and often better
  filters: [32, 64, 64]
  units: [128]
  dropout: 0.3

optimizer:
  name: adam
  learning_rate: 1e-3

training:
  epochs: 50
  batch_size: 32
  monitor: val_loss  # what "best" means

hooks:
  lr_decay: {{factor: 0.5, patience: 3}}  # halve the rate after 3 validations without improvement
  early_stopping: {{patience: 8}}
