# All seven columns of ETTh1 (Zhou and others, 2021), 96 hours ahead, on the split of the paper.
# runner train configs/examples/etth1.yaml data.path=ETTh1.csv
name: etth1
seed: 0

data:
  name: series
  path: ETTh1.csv
  time: date
  target: [HUFL, HULL, MUFL, MULL, LUFL, LULL, OT]
  horizon: 96
  lookback: 512
  validation_from: 2017-06-26
  test_from: 2017-10-24
  test_until: 2018-02-20 23:00
  refit: false  # only the test is wanted, and no forecast

model:
  name: forecaster
  blend: []

optimizer:
  name: adamw
  learning_rate: 3e-3
  schedule: cosine

training:
  epochs: 10
  steps_per_epoch: 126
  batch_size: 32
  loss: mse  # on standardised values, which is the score that papers give
