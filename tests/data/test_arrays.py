import gzip
import io
import pickle
import tarfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import runner
from runner.data.splits import epoch_order, split_rows
from tests.helpers import assert_resumes_exactly, assert_same_run, blobs, prepare, resume, train, train_on

X, Y = blobs(100)


def from_arrays(settings=None, **arrays):
    np.savez("data.npz", **{"x_train": X, "y_train": Y} | arrays)
    return prepare(name="arrays", path="data.npz", **settings or {})


@pytest.mark.parametrize(
    ("y", "task", "outputs", "classes"),
    [
        (Y * 2 + 1, "classification", 3, [1, 3, 5]),
        (Y.astype(float)[:, None], "classification", 3, [0, 1, 2]),
        (np.eye(3)[Y], "classification", 3, [0, 1, 2]),
        (np.array(["yes", "no"])[Y % 2], "classification", 1, ["no", "yes"]),
        (Y > 0, "classification", 1, [False, True]),
        ((X > 0).astype(int), "multilabel", 5, None),
        (X[:, 0], "regression", 1, None),
        (np.arange(100) * 37, "regression", 1, None),
        (X[:, :2], "regression", 2, None),
    ],
)
def test_the_task_is_inferred(y, task, outputs, classes):
    spec = from_arrays(y_train=y).spec
    assert (spec.task, spec.outputs, spec.classes, spec.input_shape) == (task, outputs, classes, (5,))


def test_positive_chooses_the_class_that_counts_as_one():
    data = from_arrays(
        {"positive": "no", "validation_fraction": 0, "test_fraction": 0}, y_train=np.array(["yes", "no"])[Y % 2]
    )
    assert data.spec.classes == ["yes", "no"]
    assert (data.splits["train"].labels("") == Y % 2).all()


def test_only_the_splits_that_the_source_lacks_are_cut_out():
    own = {"x_val": X[:9] + 1, "y_val": Y[:9]}
    assert from_arrays().rows == {"train": 70, "validation": 15, "test": 15}
    assert from_arrays(**own).rows == {"train": 100, "validation": 9}
    assert from_arrays({"test_fraction": 0.1}, **own).rows == {"train": 90, "validation": 9, "test": 10}
    assert from_arrays(x_test=X[:9] + 1, y_test=Y[:9]).rows == {"train": 85, "validation": 15, "test": 9}


@given(st.lists(st.integers(0, 4), min_size=20, max_size=200), st.integers(0, 99))
def test_a_split_is_a_partition_that_keeps_each_class_in_proportion(labels, seed):
    labels = np.array(labels)
    parts = split_rows(len(labels), {"test": 0.2, "validation": 0.1}, seed, labels)
    assert sorted(np.concatenate(list(parts.values()))) == list(range(len(labels)))
    for label in set(labels):
        assert abs((labels[parts["test"]] == label).sum() - 0.2 * (labels == label).sum()) < 2.5
        assert label in labels[parts["train"]]


def test_the_order_follows_from_the_seed_and_the_epoch():
    orders = [tuple(epoch_order(50, seed, epoch)) for seed, epoch in ((0, 1), (0, 1), (0, 2), (1, 1))]
    assert orders[0] == orders[1]
    assert len(set(orders)) == 3


@pytest.mark.parametrize(
    ("arrays", "settings", "message"),
    [
        ({"y_train": Y[:99]}, {}, "x has 100, y has 99"),
        ({"x_train": np.where(np.arange(100)[:, None] == 42, np.nan, X)}, {}, "holds nan in row 42"),
        ({"x_val": X}, {}, "has no y_val"),
        ({"x_valid": X, "y_valid": Y}, {}, "Did you mean '._val'"),
        ({"x_val": X[:, :4], "y_val": Y}, {}, r"shape \(4,\) in the validation split"),
        ({"x_test": X, "y_test": Y + 1}, {}, "label 3 in row 2"),
        ({"x_train": np.array([{}] * 100)}, {}, "Python objects"),
        ({"y_train": Y * 0}, {"task": "classification"}, "only one class"),
        ({}, {"positive": "1"}, "but there are 3"),
        ({}, {"validation_fraction": 0.6, "test_fraction": 0.6}, "leave none"),
    ],
)
def test_bad_arrays_are_explained(arrays, settings, message):
    with pytest.raises(runner.RunnerError, match=message) as caught:
        from_arrays(settings, **arrays)
    assert caught.value.exit_code == 2


def test_a_source_that_cannot_be_repeated_is_refused():
    runner.register_data("unseeded")(lambda: runner.Data(train=(np.random.default_rng().random((100, 2)), Y)))
    with pytest.raises(runner.DataError, match="other data each time"):
        prepare(name="unseeded")


