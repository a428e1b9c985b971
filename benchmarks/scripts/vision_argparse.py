"""A convolutional network with augmentation in its tf.data pipeline, and options from argparse."""

import argparse

import keras
import tensorflow as tf
from keras import layers
from sklearn.datasets import load_digits

parser = argparse.ArgumentParser()
parser.add_argument("--learning-rate", type=float, default=0.002)
parser.add_argument("--epochs", type=int, default=12)
parser.add_argument("--no-augment", action="store_true")
args = parser.parse_args()

digits = load_digits()
images, labels = (digits.images[..., None] / 16).astype("float32"), digits.target
shift = layers.RandomTranslation(0.1, 0.1)
train = tf.data.Dataset.from_tensor_slices((images[:1500], labels[:1500])).shuffle(1500).batch(32)
if not args.no_augment:
    train = train.map(lambda x, y: (tf.image.random_brightness(shift(x), 0.1), y), num_parallel_calls=tf.data.AUTOTUNE)
inputs = keras.Input((8, 8, 1))
features = layers.BatchNormalization()(layers.Conv2D(16, 3, activation="relu")(inputs))
model = keras.Model(inputs, layers.Dense(10, "softmax")(layers.Flatten()(features)))
model.compile(keras.optimizers.AdamW(args.learning_rate), "sparse_categorical_crossentropy", metrics=["accuracy"])
best = keras.callbacks.ModelCheckpoint("best.keras", save_best_only=True)
model.fit(train.prefetch(2), epochs=args.epochs, validation_data=(images[1500:], labels[1500:]), callbacks=[best])
