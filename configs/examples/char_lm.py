"""A character-level language model: a target for each position, and a vocabulary that is stored with the run."""

from pathlib import Path

import keras
import numpy as np

import runner


@runner.register_data
def characters(path: Path, length: int = 64) -> runner.Data:
    """A text file, cut into pieces of `length` characters."""
    vocabulary, codes = np.unique(list(path.read_text(encoding="utf-8")), return_inverse=True)
    pieces = np.lib.stride_tricks.sliding_window_view(codes, length + 1)[::length]
    train, validation = np.split(pieces, [int(0.9 * len(pieces))])  # the text's end is held out, not its neighbours
    return runner.Data(
        train=(train[:, :-1], train[:, 1:]),
        validation=(validation[:, :-1], validation[:, 1:]),
        classes=vocabulary.tolist(),
    )


@runner.register_model
def char_gru(spec: runner.DataSpec, embedding: int = 32, units: int = 256, dropout: float = 0.1) -> keras.Model:
    """A recurrent layer between an embedding and the logits of the next character."""
    return keras.Sequential(
        [
            keras.Input((None,), dtype=spec.input_dtype),
            keras.layers.Embedding(len(spec.classes), embedding),
            keras.layers.GRU(units, return_sequences=True),
            keras.layers.Dropout(dropout),
            keras.layers.Dense(spec.outputs),
        ]
    )


@runner.register_hook
class Sample(runner.Hook):
    """Show what the model writes."""

    def __init__(self, length: int = 60) -> None:
        self.length = length

    def trigger(self, context: runner.Context) -> None:
        generator = np.random.default_rng(context.global_step)  # the same after a resume
        codes = np.zeros((1, self.length + 1), np.int64)
        for position in range(self.length):
            logits = context.model.predict_on_batch(codes)[0, position]
            codes[0, position + 1] = np.argmax(logits + generator.gumbel(size=logits.shape))
        context.report(repr("".join(context.spec.classes[code] for code in codes[0, 1:])))
