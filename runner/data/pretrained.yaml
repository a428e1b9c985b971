model:
{model}

optimizer:
  name: adam
  learning_rate: 2e-3
  schedule: cosine
  {rate_factors}

training:
  epochs: {epochs}
  batch_size: {batch_size}
  monitor: val_loss  # what "best" means
{last_lines}