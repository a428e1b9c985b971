model:
  name: tabular
  units: []
optimizer: sgd
training:
  epochs: 4
  batch_size: 16
  log_every_steps: 5
hooks:
  lr_decay:
    every_steps: 7
  checkpoint:
    keep: 1
data:
  name: table
  path: data.csv
  target: mood
  columns:
    message: text
