"""Starting a script again with the same `run_dir`, and using its folder."""

import collections
import json
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import callbacks

import runner
from runner.internals.session import separate_session
from tests.helpers import checkpoint, cli, copy_of, write
from tests.script.scripts import X, Y, classifier, plain, restart, twin_towers

KILLED = """
import os, signal, sys
import keras, numpy as np
import runner

class Kill(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs):
        if epoch == int(sys.argv[1]):
            os.kill(os.getpid(), signal.SIGKILL)

data = np.load("data.npz")
model = keras.saving.load_model("start.keras")
stopping = keras.callbacks.EarlyStopping(patience=4, min_delta=0.2, restore_best_weights=True)
slowing = keras.callbacks.ReduceLROnPlateau(patience=2, min_delta=0.2)
used = [slowing, stopping, keras.callbacks.CSVLogger(sys.argv[2] + ".csv"), Kill()]
history = runner.fit(model, data["x"], data["y"], epochs=30, validation_split=0.2, callbacks=used, run_dir=sys.argv[2])
result = history.history, [each.tobytes() for each in model.get_weights()], stopping.best_epoch
"""


@pytest.mark.slow
def test_a_killed_script_ends_as_if_never_stopped(monkeypatch):
    np.savez("data.npz", x=X, y=Y)
    layers = [keras.layers.Dense(6, "relu"), keras.layers.Dropout(0.2, seed=1), keras.layers.Dense(3, "softmax")]
    model = keras.Sequential([keras.Input((5,)), *layers])
    model.compile(keras.optimizers.Adam(0.1), "sparse_categorical_crossentropy")
    model.save("start.keras")

    def in_this_process(folder):
        monkeypatch.setattr(sys, "argv", ["script.py", "-1", folder])
        names = {"__name__": "script"}
        restart()
        with separate_session(None):  # without the seed of an earlier test
            exec(KILLED, names)
        return names["result"], Path(f"{folder}.csv").read_text()

    whole = in_this_process("whole")
    last = len(whole[0][0]["loss"]) - 1
    assert whole[0][2] < last - 1 < 28, "the kill falls while patience is running out"
    killed = subprocess.run([sys.executable, write("script.py", KILLED), str(last - 1), "run"], capture_output=True)
    assert (killed.returncode, runner.load_run("run").status) == (-9, "crashed"), killed.stderr.decode()
    assert in_this_process("run") == whole
    assert in_this_process("run") == whole, "a finished run gives its weights and its history again"


def test_more_epochs_continue_a_finished_run():
    def history(epochs, **options):
        model, arguments = plain()
        slowing = callbacks.ReduceLROnPlateau(patience=1, factor=0.5, min_delta=9)
        return runner.fit(model, **arguments | {"epochs": epochs}, callbacks=[slowing], **options)

    whole, _, longer = history(5), history(3, run_dir="run"), history(5, run_dir="run")
    assert (longer.history, longer.run.stats["weights_sha256"]) == (whole.history, whole.run.stats["weights_sha256"])
    with pytest.raises(runner.RunnerError, match="is in epoch 5, past epochs=3"):
        history(3, run_dir="run")


def test_a_call_with_initial_epoch_is_a_stage_that_trains_as_one_call_would():
    model, arguments = plain()
    arguments |= {"shuffle": True, "epochs": 5}
    whole = runner.fit(model, **arguments)
    for _ in range(2):  # the second start only restores
        restart()
        model = plain()[0]
        runner.fit(model, **arguments | {"epochs": 3}, run_dir="run")
        longer = runner.fit(model, **arguments, initial_epoch=3, run_dir="run")
        stats = longer.run.stats
        assert (longer.history, stats["weights_sha256"]) == (whole.history, whole.run.stats["weights_sha256"])
        assert [(each["path"], len(each["history"])) for each in stats["stages"]] == [(".", 3), ("stages/2", 2)]


def test_an_early_stop_holds_until_its_patience_is_raised():
    def epochs(patience, most):
        model, arguments = plain()
        stopping = callbacks.EarlyStopping(patience=patience, min_delta=9)
        return len(runner.fit(model, **arguments | {"epochs": most}, callbacks=[stopping], run_dir="run").epoch)

    assert [epochs(1, 5), epochs(1, 9), epochs(3, 9)] == [2, 2, 4]


def scaled_loss(factor):
    def loss(y, logits):
        return factor * keras.losses.sparse_categorical_crossentropy(y, logits, from_logits=True)

    return loss


def variant(factor=1.0, frozen=False, **settings):
    model = classifier(**settings)
    model.layers[0].trainable = not frozen
    model.compile(model.optimizer, scaled_loss(factor))
    return model


