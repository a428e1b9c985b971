"""Scripts under `runner train` beside the same scripts under `python`, taking turns. Higher is better for runner.

python benchmarks/script_speed.py [ROUNDS]
"""

import sys
import tempfile
from pathlib import Path

from measuring import print_table, run, spread

START = """
import time
import keras
from sklearn.datasets import load_digits

x, y = load_digits(return_X_y=True)
x = x / 16

def compiled():
    model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(64, "relu"), keras.layers.Dense(10, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model

class Noting(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        self.loss = logs["loss"]

model, started = compiled(), time.perf_counter()
"""
END = "\nopen('seconds', 'w').write(str(time.perf_counter() - started))"
CASES = {  # the calls, and whether the whole process counts
    "a callback on each batch": ("model.fit(x, y, epochs=100, callbacks=[Noting()], verbose=0)", False),
    "a short script, from start to exit": ("model.fit(x, y, epochs=20, validation_split=0.1, verbose=2)", True),
    "four short calls on one model": ("for _ in range(4): model.fit(x, y, epochs=3, verbose=0)", False),
    "four short calls on new models": ("for _ in range(4): compiled().fit(x, y, epochs=3, verbose=0)", False),
}


def seconds(command, folder, is_whole):
    whole = run([sys.executable, *command, "train.py"], folder).seconds
    return whole if is_whole else float((folder / "seconds").read_text())


if __name__ == "__main__":
    rounds, rows = int(sys.argv[1]) if sys.argv[1:] else 3, [["script", "fit, s", "runner, s", "speed"]]
    for name, (calls, is_whole) in CASES.items():
        with tempfile.TemporaryDirectory() as place:
            Path(place, "train.py").write_text(START + calls + END)
            commands = ((), ("-m", "runner", "train"))
            pairs = [[seconds(each, Path(place), is_whole) for each in commands] for _ in range(rounds)]
        theirs, ours = zip(*pairs, strict=True)
        rows.append([name, spread(theirs, 1), spread(ours, 1), spread([a / b for a, b in pairs], 2)])
    print_table(rows)
