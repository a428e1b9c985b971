name: {name}
seed: 0

data:
{data}

model:
  name: tabular

optimizer:
  name: adamw
  learning_rate: 2e-3
  schedule: cosine

training:
  epochs: {epochs}
  batch_size: {batch_size}
  monitor: val_loss  # what "best" means
