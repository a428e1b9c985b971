plugins: [two_inputs.py]

data: digit_pairs
model: siamese

training:
  epochs: 8
  batch_size: 64
  metrics: [accuracy, auc]
  monitor: val_auc

hooks:
  largest_gradient:
  tensorboard:
