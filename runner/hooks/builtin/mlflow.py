"""The hook that logs to MLflow."""

import time
from collections.abc import Mapping
from pathlib import Path

from runner.extras import require_extra
from runner.hooks.context import Context, MetricNames
from runner.hooks.mlflow.delivery import Delivery
from runner.hooks.mlflow.outbox import Outbox
from runner.hooks.tracker import Tracker
from runner.plugins.registry import register_hook
from runner.rundir.folder import RunFolder
from runner.rundir.media import Media, MediaStore


@register_hook("mlflow")
class Mlflow(Tracker):
    """Send the settings, metrics, logged media, tags and status to MLflow. Needs the extra `mlflow`."""

    def __init__(self, tracking_uri: str | None = None, experiment: str | None = None) -> None:
        self.tracking_uri, self.experiment = tracking_uri, experiment
        self._delivery: Delivery | None = None

    def check(self, names: MetricNames) -> None:
        require_extra("mlflow", "The hook `mlflow`")

    def before_train(self, context: Context) -> None:
        self._outbox = Outbox(context.run_dir)
        # The config in force has references where the settings came from the environment.
        stored = (each for each in context.config["hooks"].values() if each["name"] == "mlflow")
        settings, forked = next(stored, vars(self)), RunFolder(context.run_dir).read_record().parent
        self._outbox.open(settings["tracking_uri"], settings["experiment"], Path(forked["path"]) if forked else None)
        if not self._outbox.size:  # a fork, or a run that has gained the hook, has a past
            self._add_past(context)
        self._outbox.add_description(context.config["name"], context.config, "running")
        self._delivery = Delivery([self._outbox], context.warn)

    def write_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        self._outbox.add(step=step, time=time.time(), scalars={name: float(each) for name, each in scalars.items()})
        if self._delivery:
            self._delivery.check()

    def write_media(self, media: Media) -> None:
        self._outbox.add(step=media.step, title=media.name, file=media.file)

    def after_train(self, context: Context) -> None:
        if delivery := self._delivery:
            self._delivery = None
            try:
                self._outbox.add(status=context.status)
            finally:
                delivery.finish()

    def _add_past(self, context: Context) -> None:
        run = RunFolder(context.run_dir)
        log, store = run.log.read(), MediaStore(run)
        for kind in ("validation", "training"):
            for record in log[kind]:
                self.after_record(context, kind, record)
        for media in filter(None, map(store.load, store.records())):
            self.write_media(media)
