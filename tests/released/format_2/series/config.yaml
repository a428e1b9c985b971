model:
  name: forecaster
  units: 2
optimizer:
  name: adam
  learning_rate: 0.01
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
  name: series
  path: data.csv
  time: day
  id: shop
  target: sold
  horizon: 3
  lookback: 14
