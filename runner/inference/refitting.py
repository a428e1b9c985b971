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
        need = f"Probabilities, thresholds or intervals for step {step:,} need the run's validation rows"
        raise UsageError(f"{need}, which can't be read:\n{error}{advice}") from error
    return data


def class_weights_of(trained: Trained) -> dict[str, list[float]]:
    """Return the targets' weights for each class, as the training loss had them. Only `balanced` needs the data."""
    from runner.engine.objective.class_weights import balanced_weights, in_class_order
    from runner.engine.objective.heads import Head

    setting, spec = trained.training["class_weights"], trained.spec
    classifiers = {name: target for name, target in spec.targets.items() if setting and target.task == "classification"}
    if isinstance(setting, dict):
        return {name: in_class_order(setting, target) for name, target in classifiers.items()}
    losses = trained.training["loss"]
    heads = (
        Head(name, target, spec.output == "logits", losses.get(name, losses) if isinstance(losses, dict) else losses)
        for name, target in classifiers.items()
    )
    return {head.name: balanced_weights(head, trained.data, trained.model) for head in heads}
