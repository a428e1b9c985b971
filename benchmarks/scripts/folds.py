"""Cross-validation in a loop, with the mean as the script's own result."""

import keras
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.model_selection import KFold

import runner

EPOCHS = 30

x, y = load_diabetes(return_X_y=True)
y, errors = (y - y.mean()) / y.std(), []
for train, held_out in KFold(3, shuffle=True).split(x):
    keras.backend.clear_session()
    model = keras.Sequential([keras.layers.Dense(32, "relu"), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.05, momentum=0.9), "mse")
    model.fit(x[train], y[train], epochs=EPOCHS, verbose=0)
    errors.append(model.evaluate(x[held_out], y[held_out], verbose=0))
runner.log(mean_error=np.mean(errors))
