"""A recurrent text classifier, whose vocabulary comes out of a set, with options from typer."""

import keras
import numpy as np
import typer
from keras import layers


def main(width: int = 16, epochs: int = 12) -> None:
    """Train on made-up reviews."""
    words, rng = ["good", "fine", "great", "bad", "poor", "dull", "film", "plot", "the", "a"], np.random.default_rng()
    reviews = [rng.choice(words, rng.integers(3, 12)).tolist() for _ in range(1500)]
    labels = np.array([sum(map(each.count, words[:3])) > sum(map(each.count, words[3:6])) for each in reviews])
    index = {word: number for number, word in enumerate({word for each in reviews for word in each}, start=1)}
    x = keras.utils.pad_sequences([[index[word] for word in each] for each in reviews], padding="post")
    embedding = layers.Embedding(len(index) + 1, width, mask_zero=True)
    model = keras.Sequential([embedding, layers.GRU(width, dropout=0.1), layers.Dense(1, "sigmoid")])
    model.compile("rmsprop", "binary_crossentropy", metrics=["accuracy"])
    stopping = keras.callbacks.EarlyStopping(patience=5, restore_best_weights=True)
    model.fit(x, labels, epochs=epochs, validation_split=0.2, callbacks=[stopping])


if __name__ == "__main__":
    typer.run(main)
