"""The job of configs/digits.yaml as a `model.fit` script. Usage: keras_digits.py EPOCHS

It is told how many epochs the config's run took, since its own early stop would come at another.
"""

import sys

import keras
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

x, y = load_digits(return_X_y=True)
x, x_test, y, y_test = train_test_split(x / 16, y, test_size=270, stratify=y, random_state=0)
x, x_val, y, y_val = train_test_split(x, y, test_size=270, stratify=y, random_state=0)
keras.utils.set_random_seed(0)
hidden = [layer for units in (256, 128) for layer in (keras.layers.Dense(units, "relu"), keras.layers.Dropout(0.2))]
model = keras.Sequential([keras.Input((64,)), *hidden, keras.layers.Dense(10)])
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
model.compile(keras.optimizers.Adam(3e-3), loss, metrics=["accuracy"])
callbacks = [
    keras.callbacks.ReduceLROnPlateau(factor=0.5, patience=4),
    keras.callbacks.EarlyStopping(patience=10**6, restore_best_weights=True),
    keras.callbacks.CSVLogger("metrics.csv"),
    keras.callbacks.ModelCheckpoint("last.weights.h5", save_weights_only=True),
]
model.fit(x, y, 32, int(sys.argv[1]), verbose=2, callbacks=callbacks, validation_data=(x_val, y_val))
model.evaluate(x_test, y_test, verbose=2)
