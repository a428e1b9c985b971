"""One epoch at a time, with a rate that the script lowers in between."""

import keras
import tensorflow as tf
from sklearn.datasets import load_digits

epochs = 8

x, y = load_digits(return_X_y=True)
dataset = tf.data.Dataset.from_tensor_slices((x / 16, y)).shuffle(2000).batch(16)
model = keras.Sequential([keras.layers.Dense(64, "relu"), keras.layers.Dropout(0.1), keras.layers.Dense(10, "softmax")])
model.compile("adam", "sparse_categorical_crossentropy")
for _ in range(epochs):
    print(model.fit(dataset, verbose=0).history["loss"][-1])
    model.optimizer.learning_rate = model.optimizer.learning_rate * 0.9
