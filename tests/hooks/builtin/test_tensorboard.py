import shutil
from pathlib import Path

import pytest
from tensorboard.backend.event_processing import plugin_event_accumulator
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import metadata

from runner.rundir.event_file import EventFile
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


def live_reader(folder):
    """What `tensorboard` keeps between two reloads. It gives the steps that it has of a tag."""
    reader = plugin_event_accumulator.EventAccumulator(str(folder))
    return lambda tag: [each.step for each in reader.Reload().Tensors(tag)]


def test_a_tensorboard_that_is_open_during_a_resume_goes_on_with_each_step_once():
    run = train(SMALL, "hooks.tensorboard.every_steps=5", "training.epochs=4", pause_at_step=35)
    steps = live_reader(run.path / "tensorboard")
    assert steps("loss") == [10, 20, 30]
    for step in (20, 30, 35):
        shutil.rmtree(run.path / f"checkpoints/step-{step:08d}")
    resume(run, pause_at_step=22)
    assert (steps("loss"), steps("recent/loss")) == ([10, 20], [5, 10, 15, 20])
    resume(run)
    assert (steps("loss"), steps("test_loss")) == ([10, 20, 30, 40], [40])
    assert len(list((run.path / "tensorboard").iterdir())) == 1


def add_losses(events, *steps):
    for step in steps:
        events.append(step, summary=Summary(value=[Summary.Value(tag="loss", simple_value=1)]))
    return events.length


def test_the_event_file_of_format_1_is_cut_back_under_an_open_tensorboard():
    events = EventFile(Path("events"))
    events.rewind(0, 0)
    events.append(0, file_version="brain.Event:2")
    at_checkpoint, length = add_losses(events, 1, 2), add_losses(events, 3, 4)
    (file,) = events.folder.iterdir()
    file.rename(file.with_suffix("")).write_bytes(file.with_suffix("").read_bytes()[-length:])  # without a header
    steps = live_reader(events.folder)
    assert steps("loss") == [1, 2, 3, 4]
    events.rewind(at_checkpoint, 2)
    add_losses(events, 3)
    events.close()
    assert steps("loss") == [1, 2, 3]


def test_no_step_is_doubled_after_the_event_file_was_deleted():
    events = EventFile(Path("events"))
    events.rewind(0, 0)
    at_checkpoint = add_losses(events, 1, 2, 3)
    shutil.rmtree(events.folder)
    for _ in range(2):  # the first resume is killed before its next checkpoint
        events.rewind(at_checkpoint, 3)
        add_losses(events, 4, 5)
    events.close()
    assert live_reader(events.folder)("loss") == [4, 5]
