"""How a sweep tells the user what it is doing: a live leaderboard in a terminal, or else a line per trial."""

import time

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.text import Text

from runner.display import formats
from runner.display.console import say
from runner.display.live.reporter import Reporter, fact_line
from runner.display.terminal import sweep, text_table
from runner.results.folds import mean_and_spread
from runner.results.summary import Summary
from runner.results.sweep_summary import summarize_sweep
from runner.rundir.sweep_folder import SweepFolder, Trial

_REFRESH_SECONDS = 0.5
_MOST_TIME_SHARE = 0.05  # for reading the sweep, so a long one is read less often
_LEADERS = 10


def leaderboard(summary: Summary, console: Console) -> RenderableType:
    """Return the best trials, as many as the terminal's height allows, and below them the running ones."""
    trials = sweep.ranked(summary)
    running = [trial for trial in trials if trial["status"] == "running"]
    ended = [trial for trial in trials if trial["status"] != "running"]
    lines: list[Text] = []
    for count in reversed(range(_LEADERS + 1)) if trials else ():
        lines = text_table.render(sweep.ranking_table(summary, ended[:count] + running), console)
        if len(lines) <= console.height - 5:
            break
    bar = ProgressBar(summary["total"], summary["finished"], min(console.width - 2, 78), complete_style="cyan")
    return Group(sweep.headline(summary), bar, Text(), *lines)


class SweepReporter(Reporter):
    """Shows a sweep's progress: a live leaderboard in a terminal, and otherwise a line per trial."""

    def __init__(self, console: Console, quiet: bool) -> None:
        super().__init__(console)
        self.quiet = quiet
        self._sweep: SweepFolder | None = None
        self._leaderboard: RenderableType = Group()
        self._activity = ""
        self._spinner = Spinner("dots", style="cyan")
        self._due = 0.0
        self._live: Live | None = None
        if console.is_interactive and not quiet:
            self._live = Live(console=console, get_renderable=self._render, transient=True, redirect_stdout=False)

    def note(self, message: str) -> None:
        if not self.quiet and self._is_new(message):
            say(self.console, message)

    def stage(self, name: str) -> None:
        self._activity = name
        if self._live:
            self._live.start(refresh=True)

    def open(self, folder: SweepFolder, jobs: int) -> None:
        """Introduce the sweep in `folder`, and start following it."""
        self._sweep, self.folder, self._activity = folder, folder.shown, ""
        if not self.quiet:
            summary = summarize_sweep(folder)
            trials = f"{summary['total']:,}, {jobs} at a time, on {formats.count(summary['threads'], 'thread')} each"
            facts = {"search": sweep.facts(summary)["search"], "trials": trials, "folder": str(folder.shown)}
            for label, value in facts.items():
                self.console.print(fact_line(label, value), soft_wrap=True)

    def refresh(self) -> None:
        """Read the sweep again and redraw the leaderboard, if that is due."""
        if self._live and self._sweep and (started := time.monotonic()) >= self._due:
            self._leaderboard = leaderboard(summarize_sweep(self._sweep), self.console)
            self._due = started + max(_REFRESH_SECONDS, (time.monotonic() - started) / _MOST_TIME_SHARE)

    def finished(self, trial: Trial, is_best: bool, progress: str, objective: str) -> None:
        """Report that a trial has ended. `progress` says how many have, as in 3/20."""
        if trial.status == "failed":
            self.warn(f"Trial {trial.number} failed, and the sweep goes on: {trial.reason}")
        if not self._live and not self.quiet:
            row = vars(trial) | {"spread": mean_and_spread(trial.values)[1], "rank": 1 if is_best else None}
            say(self.console, f"{progress}  {sweep.trial_line(row, {'objective': objective})}{self._if_mirror_late()}")

    def close(self) -> None:
        if self._live:
            self._live.stop()

    def _render(self) -> RenderableType:
        self._spinner.update(text=Text(self._activity, "dim"))
        return Group(self._leaderboard, *self._mirror_lines(), *[self._spinner] * bool(self._activity))
