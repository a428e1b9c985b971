"""A Python generator, which only Keras's own fit can read."""

import keras
import numpy as np
from sklearn.datasets import load_digits

epochs = 20

x, y = load_digits(return_X_y=True)


def batches():
    rng = np.random.default_rng()
    while True:
        rows = rng.integers(len(x), size=32)
        yield x[rows] / 16, y[rows]


model = keras.Sequential([keras.layers.Dense(64, "relu"), keras.layers.Dense(10, "softmax")])
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
log = keras.callbacks.CSVLogger("log.csv")
model.fit(batches(), steps_per_epoch=50, epochs=epochs, validation_data=(x / 16, y), callbacks=[log])
