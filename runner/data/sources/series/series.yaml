model:
  name: forecaster

optimizer:
  name: adamw
  learning_rate: 3e-3
  schedule: cosine

training:
  epochs: {epochs}
  steps_per_epoch: {steps_per_epoch}
  batch_size: {batch_size}
  loss: mae  # forecasts the median; mse forecasts the mean
  monitor: val_loss  # what "best" means
