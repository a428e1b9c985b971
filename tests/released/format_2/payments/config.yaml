model:
  name: mlp
  units:
  - 4
  activation: tanh
  dropout: 0.1
optimizer:
  learning_rate: 0.01
  schedule: cosine
  use_ema: true
training:
  epochs: 4
  batch_size: 16
  log_every_steps: 5
  class_weights: balanced
  metrics:
  - precision
  - recall
hooks:
  lr_decay:
    every_steps: 7
  checkpoint:
    keep: 1
data:
  name: table
  path: data.csv
  target: verdict
