"""A cyclical rate, which a callback sets before each batch."""

import keras
from sklearn.datasets import load_digits

epochs = 30


class Cycle(keras.callbacks.Callback):
    def on_train_begin(self, logs=None):
        self.step, self.losses = 0, []

    def on_train_batch_begin(self, batch, logs=None):
        self.model.optimizer.learning_rate = 0.01 + 0.1 * abs(self.step % 100 - 50) / 50

    def on_train_batch_end(self, batch, logs=None):
        self.step += 1
        self.losses.append(float(logs["loss"]))


x, y = load_digits(return_X_y=True)
model = keras.Sequential([keras.layers.Dense(64, "relu"), keras.layers.Dense(10, "softmax")])
model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(x / 16, y, epochs=epochs, callbacks=[Cycle()], verbose=2)
