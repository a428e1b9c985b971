"""Training, and using a run, from Python."""

from __future__ import annotations

import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runner import runs
from runner.aliases import JsonObject
from runner.config import yaml_io
from runner.config.compose import ConfigSource, compose
from runner.config.paths import expand_home
from runner.config.references.templates import with_templates
from runner.config.values import to_plain
from runner.display.console import progress_console, results_console
from runner.display.live.notebook import in_notebook
from runner.display.live.panel import make_reporter
from runner.display.live.reporter import PlainReporter
from runner.display.terminal.summary import print_summary
from runner.distributed.cluster import Cluster
from runner.hooks.base import Hook
from runner.inference.blend import load_predictor
from runner.pausing import Pause
from runner.plugins.trust import remember
from runner.results.summary import Summary, summarize
from runner.rundir.code import code_in
from runner.rundir.folder import RunFolder
from runner.rundir.urls import is_url
from runner.runs.command import Command
from runner.training.launch import Jobs, Launch
from runner.training.resume.origin import Request

if TYPE_CHECKING:
    import keras

    from runner.inference.loaded import LoadedRun
    from runner.mirror.fetch import RemoteRun

Location = str | os.PathLike[str]
Overrides = Sequence[str] | Mapping[str, object]


class Run:
    """A run's folder. Each property reads it anew, so a `Run` can follow one that is still training.

    Of a URL, it fetches what each call needs into a temporary folder.
    """

    def __init__(self, run_dir: Location) -> None:
        self._remote = _remote(run_dir)
        self._folder = RunFolder(self._remote.fetch_results() if self._remote else expand_home(run_dir))
        self._folder.read_record()
        self._loaded: dict[str | int, LoadedRun] = {}

    @property
    def path(self) -> Path:
        """The folder, as an absolute path."""
        return self._folder.path

    @property
    def stats(self) -> Summary:
        """What `runner stats --json` prints."""
        if self._remote:
            self._remote.fetch_results()
        return summarize(self._folder)

    @property
    def status(self) -> str:
        """One of running, paused, crashed, failed, diverged, stopped and completed."""
        return str(self.stats["status"])

    @property
    def history(self) -> list[JsonObject]:
        """A row per validation."""
        history: list[JsonObject] = self.stats["history"]
        return history

    @property
    def best(self) -> JsonObject | None:
        """The `value`, `epoch` and `step` of the best `monitor`."""
        best: JsonObject | None = self.stats["best"]
        return best

    def load_model(self, checkpoint: str | int = "best") -> keras.Model:
        """Return the model with the weights of `best`, `best-train`, `last` or a step. This runs the run's plugins."""
        return load_predictor(self._with_weights(checkpoint), checkpoint).portable("keras").load_model()

    def predict(
        self,
        rows: object,
        interval: float | None = None,
        *,
        quantiles: Sequence[float] | float = (),
        explain: bool = False,
        checkpoint: str | int = "best",
        overrides: Overrides = (),
        max_tokens: int | None = None,
        temperature: float | None = None,
        seed: int | None = None,
    ) -> Any:
        """Return the columns of `runner predict`. The model stays loaded for further calls.

        Args:
            rows: A pandas or Polars frame, a list of dicts, an array, or a path.
            interval: Add `lower` and `upper`, which hold this share of the values.
            quantiles: Add a column such as `quantile_0.1` for each, below which that share of the values lies.
            explain: Add `base`, and each column's contribution.
            checkpoint: `best`, `best-train`, `last` or a step.
            overrides: How a table is written, such as `{"data.day_first": True}`.
            max_tokens: A language model's longest reply. It also takes a list of prompts as `rows`.
            temperature: Draw its tokens at random, and not the likeliest.
            seed: For those draws.

        Returns:
            A pandas frame for one of pandas, with its index, and else a Polars frame. Predictions that don't fit a
            row, such as pictures, come as a dict of arrays.
        """
        levels = [quantiles] if isinstance(quantiles, int | float) else list(quantiles)
        return self._load(checkpoint).predict(
            rows,
            interval,
            levels,
            _as_texts(overrides),
            explain,
            max_tokens=max_tokens,
            temperature=temperature,
            seed=seed,
        )

    def evaluate(
        self,
        rows: object = None,
        *,
        split: str | None = None,
        checkpoint: str | int = "best",
        overrides: Overrides = (),
        baselines: bool = False,
        importance: bool = False,
        intervals: bool = False,
        by: str | None = None,
    ) -> JsonObject:
        """Return what `runner evaluate --json` prints. The keywords are that command's options.

        Args:
            rows: As for `predict`, with the targets; arrays as `(x, y)`. By default, one of the run's own splits.
        """
        from runner.inference.evaluate import Extras

        extras = Extras(intervals, baselines, importance, by=by)
        return self._load(checkpoint).evaluate(rows, split, _as_texts(overrides), extras)

    def _load(self, checkpoint: str | int) -> LoadedRun:
        from runner.inference.loaded import LoadedRun

        if checkpoint not in self._loaded or not self._loaded[checkpoint].is_current():
            self._loaded[checkpoint] = LoadedRun(self._with_weights(checkpoint), checkpoint)
        return self._loaded[checkpoint]

    def _with_weights(self, checkpoint: str | int) -> RunFolder:
        if self._remote:
            self._remote.fetch_model(checkpoint)
        return self._folder

    def _trust(self) -> None:
        remember(code_in(self._with_weights("best").path))

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_loaded": {}}

    def __repr__(self) -> str:
        return f"<Run {self._folder.shown}: {self.status}>"

    def _repr_html_(self) -> str:
        from runner.display.html.notebook import run_card

        return run_card(self.stats)


