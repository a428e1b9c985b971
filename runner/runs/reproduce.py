"""Training a run again from its folder, with each recorded change at its step.

The copy begins as a run that has no checkpoint yet. `runner resume` takes it from one change to the next, in a new
process each time, as the threads and the number of workers may be among the changes.
"""

import copy
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from runner.aliases import JsonObject
from runner.config import yaml_io
from runner.config.document import overridden_keys
from runner.config.environment import with_references
from runner.errors import UsageError
from runner.plugins import trust
from runner.results.blend import has_model, stored_mean
from runner.results.difference import Difference, diff, find_parting, trained_runs
from runner.results.folds import was_pruned
from runner.rundir.code import code_in
from runner.rundir.folder import RunFolder
from runner.rundir.run_record import FROM_PYTHON, RunRecord

_LEFT_OUT = ("notify", "mlflow", "time_limit")  # they reach outside, or go by the clock
_NOT_REPLAYED = re.compile(r"(data\.|name$|tags$|plugins$|unknown$)")
_POLL_SECONDS = 0.5
_DIVERGED, _PAUSED = 3, 75  # exit codes
_UNKNOWN = "nothing recorded differs, so look for a random draw without a seed, or a file that the code reads itself"


@dataclass(frozen=True)
class Reproduction:
    """Whether a run has reproduced up to `step`, and if not, why that may be."""

    is_same: bool
    step: int
    difference: Difference
    causes: list[str]


def reproduce(original: RunFolder, folder: RunFolder, overrides: Sequence[str], flags: Sequence[str]) -> Reproduction:
    """Train `original`, which is only read, again in the new `folder`. `flags` go to `runner resume`."""
    record = original.read_record()
    _check(original, folder)
    expected = {
        name: state for name, run in trained_runs(original).items() if (state := run.checkpoints.newest_state())
    }
    fitted = stored_mean(original).get("fitted_sha256")  # of a blend's trees and linear models
    if not (expected or fitted):
        raise UsageError(f"{original.shown} has no checkpoint yet, so there are no weights to compare.")

    def has_same_weights(name: str) -> bool:
        return bool(
            RunFolder(folder.path / name).checkpoints.newest_state().get("weights_sha256")
            == expected[name]["weights_sha256"]
        )

    if not has_model(record.config):
        latest = {each["key"]: each["new"] for each in record.changes if not each["key"].startswith("hooks")}
        changed = [f"{key}={yaml_io.dump(value)}" for key, value in latest.items()]
        silenced = [f"hooks.{label}=false" for label in record.config["hooks"] if label != "checkpoint"]
        _call(
            original, ["train", original.config_file, *changed, *silenced, *overrides, "--run-dir", folder.path, *flags]
        )
    elif original.runs_script() or "." in expected:
        _Replay(original, folder, overrides, flags).run(sum(map(_step, expected.values())))
    else:
        _create(original, folder, replace(record, status="paused", config=_without_left_out(record.config)))
        for name, state in expected.items():
            _Replay(RunFolder(original.path / name), RunFolder(folder.path / name), overrides, flags).run(_step(state))
            if not has_same_weights(name):
                break
        else:
            if fitted:
                _call(original, ["resume", folder.path, *overrides, *flags])
    is_same = all(map(has_same_weights, expected)) and fitted in (None, stored_mean(folder).get("fitted_sha256"))
    difference = diff(original, folder)
    # What was left out on purpose, or not reached, is no difference.
    typed = [key for key in overridden_keys(overrides) if not key.startswith("data.")]
    settings = {key: pair for key, pair in difference.settings.items() if key in typed}
    difference = replace(difference, settings=settings, same_weights=is_same)
    causes = [] if is_same else [*difference.likely_causes(), *_unrecorded(original, expected)] or [_UNKNOWN]
    return Reproduction(is_same, max(map(_step, expected.values()), default=0), difference, causes)


def _check(original: RunFolder, folder: RunFolder) -> None:
    if original.script_file.is_file():
        fix = "Reproduce the whole run" if original.parent() else "Under `runner train SCRIPT`, a run keeps its script"
        raise UsageError(f"{original.shown} was trained by a script that isn't in its folder. {fix}.")
    if folder.path.resolve().is_relative_to(original.path.resolve()):
        raise UsageError(f"{folder.shown} lies in the run's own folder, which is left as it is. Choose another.")
    folder.require_unused()
    trust.require(code_in(original.path))


