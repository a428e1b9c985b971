# Every setting of this run, with defaults filled in. `runner train` on this file repeats it.
name: config-003
seed: 0
plugins: []
data:
  name: digits
  task: classification
  positive: null
  validation_fraction: 0.15
  test_fraction: 0.15
  split_seed: 0
  target_transform: null
model:
  name: mlp
  units: [4]
  activation: tanh
  dropout: 0.1
  batch_norm: false
  l2: 0.0
  output: logits
optimizer:
  name: adam
  learning_rate: 0.00301420991104
  min_learning_rate: 0.0
  rate_factors: null
  schedule:
    name: constant
    warmup_steps: 0
  beta_1: 0.9
  beta_2: 0.999
  epsilon: 1.0e-07
  amsgrad: false
  weight_decay: null
  clipnorm: null
  clipvalue: null
  global_clipnorm: null
  use_ema: false
  ema_momentum: 0.99
  ema_overwrite_frequency: null
  loss_scale_factor: null
  gradient_accumulation_steps: null
training:
  epochs: 4
  initial_epoch: 0
  steps: null
  steps_per_epoch: null
  batch_size: 8
  shuffle: true
  batch_norm_on_single_row: false
  loss: sparse_categorical_crossentropy
  loss_weights: null
  metrics: [accuracy]
  monitor: val_loss
  mode: min
  validate_every_steps: null
  validate_every_epochs: null
  validation_batch_size: null
  log_every_steps: null
  class_weights: null
  calibrate: false
  threshold: null
  init_from: null
  init_skip: []
  deterministic: true
  dtype_policy: float32
  compile: graph
  steps_per_call: 1
  threads: 2
  onednn: true
hooks:
  checkpoint:
    name: checkpoint
    keep: 1
    every_seconds: 600.0