def test_a_changed_model_data_or_setting_is_refused_with_the_difference(small):
    arguments = {"x": X, "y": Y, "verbose": 0, "run_dir": "run"}
    before = runner.fit(variant(), **arguments).run.stats
    for model, changes, difference in [
        (variant(units=7), {}, "layer 1.units: was 6, now 7"),
        (variant(frozen=True), {}, "layer 1.trainable: was true, now false"),
        (variant(rate=0.01), {}, "compile.optimizer.learning_rate: was 0.05, now 0.01"),
        (variant(factor=2.0), {}, "compile.loss.code: was"),
        (variant(), {"y": Y[::-1]}, "data.train content: was"),
        (variant(), {"batch_size": 8}, "fit.batch_size: was 32, now 8"),
    ]:
        weights = model.get_weights()
        restart()
        with pytest.raises(runner.RunnerError, match=difference):
            runner.fit(model, **arguments | changes)
        np.testing.assert_equal(model.get_weights(), weights)
    assert runner.load_run("run").stats == before
    with pytest.raises(runner.RunnerError, match="holds a run of `runner train`"):
        runner.fit(variant(), **arguments | {"run_dir": copy_of(small).path})


class Memory(callbacks.Callback):
    def __init__(self, shared):
        super().__init__()
        self.shared, self.constant, self.average = shared, np.ones(1000), keras.Variable(0.0)

    def on_train_begin(self, logs=None):
        self.recent, self.by_epoch = collections.deque(maxlen=2), collections.defaultdict(list)
        self.generator, self.mean = np.random.RandomState(0), keras.metrics.Mean()

    def on_epoch_end(self, epoch, logs=None):
        self.shared.append((epoch, np.float32(logs["loss"])))
        self.recent.append(self.generator.rand(2))
        self.by_epoch[epoch % 2].append({epoch})
        self.average.assign_add(logs["loss"])
        self.mean.update_state(logs["loss"])
        self.last = tf.constant([logs["loss"]])

    def summary(self):
        numbers = [float(self.average), float(self.mean.result()), self.last.numpy()]
        return repr([self.shared, self.recent, self.by_epoch, numbers])


def test_a_callbacks_attributes_of_many_kinds_come_back_and_constant_ones_are_not_stored():
    def remembered(**options):
        model, arguments = plain()
        held_by_the_script = []
        memory = Memory(held_by_the_script)
        run = runner.fit(model, **arguments, callbacks=[memory], **options).run
        assert (memory.shared is held_by_the_script, run.stats["inexact"]) == (True, [])
        return memory.summary()

    remembered(run_dir="run", pause_at_step=9)
    assert remembered(run_dir="run") == remembered()
    assert sum(array.size for array in checkpoint("run").arrays["hook-arrays"]) < 1000


def test_what_cannot_be_repeated_still_trains_and_is_named(capsys):
    guard = callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: None)
    guard.lock = threading.Lock()
    model = classifier()
    tf.random.set_seed(None)
    data = tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(70).batch(32)
    run = runner.fit(model, data, callbacks=[guard], verbose=0).run
    assert (run.status, len(run.stats["inexact"])) == ("completed", 2)
    assert "LambdaCallback.lock of a callback isn't saved" in capsys.readouterr().err


def test_the_commands_work_on_the_folder():
    model, arguments = plain()
    run = runner.fit(model, **arguments, run_dir="runs/one").run
    runner.fit(classifier(units=4), **arguments, run_dir="runs/two")
    np.savez("new.npz", x=X[56:], y=Y[56:])
    assert cli("predict", run.path, "new.npz", "-o", "p.npz", "--checkpoint", "last").exit_code == 0
    np.testing.assert_allclose(np.load("p.npz")["prediction"], model(X[56:]), atol=1e-6)
    scores = json.loads(cli("evaluate", run.path, "new.npz", "--json").stdout)
    assert scores["loss"] == pytest.approx(run.best["value"])
    assert cli("export", run.path, "served", "--checkpoint", "last").exit_code == 0
    served = tf.saved_model.load("served")
    np.testing.assert_allclose(served.serve(X)["prediction"], model(X), atol=1e-6)
    assert "model.layers" in json.loads(cli("compare", "runs", "--json").stdout)["settings"]
    shown = " ".join(cli("stats", run.path).stdout.split())
    assert "val_accuracy" in shown
    assert re.search(r"Sequential, \d+ parameters, on the script's own data; Adam, now at", shown)
    refused = cli("resume", run.path)
    assert (refused.exit_code, "start its script again" in refused.stderr) == (2, True)
    shutil.rmtree(run.path / "checkpoints")
    with pytest.raises(runner.RunnerError, match=r"no intact checkpoint. To start over: give runner.fit another"):
        runner.fit(plain()[0], **arguments, run_dir="runs/one")


def test_a_model_with_a_list_of_inputs_predicts_from_its_folder():
    model, arguments = twin_towers()
    run = runner.fit(model, **arguments | {"epochs": 1}).run
    np.savez("new.npz", item__0=X, item__1=X[::-1])
    result = cli("predict", run.path, "new.npz", "-o", "p.npz")
    assert result.exit_code == 0, result.stderr
    np.testing.assert_allclose(np.load("p.npz")["1_prediction"], model([X, X[::-1]])[1], atol=1e-6)
