"""A perceptron whose settings are constants, with no seed anywhere."""

import keras
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

lr = 0.003
units = 128
epochs = 60

x, y = load_digits(return_X_y=True)
x_train, x_test, y_train, y_test = train_test_split(x / 16, y)
model = keras.Sequential([keras.layers.Dense(units, "relu"), keras.layers.Dropout(0.2), keras.layers.Dense(10)])
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
model.compile(keras.optimizers.Adam(lr), loss, metrics=["accuracy"])
plateau = keras.callbacks.ReduceLROnPlateau(patience=3)
model.fit(x_train, y_train, epochs=epochs, validation_split=0.1, callbacks=[plateau], verbose=2)
print("test:", model.evaluate(x_test, y_test, verbose=0))
model.save("model.keras")
