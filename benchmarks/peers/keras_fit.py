"""A benchmark's job as a `model.fit` script. Usage: keras_fit.py JOB.json [COMPILE_SETTINGS_AS_JSON]"""

import json
import sys
import time
from pathlib import Path

import keras
import numpy as np

job = json.loads(Path(sys.argv[1]).read_text())
data = dict(np.load(job["data"]))
keras.utils.set_random_seed(0)
layers = [getattr(keras.layers, each.pop("name"))(**each) for each in job["layers"]]
model = keras.Sequential([keras.Input(data["x_train"].shape[1:]), *layers])
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
model.compile("adam", loss, metrics=["accuracy"], **json.loads(sys.argv[2] if len(sys.argv) > 2 else "{}"))
ends: list[float] = []
history = model.fit(
    data["x_train"],
    data["y_train"],
    batch_size=job["batch_size"],
    epochs=job["epochs"],
    validation_data=(data["x_val"], data["y_val"]),
    verbose=2,  # a line per epoch, as a redirected `runner train` gives; the progress bar would slow it
    callbacks=[
        keras.callbacks.CSVLogger("metrics.csv"),
        keras.callbacks.ModelCheckpoint("last.weights.h5", save_weights_only=True),  # with the optimizer's
        keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter())),
    ],
)
Path("result.json").write_text(json.dumps({"epoch_ends": ends, "accuracy": history.history["val_accuracy"][-1]}))
