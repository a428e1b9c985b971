# Every setting of this run, with defaults filled in. `runner train` on this file repeats it.
name: format-1
seed: 0
plugins: []
data:
  name: digits
  task: classification
  positive: null
  validation_fraction: 0.15
  test_fraction: 0.15
  split_seed: 0
model:
  name: mlp
  units: [4]
  activation: relu
  dropout: 0.2
  batch_norm: true
  l2: 0.0
  output: logits
optimizer:
  name: adam
  learning_rate: 0.01
  min_learning_rate: 0.0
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
  use_ema: true
  ema_momentum: 0.5
  ema_overwrite_frequency: null
  loss_scale_factor: null
  gradient_accumulation_steps: null
training:
  epochs: 3
  steps: null
  batch_size: 256
  loss: sparse_categorical_crossentropy
  loss_weights: null
  metrics: [accuracy, f1]
  monitor: val_loss
  mode: min
  validate_every_steps: null
  log_every_steps: 4
  class_weights: null
  init_from: null
  init_skip: []
  dtype_policy: float32
  compile: graph
  steps_per_call: 1000
  threads: 2
  onednn: true
hooks:
  lr_decay:
    name: lr_decay
    factor: 0.5
    patience: null
    min_delta: 0.0
    every_steps: 7
  early_stopping:
    name: early_stopping
    patience: 3
    min_delta: 0.0
  stop_at_target:
    name: stop_at_target
    metric: loss
    target: 0.01
    mode: min
  checkpoint:
    name: checkpoint
    keep: 5
    every_seconds: 600.0