@pytest.mark.parametrize("mode", ["graph", "xla"])
@pytest.mark.slow
def test_a_memory_mapped_folder_streams_the_same_batches(monkeypatch, mode):
    Path("data").mkdir()
    np.save("data/x_train.npy", X)
    np.save("data/y_train.npy", Y)
    training = {"epochs": 3, "batch_size": 8, "compile": mode}
    config = {"data": {"name": "arrays", "path": "data"}, "model": "mlp", "training": training}
    loaded_whole = train(config)
    monkeypatch.setattr("runner.engine.feeds._LOAD_WHOLE_BYTES", 0)
    monkeypatch.setattr("runner.engine.feeds.arrays._BLOCK_ROWS", 30)
    assert_same_run(resume(train(config, pause_at_step=13)), loaded_whole)


IMAGES = np.random.default_rng(0).integers(256, size=(40, 32, 32, 3), dtype="uint8")
LABELS = np.arange(40, dtype="uint8") % 10


@pytest.mark.parametrize(("name", "pack", "suffix"), [("fashion_mnist", gzip.compress, ".gz"), ("mnist", bytes, "")])
def test_idx_files(name, pack, suffix):
    for prefix in ("train", "t10k"):
        for kind, array in (("images-idx3", IMAGES[:, :28, :28, 0]), ("labels-idx1", LABELS)):
            content = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
            Path(f"{prefix}-{kind}-ubyte{suffix}").write_bytes(pack(content))
    data = prepare(name=name, path=".")
    assert (data.spec.input_shape, data.spec.scale, data.rows["test"]) == ((28, 28, 1), 1 / 255, 40)
    assert (data.splits["test"].take(slice(None))["x"][""] == IMAGES[:, :28, :28, :1]).all()
    Path(f"t10k-labels-idx1-ubyte{suffix}").write_bytes(pack(content)[:-5])
    with pytest.raises(runner.DataError, match=r"t10k-labels.* is not a complete IDX file"):
        prepare(name=name, path=".")


def write_cifar(content, suffix=""):
    with tarfile.open("cifar.tar.gz", "w:gz") as archive:
        for name in (*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"):
            member = tarfile.TarInfo(f"cifar-10-batches/{name}{suffix}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


@pytest.mark.parametrize("binary", [True, False])
def test_both_versions_of_cifar(binary):
    planes = IMAGES.transpose(0, 3, 1, 2).reshape(40, -1)
    pickled = pickle.dumps({b"data": planes, b"labels": LABELS.tolist()}, protocol=4)
    write_cifar(*((np.c_[LABELS, planes].tobytes(), ".bin") if binary else (pickled,)))
    data = prepare(name="cifar10", path="cifar.tar.gz")
    assert (data.splits["test"].take(slice(None))["x"][""] == IMAGES).all()
    assert (data.rows["train"], data.spec.classes[3]) == (170, "cat")


def test_a_cifar_pickle_runs_no_code():
    write_cifar(b"cos\nmkdir\n(S'made'\ntR.")
    with pytest.raises(runner.DataError, match=r"os\.mkdir"):
        prepare(name="cifar10", path="cifar.tar.gz")
    assert not Path("made").exists()


def test_without_a_path_the_images_come_from_keras(monkeypatch):
    monkeypatch.setattr(
        "keras.datasets.cifar10.load_data", lambda: ((IMAGES, LABELS[:, None]), (IMAGES, LABELS[:, None]))
    )
    assert prepare(name="cifar10", pixel_max=255).spec.scale == 1


def test_scaling_and_augmentation_happen_in_the_training_step_only():
    def images(augment):
        split = (IMAGES[:, :8, :8], LABELS)
        return runner.Data(train=split, validation=split, scale=1 / 255, augment=augment)

    turned = images([{"name": "RandomRotation", "factor": 0.3}, "RandomFlip"])
    assert_resumes_exactly(lambda **options: train_on(turned, **options), pause_at=1)
    frozen = "optimizer.learning_rate=1e-20"
    plain, augmented = (train_on(data, "mlp", frozen).history[0] for data in (images([]), turned))
    assert augmented["val_loss"] == plain["val_loss"] == pytest.approx(plain["loss"])
    assert augmented["loss"] != pytest.approx(plain["loss"])
    assert plain["loss"] < 5


def test_arrays_that_are_named_like_a_split_and_unused_get_a_warning():
    np.savez("data.npz", x_train=X, y_train=Y, x_validation=X, y_validation=Y)
    assert "x_validation, y_validation won't be used" in prepare(name="arrays", path="data.npz").source.warnings[0]
