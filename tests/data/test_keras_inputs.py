"""PyDatasets, plain tf.data datasets, `shuffle` and `steps_per_epoch`, beside `keras.Model.fit`."""

import itertools
import json
import random
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf

import runner
from runner.data.as_given import prepare_as_given
from tests.helpers import Recorder, assert_resumes_exactly, assert_same_run, blobs, prepare, resume, train, train_on

X, Y = blobs(40)
NUMBERS = np.arange(20, dtype="float32")[:, None]


class Echo(keras.Model):
    """Gives its inputs back, so that its outputs show which rows each step got."""

    def __init__(self):
        super().__init__()
        self.weight = self.add_weight(shape=(), initializer="zeros")

    def call(self, x):
        return x + 0 * self.weight


def rows_under_runner(split, *overrides, pause_at=None, **data):
    """Return the rows of each of four epochs, with a pause and a resume if asked."""
    recorder = Recorder("outputs")
    data = runner.Data(train=split, task="regression", **data)
    overrides = ("training={epochs: 4, batch_size: 4, shuffle: false}", *overrides)
    run = train_on(data, lambda spec: Echo(), *overrides, hooks=[recorder], pause_at_step=pause_at)
    run = resume(run, hooks=[recorder]) if pause_at else run
    steps = [batch[:, 0].tolist() for values in recorder.deliveries for batch in values["outputs"]]
    ends = [0, *(row["step"] for row in run.history)]
    return [steps[start:end] for start, end in itertools.pairwise(ends)]


def rows_under_fit(x, **options):
    epochs = []

    class Spy(Echo):
        def train_step(self, data):
            epochs[-1].append(data[0].numpy()[:, 0].tolist())
            return {"loss": 0.0}

    model = Spy()
    model.compile(run_eagerly=True)
    new_epoch = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: epochs.append([]))
    model.fit(x, epochs=4, shuffle=False, verbose=0, callbacks=[new_epoch], **options)
    return epochs


def numbers():
    return tf.data.Dataset.from_tensor_slices((NUMBERS, NUMBERS))


class Numbers(keras.utils.PyDataset):
    def __init__(self, length=5, **options):
        super().__init__(**options)
        self.length, self.index, self.rng = length, np.arange(20), np.random.default_rng(3)
        self.calls, self.threads = [], set()

    @property
    def num_batches(self):
        return self.length

    def __getitem__(self, batch):
        self.threads.add(threading.current_thread().name)
        rows = self.index[batch % 5 * 4 :][:4]
        return NUMBERS[rows] + batch // 5 * 20, NUMBERS[rows]

    def on_epoch_begin(self):
        self.calls.append("begin")

    def on_epoch_end(self):
        self.calls.append("end")
        self.rng.shuffle(self.index)


PIPELINES = {
    "reshuffled": (lambda: numbers().shuffle(20, seed=1).batch(4).prefetch(2), None),
    "two shuffles": (lambda: numbers().shuffle(20, seed=1).batch(4).shuffle(3, seed=2), None),
    "cached": (lambda: numbers().shuffle(20, seed=1).cache().batch(4), None),
    "unknown length": (lambda: numbers().filter(lambda x, y: True).shuffle(20, seed=1).batch(4), None),
    "in short epochs": (lambda: numbers().shuffle(20, seed=1).batch(4), 3),
    "unknown length in short epochs": (lambda: numbers().filter(lambda x, y: True).shuffle(20, seed=1).batch(4), 3),
    "endless": (lambda: numbers().shuffle(20, seed=1).repeat().batch(4), 3),
    "PyDataset": (Numbers, None),
    "endless PyDataset": (lambda: Numbers(None), 3),
}


