plugins: [vae.py]

data: unlabelled_digits

model:
  name: vae
  latent: 8

optimizer:
  learning_rate: 3e-3

training:
  epochs: 60

hooks:
  early_stopping: {patience: 10}
