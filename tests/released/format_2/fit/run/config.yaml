# Every setting of this run, with defaults filled in. Its script repeats it.
name: write_fixtures
seed: 0
plugins: []
data:
  name: script
  task: custom
  positive: null
  validation_fraction: 0.0
  test_fraction: 0.0
  split_seed: 0
  target_transform: null
model:
  name: script
  kind: Sequential
  layers: 21e3210b24e8
  optimizer: Adam
  schedule: ''
  compile: dc33e834a213
  output: logits
optimizer:
  name: compiled
  learning_rate: 0.01
  min_learning_rate: 0.0
  rate_factors: null
  schedule:
    name: constant
    warmup_steps: 0
training:
  epochs: 4
  initial_epoch: 0
  steps: null
  steps_per_epoch: null
  batch_size: 12
  shuffle: true
  batch_norm_on_single_row: true
  loss: compiled
  loss_weights: null
  metrics: []
  monitor: val_loss
  mode: min
  validate_every_steps: null
  validate_every_epochs: null
  validation_batch_size: 12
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
hooks:
  checkpoint:
    name: checkpoint
    keep: 5
    every_seconds: 600.0
callbacks:
- name: EarlyStopping
  min_delta: 0
  monitor: val_loss
  patience: 9
  baseline: null
  start_from_epoch: 0