@pytest.mark.filterwarnings("ignore:Your input ran out")
@pytest.mark.parametrize("kind", PIPELINES)
@pytest.mark.slow
def test_each_epoch_has_the_batches_that_it_has_under_fit_also_after_a_resume(kind):
    make, steps = PIPELINES[kind]
    keras.utils.set_random_seed(0)
    ours, theirs = make(), make()
    found = rows_under_runner(ours, f"training.steps_per_epoch={json.dumps(steps)}", pause_at=7)
    if kind == "endless PyDataset":  # `fit` reads ahead across `on_epoch_end`, by as much as it has time for
        assert [int(batch[0]) // 20 for epoch in found for batch in epoch] == [index // 5 for index in range(12)]
    else:
        assert found == rows_under_fit(theirs, steps_per_epoch=steps)


@pytest.mark.filterwarnings("ignore:Your input ran out")
def test_arrays_keep_their_order_and_carry_on_across_short_epochs():
    found = rows_under_runner((NUMBERS, NUMBERS), "training.steps_per_epoch=2", pause_at=3, validation=(NUMBERS,) * 2)
    assert found == rows_under_fit(NUMBERS, y=NUMBERS, batch_size=4, steps_per_epoch=2)
    assert [len(epoch) for epoch in found] == [2, 2, 1, 2]


def test_a_py_dataset_gets_the_calls_of_fit_and_its_threads():
    ours, theirs = Numbers(workers=2), Numbers()
    shuffled = rows_under_runner(ours, "training.shuffle=true")
    in_order = rows_under_fit(theirs)
    assert ours.calls == theirs.calls
    assert shuffled != in_order
    assert list(map(sorted, shuffled)) == list(map(sorted, in_order))
    assert any(name.startswith("py_dataset") for name in ours.threads)


shared_generator = np.random.default_rng(5)


class Augmented(keras.utils.PyDataset):
    def __init__(self, x=X, **options):
        super().__init__(**options)
        self.x, self.index, self.rng = x, np.arange(len(x)), np.random.RandomState(1)

    def __len__(self):
        return 4

    def __getitem__(self, batch):
        rows = self.index[batch * 11 :][:11]
        noise = np.random.normal(size=5) + self.rng.normal(size=5) + shared_generator.normal() + random.random()
        return self.x[rows] + 0.1 * noise, Y[rows]

    def on_epoch_end(self):
        np.random.shuffle(self.index)


@pytest.mark.parametrize("same_object", [False, True])
def test_a_py_dataset_that_reshuffles_and_augments_resumes_exactly(same_object):
    def start(**options):
        split = Augmented(workers=2)
        data = runner.Data(train=split, validation=split if same_object else Augmented())
        return train_on(data, "mlp", "training={epochs: 3, validate_every_steps: 3}", **options)

    assert not assert_resumes_exactly(start, pause_at=10).stats["inexact"]


class UnseededEpochs(Augmented):
    def on_epoch_end(self):
        np.random.default_rng().shuffle(self.index)


class UnseededBatches(Augmented):
    def __getitem__(self, batch):
        return X + np.random.default_rng().normal(), Y


def unseeded_shuffle():
    tf.random.set_seed(None)
    return tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(40).batch(8)


@pytest.mark.parametrize("make", [UnseededEpochs, UnseededBatches, unseeded_shuffle])
def test_an_input_that_cannot_repeat_is_named_and_is_no_changed_data(make):
    first, second = (prepare_as_given(runner.Data(train=make()), 8, True) for _ in range(2))
    assert "The train split" in first.inexact[0]
    second.fingerprint.require_same(first.fingerprint.to_json())


@pytest.mark.parametrize(
    "make", [lambda x: (x, Y), Augmented, lambda x: tf.data.Dataset.from_tensor_slices((x, Y)).batch(2)]
)
def test_a_change_in_the_last_row_is_noticed(make):
    changed = X.copy()
    changed[-1, 0] = np.nan
    first, same, other = (prepare_as_given(runner.Data(train=make(x)), 8, True) for x in (X, X.copy(), changed))
    same.fingerprint.require_same(first.fingerprint.to_json())
    with pytest.raises(runner.RunnerError, match="train split is not the one"):
        other.fingerprint.require_same(first.fingerprint.to_json())


def test_an_index_that_starts_in_another_order_is_a_warning():
    datasets = Augmented(), Augmented()
    datasets[1].on_epoch_end()
    first, second = (prepare_as_given(runner.Data(train=each), 8, True).fingerprint for each in datasets)
    second.require_same(first.to_json())
    assert "shuffled differently" in second.reordered(first.to_json())[0]


def test_an_error_in_a_py_dataset_is_raised_as_it_is():
    class Broken(Augmented):
        def __getitem__(self, batch):
            return (X, Y) if batch < 3 else {}["gone"]

    with pytest.raises(KeyError, match="gone"):
        train_on(runner.Data(train=Broken(), classes=3))


def test_preparing_data_leaves_the_global_generators_alone():
    before = random.getstate(), np.random.get_state()[1].tobytes(), np.random.get_state()[2]
    prepare(name="digits")
    prepare_as_given(runner.Data(train=Augmented()), 8, True)
    assert (random.getstate(), np.random.get_state()[1].tobytes(), np.random.get_state()[2]) == before


def test_a_run_from_before_a_setting_existed_resumes_with_no_change_recorded(small):
    paused = train(pause_at_step=3)
    record = json.loads((paused.path / "run.json").read_text())
    for config in (record["config"], record["requested"]):
        del config["training"]["shuffle"], config["model"]["dropout"]
    (paused.path / "run.json").write_text(json.dumps(record))
    with pytest.raises(runner.ConfigError, match="from true to false"):
        resume(paused, "training.shuffle=false")
    run = resume(paused, "training.shuffle=true")
    assert not run.stats["changes"]
    assert_same_run(run, small)
