"""Held-out predictions for a checkpoint that the run has none for, made from the run's own data."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runner.config.sections import check_config
from runner.data.prepare import PreparedData, prepare_data
from runner.data.spec import LoadContext
from runner.errors import UsageError

if TYPE_CHECKING:
    from runner.inference.trained import Trained


def read_own_data(trained: Trained) -> PreparedData:
    """Return the run's splits, or explain why they are needed if they can't be read. Its plugins must be loaded."""
    document = trained.document()
    try:
        with document.placing_errors():
            config = check_config(document, [], trained.record.name, lambda note: None)
            data = prepare_data(config, LoadContext(trained.spec.preprocessing))
            data.fingerprint.require_same(trained.record.data_fingerprint)
    except UsageError as error:
        step = trained.checkpoint.step
        stored = (trained.record.postprocessing or {}).get("step", step)
        advice = f"\nThe checkpoint of step {stored:,} needs no data." if stored != step else ""
        need = f"A calibration, a threshold or intervals for step {step:,} need the run's validation rows"
        raise UsageError(f"{need}, which can't be read:\n{error}{advice}") from error
    return data


def class_weights_of(trained: Trained) -> dict[str, list[float] | None]:
    """Return each target's weight for each class, as the training loss had them."""
    from runner.engine.objective.class_weights import add_class_weights
    from runner.engine.objective.heads import make_heads

    if not trained.training["class_weights"]:
        return {}
    heads = make_heads(check_config(trained.document(), [], "", lambda note: None), trained.spec)
    add_class_weights(heads, trained.training["class_weights"], trained.data, trained.model)
    return {head.name: head.class_weights for head in heads}