def train(
    config: ConfigSource,
    run_dir: Location | None = None,
    overrides: Overrides = (),
    hooks: Sequence[Hook] = (),
    *,
    data: object = None,
    pause_at_step: int | None = None,
    distributed: bool = False,
    jobs: int | None = None,
    quiet: bool = False,
) -> Run:
    """Train from a config's path, or from a mapping of the same shape.

    Args:
        config: A YAML file, or a mapping.
        run_dir: A new or empty folder. By default, a new one under runs/.
        overrides: "KEY=VALUE" texts, or a mapping from dotted keys to values.
        hooks: Hooks that are called after the config's.
        data: A pandas or Polars frame in place of `data.path`. The run keeps a copy.
        pause_at_step: Pause after this many batches.
        distributed: Use all of this machine's GPUs. Several workers need the command.
        jobs: Train this many folds at a time, in further processes. The script needs `if __name__ == "__main__":`.
        quiet: Show only warnings.
    """
    folder = expand_home(run_dir) if run_dir is not None else None
    document = compose(config, _as_texts(overrides))

    def act(launch: Launch) -> RunFolder:
        with Command.of(launch).starting(document, folder) as chosen:
            return runs.train(document, chosen, replace(launch, jobs=Jobs(jobs)))

    with ExitStack() as stack:
        if data is not None:
            from runner.data.given_frame import frame_as_data

            stack.enter_context(frame_as_data(data, document))
        return _launch(act, hooks, pause_at_step, distributed, quiet)


def resume(
    run_dir: Location,
    overrides: Overrides = (),
    hooks: Sequence[Hook] = (),
    *,
    into: Location | None = None,
    checkpoint: str | int | None = None,
    reload_plugins: bool = False,
    trust: bool = False,
    pause_at_step: int | None = None,
    distributed: bool = False,
    jobs: int | None = None,
    quiet: bool = False,
) -> Run:
    """Continue a run exactly where it left off.

    Args:
        run_dir: The run's folder, or the URL of its mirror.
        overrides: Changes, as for `train`: to the limits, the rate, the hooks or the data's path.
        hooks: Hooks from Python. Those of the same classes as before get their states back.
        into: Fork into this new folder, and leave the run untouched.
        checkpoint: Where to fork: `last` (the default), `best`, `best-train` or a step.
        reload_plugins: Take edits to the plugins, in place of the run's copies.
        trust: As for `load_run`.
        pause_at_step: Pause at this step, counted from the start of the run.
        distributed: Use all of this machine's GPUs.
        jobs: As for `train`.
        quiet: Show only warnings.
    """
    asked = Request(_as_texts(overrides), reload_plugins, None if into is None else expand_home(into), checkpoint)

    def admit(folder: Path) -> None:
        remember(code_in(folder) if trust else {})

    def act(launch: Launch) -> RunFolder:
        with Command.of(launch).resuming(os.fspath(run_dir), None, asked, admit) as (folder, request):
            return runs.resume(RunFolder(folder), request, replace(launch, jobs=Jobs(jobs)))

    return _launch(act, hooks, pause_at_step, distributed, quiet)


def load_run(run_dir: Location, *, trust: bool = False) -> Run:
    """Open a run's folder. Runs none of its code, and doesn't load TensorFlow.

    Args:
        run_dir: The run's folder, or its URL.
        trust: Let its code run from now on, when its model is used or it is resumed, though it is someone else's.
    """
    run = Run(run_dir)
    if trust:
        run._trust()  # noqa: SLF001
    return run


def _remote(location: Location) -> RemoteRun | None:
    if not is_url(location):
        return None
    from runner.mirror.fetch import RemoteRun

    return RemoteRun(str(location), warnings.warn)


def _launch(
    action: Callable[[Launch], RunFolder],
    hooks: Sequence[Hook],
    pause_at_step: int | None,
    distributed: bool = False,
    quiet: bool = False,
) -> Run:
    """Call `action` with a display, and show how it has ended."""
    with python_launch(hooks, pause_at_step, distributed, quiet) as launch:
        folder = action(launch)
    show_end(folder, launch, quiet)
    return Run(folder.shown)


@contextmanager
def python_launch(
    hooks: Sequence[Hook], pause_at_step: int | None, distributed: bool = False, quiet: bool = False, live: bool = True
) -> Iterator[Launch]:
    """Yield a launch with its display."""
    # A notebook would show standard error as if something had gone wrong.
    console = results_console() if in_notebook() else progress_console()
    with closing(make_reporter(console, quiet) if live else PlainReporter(console)) as reporter:
        yield Launch(reporter, sys.argv[:1], Pause(pause_at_step), hooks, cluster=Cluster(distributed))


def show_end(folder: RunFolder, launch: Launch, quiet: bool) -> None:
    """Print the summary, and pass on the signal that paused the run, if one did."""
    if not quiet:
        print_summary(launch.reporter.console, summarize(folder), folder.shown)
    if launch.pause.received:  # it was meant for the whole program, and the run is now safe
        signal.raise_signal(launch.pause.received)


def _as_texts(overrides: Overrides) -> Sequence[str]:
    if isinstance(overrides, Mapping):
        return [f"{key}={yaml_io.dump(with_templates(to_plain(value)))}" for key, value in overrides.items()]
    return [overrides] if isinstance(overrides, str) else overrides
