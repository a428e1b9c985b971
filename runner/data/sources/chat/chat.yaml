model:
{model}

optimizer:
  name: adam
  learning_rate: {learning_rate}  # about 1e-3 for LoRA, and 1e-4 or less for all the weights
  global_clipnorm: 1.0
  schedule: {{name: cosine, warmup_steps: 0.05}}

training:
  epochs: {epochs}
  batch_size: {batch_size}  # rows, each with one or more conversations. More take no more memory
