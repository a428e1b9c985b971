# Two convolutions with pooling, as in Fashion-MNIST's own benchmark table. docs/results.md has its score.

extends: fashion_mlp.yaml

model:
  name: cnn
  filters: [32, 64]
  units: [128]
  dropout: 0.3
  batch_norm: true

optimizer:
  learning_rate: 2e-3

training:
  epochs: 12
