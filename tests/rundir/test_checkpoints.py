import numpy as np
import pytest

from runner.rundir.checkpoints import FILE, Checkpoint, CheckpointStore, DamagedCheckpointError


@pytest.fixture
def store(tmp_path):
    store = CheckpointStore(tmp_path / "checkpoints")
    arrays = {"model": [np.full((), index, "float32") for index in range(12)], "other": [np.zeros((0, 2), "int64")]}
    store.save(Checkpoint(5, {"stats": {"global_step": 5}, "progress": {}}, arrays))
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
