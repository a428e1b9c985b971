"""One outbox's run in MLflow. Only the sender's process imports this."""

import os
import re
import tempfile
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from runner.aliases import JsonObject
from runner.errors import RunnerError
from runner.hooks.mlflow.outbox import Destination, Outbox
from runner.rundir import media

_KEY_TAG = "runner.key"
_MOST_METRICS, _MOST_PARAMETERS, _LONGEST_NAME, _LONGEST_VALUE = 1000, 100, 240, 5000  # MLflow's limits
_STATUSES = {"paused": "SCHEDULED", "completed": "FINISHED", "stopped": "FINISHED", "crashed": "KILLED"}


class MlflowRun:
    """Finds or makes the run, and sends each entry's content unless MLflow has it already."""

    def __init__(self, outbox: Outbox) -> None:
        destination = outbox.destination
        assert destination
        with suppress(OSError):
            os.chdir(destination.folder)
        address = destination.address()
        if address is None and outbox.sent and not any(map(os.path.exists, ("mlflow.db", "mlruns"))):
            raise RunnerError("the run doesn't say where its earlier results went. Set MLFLOW_TRACKING_URI")
        self._outbox, self._client = outbox, MlflowClient(address)
        run = self._find_or_create(outbox, destination)
        self._id, self._parameters, self._tags = run.info.run_id, dict(run.data.params), dict(run.data.tags)
        self._values: dict[tuple[str, int], str] = {}
        for name in run.data.metrics:
            history = sorted(self._client.get_metric_history(self._id, name), key=lambda each: each.timestamp)
            self._values |= {(name, each.step): _spelled(each.value) for each in history}
        self._files: dict[str, set[str]] = {}

    def send(self, entries: list[JsonObject]) -> None:
        """Send entries. Of several descriptions or statuses, the last counts."""
        latest = {key: value for entry in entries for key, value in entry.items()}
        if "settings" in latest:
            self._describe(latest["name"], latest["settings"], latest["tags"])
        self._send_metrics(entry for entry in entries if "scalars" in entry)
        for entry in (each for each in entries if "file" in each):
            self._send_media(entry["title"], entry["step"], self._outbox.run / media.FOLDER / Path(entry["file"]).name)
        if "status" in latest:
            self._set_status(latest["status"])

    def _set_status(self, status: str) -> None:
        """Set MLflow's nearest status, and our own as a tag."""
        self._client.set_tag(self._id, "runner.status", status)
        if status == "running":
            self._client.update_run(self._id, status="RUNNING")
        else:
            self._client.set_terminated(self._id, _STATUSES.get(status, "FAILED"))

    def _find_or_create(self, outbox: Outbox, destination: Destination) -> Run:
        tags = {_KEY_TAG: outbox.key, "runner.folder": str(outbox.run)}
        if parent := outbox.parent:
            tags["mlflow.parentRunId"] = self._find_or_create(parent, destination).info.run_id
        experiment = self._experiment(destination.expanded(destination.experiment) or "Default")
        with outbox.locked("creating"):  # the senders of a sweep's trials all look for its run
            found = self._client.search_runs([experiment], f"tags.`{_KEY_TAG}` = '{outbox.key}'", max_results=1)
            return found[0] if found else self._client.create_run(experiment, tags=tags, run_name=outbox.run.name)

    def _experiment(self, name: str) -> str:
        if found := self._client.get_experiment_by_name(name):
            return str(found.experiment_id)
        try:
            return str(self._client.create_experiment(name))
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        return str(self._client.get_experiment_by_name(name).experiment_id)

    def _describe(self, name: str, settings: Mapping[str, str], tags: Iterable[str]) -> None:
        """MLflow lets no parameter change, so the new value of one that a resume has changed becomes a tag."""
        values = {_allowed(key): value[:_LONGEST_VALUE] for key, value in settings.items()}
        new = [Param(key, value) for key, value in values.items() if key not in self._parameters]
        for start in range(0, len(new), _MOST_PARAMETERS):
            self._client.log_batch(self._id, params=new[start : start + _MOST_PARAMETERS])
        self._parameters = values | self._parameters
        now = {key: values.get(key, "null") for key in self._parameters}
        changed = {
            f"now.{key}": now[key] for key in now if now[key] != self._parameters[key] or f"now.{key}" in self._tags
        }
        fold = settings.get("cross_validation.fold")
        title = f"{name} fold {fold}" if fold else name
        wanted = {_allowed(tag): "true" for tag in tags} | changed | {"mlflow.runName": title}
        for key, value in wanted.items() - self._tags.items():
            self._client.log_batch(self._id, tags=[RunTag(key, value)])
        self._tags |= wanted

    def _send_metrics(self, entries: Iterable[JsonObject]) -> None:
        """Send the last value of each step, unless MLflow has it. A new threshold changes the test's, for one."""
        latest: dict[tuple[str, int], Metric] = {}
        for entry in entries:
            for name, value in entry["scalars"].items():
                key, step = _allowed(name), entry["step"]
                latest[key, step] = Metric(key, value, round(1000 * entry.get("time", time.time())), step)
        new = {key: each for key, each in latest.items() if self._values.get(key) != _spelled(each.value)}
        metrics = list(new.values())
        for start in range(0, len(metrics), _MOST_METRICS):
            self._client.log_batch(self._id, metrics=metrics[start : start + _MOST_METRICS])
        self._values |= {key: _spelled(each.value) for key, each in new.items()}

    def _send_media(self, title: str, step: int, file: Path) -> None:
        folder, name = f"media/{_allowed(title)}", f"step-{step:08d}{file.suffix}"
        if folder not in self._files:
            self._files[folder] = {Path(each.path).name for each in self._client.list_artifacts(self._id, folder)}
        # A resume removes the files of steps that it repeats, and a link could lead to any of the user's.
        is_there = file.is_file() and file.resolve().is_relative_to(self._outbox.run.resolve())
        if name not in self._files[folder] and is_there:
            with tempfile.TemporaryDirectory() as scratch:
                Path(scratch, name).write_bytes(file.read_bytes())
                self._client.log_artifact(self._id, str(Path(scratch, name)), folder)
            self._files[folder].add(name)


def _spelled(value: float) -> str:
    """Return a value for comparing: NaN equals itself, and some stores round, or can't hold an infinity."""
    return f"{min(max(value, -1e38), 1e38):.7g}"


def _allowed(name: str) -> str:
    """Return a name in the characters that MLflow takes, and which it can't mistake for a path that leads out."""
    parts = (part.strip(". ") or "_" for part in re.sub(r"[^\w\-. /]", "_", name)[:_LONGEST_NAME].split("/"))
    return "/".join(parts)
