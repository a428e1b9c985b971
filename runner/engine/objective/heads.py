"""A head is one target with its loss and metrics. This module reads them from the config."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from runner.config.checking import Checker
from runner.config.schema import Config, Mode, Named
from runner.data.spec import UNNAMED, DataSpec, Target
from runner.engine.objective.lookup import ObjectiveEntry
from runner.engine.objective.losses import MeanMetric, default_loss, make_loss
from runner.engine.objective.metrics import Metric, StatefulMetric, default_metrics, make_metric
from runner.errors import KeyPath, bad_setting, suggest
from runner.models.keras_objects import split_name
from runner.plugins.names import name_key
from runner.postprocessing.calibration import Calibration
from runner.postprocessing.threshold import Threshold

NO_LOSS = "none"
RESERVED = ("loss", "step", "epoch", "seconds", "learning_rate", "kind", "rows", "weight", "outputs")


@dataclass
class Head:
    """One target, with its loss and metrics."""

    name: str
    target: Target
    gives_logits: bool
    loss_entry: Named | None = None  # as the config gives it, or the task's default
    metric_entries: list[Named] = field(default_factory=list)
    loss: MeanMetric | None = None
    loss_weight: float = 1.0
    class_weights: list[float] | None = None
    calibration: Calibration | None = None  # this and the threshold are set only to score a trained model
    threshold: Threshold | None = None
    metrics: dict[str, Metric] = field(default_factory=dict)
    entries_by_label: dict[str, ObjectiveEntry] = field(default_factory=dict)
    modes: dict[str, Mode] = field(default_factory=dict)

    def label(self, name: str) -> str:
        """Return the name under which this head reports a metric."""
        return f"{self.name}_{name}" if self.name else name

    @property
    def stateful(self) -> dict[str, StatefulMetric]:
        """The metrics that keep their own state."""
        return {name: metric for name, metric in self.metrics.items() if isinstance(metric, StatefulMetric)}


def make_heads(config: Config, spec: DataSpec) -> list[Head]:
    """Make a head for each target, with the config's loss and metrics or the task's defaults."""
    training, targets = config.training, spec.targets
    checker = Checker(config.document, print)
    losses = _by_target(training.loss, targets, ("training", "loss"))
    metrics = _by_target(training.metrics, targets, ("training", "metrics"))
    heads = []
    for name, target in targets.items():
        head = Head(name, target, config.model.output == "logits")
        head.loss_entry = _add_loss(head, *losses[name], checker)
        head.metric_entries = _add_metrics(head, *metrics[name], checker)
        heads.append(head)
    _add_loss_weights(heads, training.loss_weights or {})
    return heads


def _by_target(setting: object, targets: Mapping[str, Target], path: KeyPath) -> dict[str, tuple[Any, KeyPath]]:
    """Return each target's setting with its place, whether it is given once or in a mapping by target."""
    is_one_entry = isinstance(setting, dict) and "name" in setting and "name" not in targets
    if not isinstance(setting, dict) or is_one_entry or UNNAMED in targets:
        return dict.fromkeys(targets, (setting, path))
    for name in setting:
        if name not in targets:
            raise bad_setting((*path, name), f"the data has no such target. {suggest(name, targets)}")
    return {name: (setting.get(name), (*path, name)) for name in targets}


def _request(head: Head, entry: Named, path: KeyPath, checker: Checker) -> ObjectiveEntry:
    return ObjectiveEntry(*split_name(entry, path), path, head.target, head.gives_logits, checker)


def _add_loss(head: Head, entry: Named | None, path: KeyPath, checker: Checker) -> Named | None:
    entry = entry or default_loss(head.target)
    if entry is not None and not (isinstance(entry, str) and name_key(entry) == NO_LOSS):
        head.loss = make_loss(_request(head, entry, path, checker))
    return entry


def _add_metrics(head: Head, given: Named | list[Named] | None, path: KeyPath, checker: Checker) -> list[Named]:
    entries = default_metrics(head.target) if given is None else given if isinstance(given, list) else [given]
    for index, entry in enumerate(entries):
        request = _request(head, entry, (*path, index), checker)
        label = head.label(str(request.settings.pop("label", request.name)))
        if label in head.metrics or label in RESERVED or label.startswith(("val_", "test_", "_")):
            raise bad_setting(request.path, f"the name {label!r} is taken. Give the metric a `label`.")
        head.metrics[label], mode = make_metric(request)
        head.entries_by_label[label] = request
        if mode:
            head.modes[label] = mode
    return list(entries)


def _add_loss_weights(heads: list[Head], weights: dict[str, float]) -> None:
    by_name = {head.name: head for head in heads if head.name and head.loss}
    for name, weight in weights.items():
        if name not in by_name:
            raise bad_setting(("training", "loss_weights", name), f"no target has that name. {suggest(name, by_name)}")
        by_name[name].loss_weight = weight
