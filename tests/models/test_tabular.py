import keras
import numpy as np
import pytest

import runner
from runner.data.quantiles import BINS, Distribution, distributions
from runner.data.spec import DataSpec
from runner.rundir.folder import RunFolder
from tests.helpers import assert_resumes_exactly, blobs, cli, train_on


def spec_of(run):
    return DataSpec.from_json(RunFolder(run.path).read_record().data_spec)


def test_a_value_that_fills_a_column_leaves_the_bins_to_the_others():
    edges = Distribution.of(np.r_[np.zeros(9000), np.arange(1.0, 1001), np.nan]).edges
    assert (edges[0], edges[-1]) == (0, 1000)
    assert len(edges) >= BINS
    assert Distribution.of(np.array([3.0, 1, 2, 1])).edges == [1, 2, 3]


def test_it_learns_from_unscaled_arrays_resumes_exactly_and_exports_without_this_package():
    x, y = blobs()
    x = np.c_[x * 1000 + 5000, 7 * (y == 0)].astype("float32")
    data = runner.Data(train=(x[:90], y[:90]), validation=(x[90:] + np.float32(1), y[90:]))
    run = assert_resumes_exactly(
        lambda **options: train_on(
            data, "tabular", "model.units=16", "training.epochs=20", "optimizer.learning_rate=0.02", **options
        )
    )
    assert run.history[-1]["val_accuracy"] > 0.7
    *numbers, flag = distributions(spec_of(run))[""]
    assert flag.edges == [0, 7]
    assert [each.edges[-1] for each in numbers] == x[:90, :-1].max(0).tolist(), "of the training rows alone"
    assert cli("export", run.path, "model.keras").exit_code == 0
    exported = keras.saving.load_model("model.keras")
    assert all(type(each).__module__.startswith("keras.") for each in exported.operations)
    np.testing.assert_array_equal(exported(x), run.load_model()(x))


def test_it_refuses_images():
    with pytest.raises(runner.ConfigError, match=r"tabular takes a table.*\(4, 4\)"):
        train_on(runner.Data(train=(np.ones((20, 4, 4)), np.arange(20) % 2)), "tabular")