class _Replay:
    """The training again of one model's run, or of one script's."""

    def __init__(self, original: RunFolder, folder: RunFolder, overrides: Sequence[str], flags: Sequence[str]) -> None:
        self._original, self._folder, self._overrides, self._flags = original, folder, list(overrides), flags
        self._record = record = original.read_record()
        self._changes = [each for each in record.changes if not _NOT_REPLAYED.match(each["key"])]
        # A log that was written over tells nothing of the first pass through its steps.
        goes_back = "recover_divergence" in str(record.config["hooks"]) or (original.runs_script() and self._changes)
        self._is_watched = not goes_back

    def run(self, last_step: int) -> None:
        """Train up to `last_step`, or until the loss differs."""
        _create(self._original, self._folder, self._first_record())
        regrouped = [each["step"] for each in self._record.resumes if each["hardware"] != self._record.hardware]
        steps = [each["step"] for each in self._changes] + regrouped * (not self._original.runs_script())
        reached = 0
        for step in [*sorted({step for step in steps if 0 < step < last_step}), last_step]:
            self._apply([each for each in self._changes if each["step"] == reached], reached)
            if not self._train(reached, step):
                return
            reached = step

    def _first_record(self) -> RunRecord:
        """Return the record as it was before the first step, without what was fitted to the data or measured."""
        record, config = self._record, copy.deepcopy(self._record.config)
        for change in reversed(self._changes):
            _put(config, change["key"], change["old"])
        for stage in self._original.stages()[:1]:
            config["training"] |= {key: stage.read_record().config["training"][key] for key in ("threads", "onednn")}
        first = RunRecord.new({}, _without_left_out(config), record.command, record.git)
        first.environment = record.environment
        # As a fork, a script writes its own files into its folder, and not over the user's.
        parent = {"path": str(self._original.path), "step": 0, "weights_sha256": None}
        hardware = {key: record.hardware.get(key, 1) for key in ("workers", "replicas")}
        return replace(first, versions={}, hardware=hardware, directory=record.directory, parent=parent)

    def _apply(self, changes: list[JsonObject], step: int) -> None:
        """Leave the record as the original's resume did. Restoring the checkpoint then applies the changes."""
        record = self._folder.read_record()
        for change in changes:
            _put(record.config, change["key"], change["new"])
        config = with_references(_without_left_out(record.config), record.environment)
        made = [*record.changes, *changes]
        self._folder.write_record(replace(record, config=config, changes=made, following={}, status="running"))

    def _train(self, start: int, stop: int) -> bool:
        """Return whether the copy has come to `stop` with the same losses."""
        launches = [
            self._record.hardware,
            *(each["hardware"] for each in self._record.resumes if each["step"] <= start),
        ]
        workers, replicas = (launches[-1].get(key, 1) for key in ("workers", "replicas"))
        spread = ["--processes", str(workers)] if workers > 1 else ["--distributed"] * (replicas > 1)
        given, self._overrides = self._overrides, []
        words = ["resume", self._folder.path, *given, *spread, "--pause-at-step", stop, *self._flags]
        return _call(self._original, words, self._has_parted) != _DIVERGED and not self._has_parted()

    def _has_parted(self) -> bool:
        """Only the loss tells of the weights: a hook may log the time, and the validation data may have changed."""
        return self._is_watched and find_parting(self._original, self._folder, only="loss")[0] is not None


def _call(original: RunFolder, words: Sequence[object], has_parted: Callable[[], bool] = lambda: False) -> int:
    """Return the exit code of a command of runner's. A failure is an error, unless the answer is known by then."""
    code = _run([sys.executable, "-P", "-m", "runner", *map(str, words)], has_parted)
    if code not in (0, _DIVERGED, _PAUSED) and not has_parted():
        raise UsageError(f"{original.shown} couldn't be trained again, so nothing is known of whether it repeats.")
    return code


def _run(command: list[str], should_stop: Callable[[], bool]) -> int:
    """Return the exit code of a command, which is paused if it `should_stop`, or if this process ends."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None and not should_stop():
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_SECONDS)
        finally:
            process.terminate()
    return process.returncode


def _create(original: RunFolder, folder: RunFolder, record: RunRecord) -> None:
    with folder.claim([original.path]):
        with folder.guard.writing(folder.shown):
            for path in (*original.parents(), original.path):  # a fold or a trial leaves some copies to those
                if (source := RunFolder(path).source).is_dir():
                    shutil.copytree(source, folder.source, dirs_exist_ok=True, copy_function=shutil.copyfile)
                    folder.source.chmod(0o700 | folder.source.stat().st_mode)
            for own in filter(lambda each: each.is_dir(), (original.folds_folder, original.stages_folder)):
                (folder.path / own.name).mkdir()
        folder.copy_in(original.config_file)
        folder.write_record(record)


def _put(config: JsonObject, key: str, value: object) -> None:
    """Set a dotted key. A change has None for a key that is missing, and a stamp after a variable's reference."""
    name, _, rest = key.partition(".")
    if rest:
        inner = config[name] = config[name] if isinstance(config.get(name), dict) else {}
        _put(inner, rest, value)
        if not inner and name not in ("hooks", "flags"):
            del config[name]
    elif value is None or value == {}:
        config.pop(name, None)
    else:
        config[name] = re.sub(r"(?<=\})(.*?)( #[0-9a-f]{6})+$", r"\1", value) if isinstance(value, str) else value


def _without_left_out(config: JsonObject) -> JsonObject:
    hooks = {label: each for label, each in config["hooks"].items() if each.get("name", label) not in _LEFT_OUT}
    return config | {"hooks": hooks}


def _unrecorded(original: RunFolder, states: dict[str, JsonObject]) -> list[str]:
    """Return what the run has depended on, and its folder no longer holds."""
    changes = [change for run in trained_runs(original).values() for change in run.read_record().changes]
    causes = [f"the code was reloaded at step {each['step']}" for each in changes if each["key"] == "plugins"]
    labels = {label for state in states.values() for label in state.get("hooks") or ()}
    given = (label for label in sorted(labels) if label.startswith(FROM_PYTHON) and not was_pruned(label))
    return [*dict.fromkeys(causes), *(f"a hook from Python, {label.removeprefix(FROM_PYTHON)}" for label in given)]


def _step(state: JsonObject) -> int:
    return int(state["stats"]["global_step"])
