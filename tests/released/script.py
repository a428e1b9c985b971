"""A script that trains with `runner.fit`."""

import numpy as np

import runner


def main(run_dir="run", **options):
    import keras  # here, so that runner loads TensorFlow first, with its own settings

    keras.utils.set_random_seed(0)
    x = np.random.default_rng(0).uniform(size=(64, 3)).astype("float32")
    layers = [keras.Input((3,)), keras.layers.Dense(4, "tanh"), keras.layers.Dropout(0.1), keras.layers.Dense(1)]
    model = keras.Sequential(layers)
    model.compile(keras.optimizers.Adam(0.01), "mse")
    callbacks = [keras.callbacks.ReduceLROnPlateau(patience=1, min_delta=1), keras.callbacks.EarlyStopping(patience=9)]
    settings = {"batch_size": 12, "epochs": 4, "validation_split": 0.25, "verbose": 0}
    return runner.fit(model, x, x.sum(axis=1), callbacks=callbacks, run_dir=run_dir, **settings, **options)
