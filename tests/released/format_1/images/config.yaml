model:
  name: cnn
  filters:
  - 2
  units: []
optimizer:
  name: adam
  learning_rate: 0.01
training:
  epochs: 4
  batch_size: 3
hooks:
  lr_decay:
    every_steps: 7
  checkpoint:
    keep: 1
data:
  name: image_folder
  path: data
  size: 6
  augment:
  - RandomFlip
