"""A benchmark's job as a `runner.fit` script with two callbacks. Usage: runner_fit.py JOB.json"""

import json
import shutil
import sys
from pathlib import Path

import keras
import numpy as np

import runner

job = json.loads(Path(sys.argv[1]).read_text())
data = dict(np.load(job["data"]))
keras.utils.set_random_seed(0)
layers = [getattr(keras.layers, each.pop("name"))(**each) for each in job["layers"]]
model = keras.Sequential([keras.Input(data["x_train"].shape[1:]), *layers])
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
shutil.rmtree("script-run", ignore_errors=True)
history = runner.fit(
    model,
    data["x_train"],
    data["y_train"],
    batch_size=job["batch_size"],
    epochs=job["epochs"],
    validation_data=(data["x_val"], data["y_val"]),
    callbacks=[
        keras.callbacks.EarlyStopping(patience=job["epochs"], restore_best_weights=True),
        keras.callbacks.ReduceLROnPlateau(patience=2),
    ],
    run_dir="script-run",
)
ends = [row["seconds"] for row in history.run.history]
Path("result.json").write_text(json.dumps({"epoch_ends": ends, "accuracy": history.history["val_accuracy"][-1]}))
