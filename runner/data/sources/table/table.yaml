model:
  name: tabular
  dropout: {dropout}
  sparsity: {sparsity}  # how hard columns that don't help are pushed out

optimizer:
  name: adamw
  learning_rate: 8e-3
  beta_2: 0.95
  weight_decay: 0.1
  schedule: {{name: linear, warmup_steps: 0.05}}
  use_ema: true  # score and predict with a moving average of the weights
  ema_momentum: {ema_momentum}

training:
  epochs: {epochs}
  batch_size: {batch_size}
{monitor}{calibrate}{folds}