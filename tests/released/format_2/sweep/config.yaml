model:
  name: mlp
  units:
  - 4
  activation: tanh
  dropout: 0.1
optimizer:
  name: adam
  learning_rate: 0.01
training:
  epochs: 4
  batch_size: 8
  steps_per_call: 1
hooks:
  checkpoint:
    keep: 1
data: digits
sweep:
  method: random
  trials: 4
  parameters:
    optimizer.learning_rate:
      min: 0.001
      max: 0.01
      log: true
