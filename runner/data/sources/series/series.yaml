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
  loss: mse  # forecasts the mean, so that totals are unbiased; mae forecasts the median
  monitor: none  # the last weights forecast, since they have learned most from the newest rows
