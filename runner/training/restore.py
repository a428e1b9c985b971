"""A finished or paused run's model, from its folder alone."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runner import runtime
from runner.config.compose import compose
from runner.config.plugins import load_plugins
from runner.config.sections import check_model
from runner.config.snapshot import Snapshot
from runner.data.spec import DataSpec
from runner.rundir.folder import RunFolder
from runner.rundir.summary import checkpoint_step

if TYPE_CHECKING:
    import keras


def load_model(folder: RunFolder, choice: str | int) -> keras.Model:
    record = folder.read_record()
    checkpoint = folder.checkpoints.load(checkpoint_step(folder, choice))
    training = record.config["training"]
    runtime.choose_onednn(training["onednn"])
    runtime.import_tensorflow()
    runtime.set_threads("auto")
    from runner.models.building import build_model
    from runner.models.weights import assign_all, weights_for_use

    load_plugins(Snapshot.read(folder.source))
    document = compose(record.config, label=str(folder.shown / "config.yaml"))
    with document.placing_errors():
        spec = DataSpec.from_json(record.data_spec)
        model = build_model(check_model(document), spec, record.config["seed"], training["dtype_policy"])
    assign_all(model.variables, weights_for_use(checkpoint), "model")
    return model
