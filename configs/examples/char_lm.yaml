# runner train configs/examples/char_lm.yaml data.path=your_text.txt

plugins: [char_lm.py]

data:
  name: characters
  path: ../../README.md  # small, but always there
  length: 64

model:
  name: char_gru
  units: 256

optimizer:
  learning_rate: 5e-3
  global_clipnorm: 1.0
  schedule: cosine

training:
  epochs: 4
  batch_size: 64

hooks:
  sample:
