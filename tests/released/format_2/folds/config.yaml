model:
  name: tabular
  units:
  - 4
optimizer:
  learning_rate: 0.01
  schedule: one_cycle
training:
  epochs: 4
  batch_size: 8
hooks:
  lr_decay:
    every_steps: 7
  checkpoint:
    keep: 1
data:
  name: table
  path: data.csv
  target: price
  target_transform: log
cross_validation: 2
