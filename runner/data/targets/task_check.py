"""Refusing a regression's metric for numbers that are taken as classes."""

from collections.abc import Iterator, Mapping

from runner.config.schema import TrainingSettings
from runner.data.spec import Target, for_target
from runner.errors import bad_setting

_FOR_VALUES = {
    *("mae", "mse", "rmse", "mape", "msle", "r2", "r2score", "huber", "logcosh", "logcosherror"),
    *("meanabsoluteerror", "meansquarederror", "rootmeansquarederror"),
    *("meanabsolutepercentageerror", "meansquaredlogarithmicerror"),
}


def require_task_fits_metrics(targets: Mapping[str, Target], training: TrainingSettings) -> None:
    """Refuse a metric such as rmse for ratings from 1 to 5 as classes, where it would compare logits with indices."""
    for name, target in targets.items():
        names = (each for each in _names(for_target(training.metrics, name)) if _is_for_values(each))
        # Whoever has chosen a loss knows that these are classes, where `mse` is the Brier score.
        metric = next((each for each in names if not (training.loss and each.lower() == "mse")), None)
        if metric and target.is_multiclass:
            cause = f"{metric} is for numbers, but the target is taken as {target.outputs} classes"
            fix = "Set data.task=regression, or choose a metric for classes, such as accuracy"
            raise bad_setting(("training", "metrics"), f"{cause}. {fix}.")


def _names(metrics: object) -> Iterator[str]:
    for metric in metrics if isinstance(metrics, list | tuple) else [metrics]:
        yield str(metric.get("name") if isinstance(metric, Mapping) else metric)


def _is_for_values(name: str) -> bool:
    return name.lower().replace("_", "") in _FOR_VALUES
