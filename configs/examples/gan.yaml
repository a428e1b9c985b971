# See the samples with `runner stats RUN --html gan.html`, or in TensorBoard.
plugins: [gan.py]

data:
  name: digit_pictures
  validation_fraction: 0
  test_fraction: 0

model: gan

optimizers:
  generator: {name: adam, learning_rate: 1e-3, beta_1: 0.5, schedule: linear}
  critic: {name: adam, learning_rate: 2e-3, beta_1: 0.5, schedule: linear}

training:
  epochs: 200
  batch_size: 64
  monitor: none   # neither loss says how good the samples are

hooks:
  samples: {every_epochs: 10}
  checkpoint: {every_epochs: 10}
  tensorboard:
