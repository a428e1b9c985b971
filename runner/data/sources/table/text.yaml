model:
  name: tabular
  units: []  # no hidden layers: on text alone, they mostly learn the rows by heart
  dropout: 0.2

optimizer:
  name: adam
  learning_rate: 1e-2
  schedule: cosine

training:
  epochs: {epochs}
  batch_size: {batch_size}
  monitor: val_loss  # what "best" means
{calibrate}{folds}