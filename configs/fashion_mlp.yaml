# The 256-128-100 network of Fashion-MNIST's own benchmark table. docs/results.md has its score.

data:
  name: fashion_mnist
  path: /usr/share/datasets/fashion-mnist  # Debian's dataset-fashion-mnist; null downloads the data
  validation_fraction: 0.1

model:
  name: mlp
  units: [256, 128, 100]
  dropout: 0.1

optimizer:
  name: adam
  learning_rate: 1e-3
  schedule: cosine

training:
  epochs: 30
  batch_size: 128
  monitor: val_accuracy
