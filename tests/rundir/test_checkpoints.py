import json
import os
import shutil
import tracemalloc

import numpy as np
import pytest

from runner.rundir.checkpoints import FILE, FOR_PREDICTION, Checkpoint, CheckpointStore, DamagedCheckpointError
from runner.rundir.migration import FORMAT_VERSION
from runner.rundir.tensor_file import TensorFile
from tests.helpers import ROOT

STATE = {"stats": {"global_step": 5}, "progress": {}, "format_version": FORMAT_VERSION}


@pytest.fixture
def store(tmp_path):
    store = CheckpointStore(tmp_path / "checkpoints")
    arrays = {"model": [np.full((), index, "float32") for index in range(12)], "other": [np.zeros((0, 2), "int64")]}
    store.save(Checkpoint(5, STATE, arrays))
    return store


def test_arrays_come_back_in_their_order_and_shape(store):
    arrays = store.load(5).arrays
    assert [array.tolist() for array in arrays["model"]] == list(range(12))
    assert arrays["other"][0].shape == (0, 2)


def test_a_change_to_any_byte_or_a_cut_at_any_length_is_caught(store):
    file = store.path(5) / FILE
    whole = file.read_bytes()
    for position in range(len(whole)):
        for content in (whole[:position], whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :]):
            file.write_bytes(content)
            with pytest.raises(DamagedCheckpointError):
                store.load(5)


def flip_a_bit_in(file, name):
    content = bytearray(file.read_bytes())
    length = int.from_bytes(content[:8], "little")
    content[8 + length + json.loads(content[8 : 8 + length])[name]["data_offsets"][0]] ^= 1
    file.write_bytes(content)


@pytest.fixture
def with_average(store):
    """The optimizer's array 1 is the moving average of the model's array 0."""
    arrays = {"model": [np.zeros(3)], "optimizer": [np.full(3, 1.0), np.full(3, 2.0)]}
    store.save(Checkpoint(5, STATE | {"averages": [[0, 1]]}, arrays))
    return store


def test_a_prediction_reads_the_moving_averages_and_no_other_optimizer_state(with_average, monkeypatch):
    names, read = set(), TensorFile.read
    monkeypatch.setattr(TensorFile, "read", lambda file, name: names.add(name) or read(file, name))
    arrays = with_average.load(5, FOR_PREDICTION).arrays
    assert {group: each[0][0] for group, each in arrays.items()} == {"model": 0, "averages": 2}
    assert names == {"model/0", "optimizer/1"}


@pytest.mark.parametrize("name", ["model/0", "optimizer/1"])
def test_the_groups_that_are_read_are_verified(with_average, name):
    flip_a_bit_in(with_average.path(5) / FILE, name)
    with pytest.raises(DamagedCheckpointError):
        with_average.load(5, FOR_PREDICTION)


def test_the_state_is_verified_with_any_groups(store):
    file = store.path(5) / FILE
    file.write_bytes(file.read_bytes().replace(b"progress", b"progres5"))
    with pytest.raises(DamagedCheckpointError):
        store.load(5, FOR_PREDICTION)


def test_a_checkpoint_with_one_checksum_for_all_groups_is_verified_in_full(tmp_path):
    store = CheckpointStore(shutil.copytree(ROOT / "tests/released/format_1/digits/checkpoints", tmp_path / "old"))
    assert "optimizer" not in store.load(5, FOR_PREDICTION).arrays
    flip_a_bit_in(store.path(5) / FILE, "optimizer/2")
    with pytest.raises(DamagedCheckpointError):
        store.load(5, FOR_PREDICTION)


def test_neither_saving_nor_loading_holds_a_copy_of_the_file(store):
    arrays = {"model": [np.ones(2**20, "uint8") for _ in range(20)]}
    tracemalloc.start()
    store.save(Checkpoint(5, STATE, arrays))
    assert sum(array.sum() for array in store.load(5).arrays["model"]) == 20 * 2**20
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * 2**20


def test_a_loaded_checkpoint_outlives_its_file(store):
    loaded = store.load(5)
    store.remove([5])
    assert loaded.arrays["model"][7] == 7


def test_hook_state_beyond_the_limit_of_the_header_is_kept(store):
    hooks = {"large": {"state": "x" * 101_000_000}}
    store.save(Checkpoint(5, STATE | {"hooks": hooks}, {"model": [np.zeros(1)]}))
    loaded = store.load(5)
    assert (loaded.state["hooks"] == hooks, list(loaded.arrays)) == (True, ["model"])
    assert store.peek(5)["stats"] == STATE["stats"]


def test_a_transposed_array_keeps_its_values_and_the_file_follows_the_umask(store):
    array, before = np.arange(6).reshape(2, 3).T, os.umask(0o022)
    store.save(Checkpoint(5, STATE, {"model": [array]}))
    os.umask(before)
    assert store.load(5).arrays["model"][0].tolist() == array.tolist()
    assert (store.path(5) / FILE).stat().st_mode & 0o777 == 0o644
