# Every setting of this run, with defaults filled in. `runner train` on this file repeats it.
name: config
seed: 0
plugins: []
data:
  name: table
  path: /tmp/runner-fixtures/made/data.csv
  target: price
  validation_path: null
  test_path: null
  ignore: []
  columns: null
  label_map: null
  group_by: null
  order_by: null
  header: null
  delimiter: null
  decimal: null
  day_first: null
  sheet: null
  encoding: null
  skip_rows: null
  missing: null
  limits: null
  category_map: null
  task: regression
  positive: null
  validation_fraction: 0.0
  test_fraction: 0.15
  split_seed: 0
  target_transform: log
model:
  name: tabular
  units: [4]
  dropout: 0.15
  sparsity: 0.005
  output: logits
optimizer:
  name: adam
  learning_rate: 0.01
  min_learning_rate: 0.0
  rate_factors: null
  schedule:
    name: one_cycle
    warmup_steps: null
    steps: null
    initial_fraction: 0.04
    final_fraction: 0.0001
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
  loss: mse
  loss_weights: null
  metrics: [mae, rmse, r2]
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
  steps_per_call: 1000
  threads: 2
  onednn: true
cross_validation:
  folds: 2
  fold: null
hooks:
  lr_decay:
    name: lr_decay
    factor: 0.96
    patience: null
    min_delta: 0.0
    every_steps: 7
  checkpoint:
    name: checkpoint
    keep: 1
    every_seconds: 600.0
