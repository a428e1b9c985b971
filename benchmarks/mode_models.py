"""A plugin with the models that modes.py times. Each reads rows of 32 random tokens."""

import keras
import numpy as np
from keras import layers

import runner

LENGTH, WORDS = 32, 5000


@runner.register_data
def tokens(rows: int) -> runner.Data:
    x = np.random.default_rng(0).integers(WORDS, size=(rows, LENGTH), dtype=np.int32)
    return runner.Data(train=(x, x[:, 0] % 4), validation=(x[:64], x[:64, 0] % 4))


def on_numbers(*middle: keras.Layer) -> keras.Model:
    return keras.Sequential([keras.Input((LENGTH,)), layers.Rescaling(1 / WORDS), *middle, layers.Dense(4)])


def on_words(*middle: keras.Layer) -> keras.Model:
    inputs = keras.Input((LENGTH,), dtype="int32")
    return keras.Sequential([inputs, layers.Embedding(WORDS, 64), *middle, layers.Dense(4)])


@runner.register_model
def dense() -> keras.Model:
    return on_numbers(layers.Dense(128, "relu"), layers.BatchNormalization(), layers.Dropout(0.2), layers.Dense(64))


@runner.register_model
def dense_wide() -> keras.Model:
    return on_numbers(layers.Dense(1024, "relu"), layers.Dropout(0.2), layers.Dense(1024, "relu"))


@runner.register_model
def convolutional() -> keras.Model:
    image = layers.Dense(256), layers.Reshape((16, 16, 1))
    return on_numbers(*image, layers.Conv2D(16, 3), layers.MaxPooling2D(), layers.Conv2D(32, 3), layers.Flatten())


@runner.register_model
def recurrent() -> keras.Model:
    return on_words(layers.LSTM(64))


@runner.register_model
def attention() -> keras.Model:
    inputs = keras.Input((LENGTH,), dtype="int32")
    x = layers.Embedding(WORDS, 64)(inputs)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 16, dropout=0.1)(x, x))
    x = layers.LayerNormalization()(x + layers.Dense(64)(layers.Dense(128, "gelu")(x)))
    return keras.Model(inputs, layers.Dense(4)(layers.GlobalAveragePooling1D()(x)))


@runner.register_model
def embedding() -> keras.Model:
    return on_words(layers.GlobalAveragePooling1D())
