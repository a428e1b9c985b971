seed: 0

data:
  name: digits               # 1,797 small pictures of digits; needs no download
  validation_fraction: 0.15  # picks the best checkpoint
  test_fraction: 0.15        # scored once, at the end

model:
  name: mlp                  # or cnn, resnet, sequential
  units: [256, 128]
  dropout: 0.2

optimizer:
  name: adam                 # any Keras optimizer, with its own settings
  learning_rate: 3e-3

training:
  epochs: 60
  batch_size: 32
  monitor: val_loss          # what "best" means

hooks:
  lr_decay: {factor: 0.5, patience: 4}  # halve the rate after 4 validations without improvement
  early_stopping: {patience: 12}
  checkpoint: {keep: 3}                 # the best is always kept too
