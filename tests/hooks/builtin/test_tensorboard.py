import shutil

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from tests.helpers import SMALL, resume, train


def read(run):
    # Without purging, the reader shows a doubled step instead of hiding it.
    return EventAccumulator(str(run.path / "tensorboard"), purge_orphaned_data=False).Reload()


def test_events_hold_the_history_the_hyperparameters_and_the_graph():
    run = train(SMALL, "hooks.tensorboard.every_steps=15")
    events = read(run)
    for name in ("loss", "val_accuracy", "learning_rate"):
        assert [each.value for each in events.Scalars(name)] == pytest.approx([row[name] for row in run.history])
    assert [each.step for each in events.Scalars("recent/loss")] == [15, 30]
    assert events.Scalars("test_accuracy")[0].value == pytest.approx(run.stats["test"]["accuracy"])
    content = events.SummaryMetadata(metadata.SESSION_START_INFO_TAG).plugin_data.content
    assert metadata.parse_session_start_info_plugin_data(content).hparams["training.batch_size"].number_value == 128
    assert "MatMul" in {node.op for node in events.Graph().node}


def test_steps_lost_to_a_kill_appear_once_and_earlier_ones_stay():
    run = train(SMALL, "hooks.tensorboard=", "training.epochs=4", pause_at_step=35)
    for step in (20, 30, 35):  # as if killed with only the first checkpoint saved
        shutil.rmtree(run.path / f"checkpoints/step-{step:08d}")
    assert [each.step for each in read(resume(run)).Scalars("loss")] == [10, 20, 30, 40]
    assert [row["step"] for row in run.history] == [10, 20, 30, 40]
