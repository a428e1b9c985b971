"""A PyDataset that shuffles itself and adds noise, read by two calls of fit."""

import keras
import numpy as np
from sklearn.datasets import load_digits

epochs = 8


class Noisy(keras.utils.PyDataset):
    def __init__(self, x, y):
        super().__init__()
        self.x, self.y, self.order = x, y, np.arange(len(x))

    def __len__(self):
        return len(self.x) // 32

    def __getitem__(self, index):
        rows = self.order[index * 32 : (index + 1) * 32]
        return self.x[rows] + np.random.normal(0, 0.05, (32, 64)), self.y[rows]

    def on_epoch_end(self):
        np.random.shuffle(self.order)


x, y = load_digits(return_X_y=True)
data = Noisy(x / 16, y)
model = keras.Sequential([keras.layers.Dense(64, "relu"), keras.layers.Dense(10, "softmax")])
for rate in (1e-2, 1e-3):
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy")
    model.fit(data, epochs=epochs)
