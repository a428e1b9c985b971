"""Transfer learning: train a base, freeze it under a new head, and then fine-tune all of it."""

import keras
from keras import layers
from sklearn.datasets import load_digits

config = {"epochs": 12, "fine_tuning_rate": 1e-4}

x, y = load_digits(return_X_y=True)
x = x / 16
base = keras.Sequential([keras.Input((64,)), layers.Dense(64, "relu"), layers.BatchNormalization()])
source = keras.Sequential([base, layers.Dense(2, "softmax")])
source.compile("adam", "sparse_categorical_crossentropy")
source.fit(x, y % 2, epochs=config["epochs"])

base.trainable = False
model = keras.Sequential([base, layers.Dropout(0.2), layers.Dense(10, "softmax")])
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
history = model.fit(x, y, epochs=config["epochs"], validation_split=0.2)

base.trainable = True
model.compile(keras.optimizers.Adam(config["fine_tuning_rate"]), "sparse_categorical_crossentropy")
model.fit(x, y, epochs=2 * config["epochs"], initial_epoch=history.epoch[-1] + 1, validation_split=0.2)
