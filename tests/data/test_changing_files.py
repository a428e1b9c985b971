"""Files that change while a run reads them."""

import os
import threading
from pathlib import Path

import filelock
import keras
import numpy as np
import pytest

import runner
from runner.data.splits.lazy_rows import MappedFile
from tests.helpers import assert_same_run, blobs, prepare, resume, train

CONFIG = {"data": {"name": "arrays", "path": "data"}, "model": "mlp", "training": {"epochs": 5}}


def cut(file):
    os.truncate(file, 200)


def overwrite(file):
    with Path(file).open("r+b") as opened:
        opened.seek(200)
        opened.write(bytes(100))


@pytest.mark.parametrize("damage", [cut, overwrite])
def test_a_mapped_file_that_changes_is_named_and_the_run_resumes_once_it_is_back(damage, monkeypatch):
    class Damage(runner.Hook):
        def after_epoch(self, context):
            if context.epochs_completed == 2 and not Path("done").exists():
                Path("done").touch()
                damage("data/x_train.npy")

    monkeypatch.setattr("runner.engine.feeds._LOAD_WHOLE_BYTES", 0)
    x, y = blobs()
    Path("data").mkdir()
    np.save("data/x_train.npy", x)
    np.save("data/y_train.npy", y)
    with pytest.raises(runner.RunnerError, match=r"x_train\.npy was changed"):
        train(CONFIG, run_dir="run", hooks=[Damage()])
    np.save("data/x_train.npy", x)
    assert_same_run(resume("run", hooks=[Damage()]), train(CONFIG, hooks=[Damage()]))


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a[2:], lambda a: a[:, 1], np.transpose])
def test_rows_are_read_as_numpy_reads_them(view):
    np.save("a.npy", np.arange(81.0).reshape(9, 9))
    array, rows = view(np.load("a.npy", mmap_mode="r")), np.array([3, 4, 5, 0, 0, 6, 1])
    assert MappedFile.behind(array).read(array, rows).tolist() == array[rows].tolist()


def test_a_download_keeps_other_runs_out_of_the_cache(monkeypatch):
    def is_locked():
        try:
            with filelock.FileLock("cache/datasets/.mnist.lock", timeout=0):
                found.append(False)
        except filelock.Timeout:
            found.append(True)

    def download():
        other_run = threading.Thread(target=is_locked)
        other_run.start()
        other_run.join()
        return [(np.zeros((40, 28, 28), "uint8"), np.arange(40) % 10)] * 2

    found = []
    monkeypatch.setenv("KERAS_HOME", str(Path("cache").resolve()))
    monkeypatch.setattr(keras.datasets.mnist, "load_data", download)
    prepare(name="mnist")
    is_locked()
    assert found == [True, False]
