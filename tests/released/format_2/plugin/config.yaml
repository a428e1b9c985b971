model: two_optimizers
optimizer:
  name: adam
  learning_rate: 0.01
training:
  epochs: 4
  batch_size: 16
  log_every_steps: 5
hooks:
  tally: {}
  checkpoint:
    keep: 1
plugins:
- plugin.py
data: corners
