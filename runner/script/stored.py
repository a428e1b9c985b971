"""The stages of a script that `runner train` runs, which the run's own folder holds together."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from types import FrameType
from typing import Self

from runner.config.script import ScriptConfig
from runner.errors import UsageError
from runner.rundir.folder import RunFolder
from runner.rundir.run_record import FROM_PYTHON
from runner.script import execution
from runner.script.flags import Flags
from runner.script.overlay import overlay
from runner.script.sequence import Halt, Sequence, Slot
from runner.training.launch import Launch
from runner.training.running import Training
from runner.training.setup import Experiment

_MOST_LEVELS_UP = 3

running: "list[StoredScript]" = []  # to which `runner.fit`, `track` and `log` then go


@dataclass(kw_only=True)
class StoredScript(Sequence):
    """One start of the script."""

    config: ScriptConfig
    launch: Launch
    flags: Flags
    is_stored = True
    last: Training | None = None  # the stage that was opened last
    is_paused: bool = False
    has_trained: bool = False

    @classmethod
    def of(cls, config: ScriptConfig, folder: RunFolder | None, launch: Launch) -> Self:
        """Return the start in `folder`."""
        return cls(config.name, folder, config.for_stages(), config=config, launch=launch, flags=Flags(config))

    def run(self, directory: Path, own_files: Path | None) -> None:
        """Run the script until it ends or pauses. With `own_files`, what it writes goes there."""
        original = self.config.script.original
        running.append(self)
        try:
            with self._apart(directory, original, own_files) as where, self._pausing():
                execution.execute(self.config, self.flags, where, self._routing, self.launch.reporter.warn)
        except Halt:
            return
        finally:
            running.pop()
            self.write_results()
        self.flags.require_all_taken()
        if not self.last and not self.is_paused:
            fix = "runner takes over `model.fit`. For a loop of your own, use `runner.track`"
            raise UsageError(f"{original.name} ended without training anything. {fix}.")

    def folder_of(self, number: int) -> RunFolder | None:
        return self.folder and self.folder.stage(number)

    @contextmanager
    def next_slot(self, launch: Launch) -> Iterator[Slot]:
        self.flags.require_all_taken()
        self.results["flags"] = self.flags.values
        folder, pause = self.folder_of(self.ended + 1), launch.pause
        is_due = pause.at_step == self.steps and not (folder and folder.holds_run())
        if self.is_paused or is_due or (self.has_trained and pause.is_urgent()):
            self._pause()
        try:
            with super().next_slot(launch) as slot:
                yield slot
        finally:
            launch.reporter.close()  # what the script prints next comes below the panel
        if self.last and self.last.record.status == "paused":
            self._pause()
        if launch.supervised and self.last and (self.last.record.stopped_by or "").startswith(FROM_PYTHON):
            raise Halt  # its sweep has pruned it

    def seed(self, set_by_script: int | None) -> int:
        given = self.config.seed
        if given and set_by_script not in (given, None):
            cause = f"The script sets its own seed, {set_by_script}, so seed={given} decides only the examples' order"
            self.launch.reporter.warn(
                f"{cause}. If it has a flag for that, write it in full, as in flags.seed={given}."
            )
        return given or set_by_script or 0

    def prepared(self, experiment: Experiment) -> Experiment:
        return replace(experiment, config=replace(experiment.config, flags=self.flags.values))

    def opened(self, slot: Slot, training: Training, trains: bool) -> None:
        self.last, self.has_trained = training, self.has_trained or trains
        self.write_results()

    def _pause(self) -> None:
        self.is_paused = True
        raise Halt

    @contextmanager
    def _routing(self) -> Iterator[None]:
        from runner.script.fitting import fit_stage
        from runner.script.inputs import FitCall
        from runner.script.routing import noting_tests, routing_fit

        def take(call: FitCall) -> None:
            with self.next_slot(self.launch) as slot:
                fit_stage(call, slot)

        with routing_fit(self.busy.locked, take), noting_tests(self):
            yield

    @contextmanager
    def _pausing(self) -> Iterator[None]:
        """Between stages there is nothing to save, so a signal ends the script at once."""

        def receive(number: int, frame: FrameType | None) -> None:
            self.launch.pause.relay(number)
            self._pause()

        is_ours = threading.current_thread() is threading.main_thread() and not self.launch.supervised
        with self.launch.pause.catching_signals(receive) if is_ours else nullcontext():
            yield

    @contextmanager
    def _apart(self, directory: Path, script: Path, own_files: Path | None) -> Iterator[tuple[Path, Path]]:
        """Yield the working directory and the script's path. An overlay reaches as far up as the script's `..` does."""
        if own_files is None:
            yield directory, script
            return
        text = f"{execution.source_of(self.config)} {self.config.flags} {self.config.args}"
        levels = max(n for n in range(_MOST_LEVELS_UP + 1) if "/".join([".."] * n) + "/" * bool(n) in text)
        real = (directory, *directory.parents)[min(levels, len(directory.parents))]
        with overlay(own_files, real, directory):
            inner = own_files / directory.relative_to(real)
            if not (script.is_relative_to(real) and script.is_file()):
                yield inner, script
                return
            copy = own_files / script.relative_to(real)  # not a link, which `resolve` would follow out of the overlay
            copy.write_bytes(self.config.script.source)
            try:
                yield inner, copy
            finally:
                copy.unlink(missing_ok=True)
