"""What `train`, `resume` and `sweep` share: their options, and how their end is shown."""

import io
import itertools
import json
import os
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from runner import secrets
from runner.cli.common import Debug, Trust
from runner.cli.wrapper import INTERRUPTED
from runner.config.references.templates import escaped
from runner.errors import MirrorBehindError, RunnerError, UsageError
from runner.pausing import Pause

if TYPE_CHECKING:
    from runner.distributed.cluster import Cluster
    from runner.rundir.folder import RunFolder
    from runner.training.launch import Jobs, Launch

is_own_process = False  # whether the program is the `runner` command, and so may be started again
PAUSED = 75  # EX_TEMPFAIL: try again later
DIVERGED = 3
_WAIT = "5m"
_JOBS_HELP = "Run N trials or folds at a time. Default: 1 trial, or a fold per core."
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}

Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="KEY=VALUE", help="Settings to change, such as training.epochs=50.")
]

RunDir = Annotated[Path | None, typer.Option(metavar="DIR", help="A new or empty folder. Default: runs/<name>-<time>.")]

Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Show only warnings and the summary.")]


@dataclass(frozen=True)
class Options:
    """The flags of all three."""

    mirror: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Keep a copy of the folder there, such as s3://bucket/runs/a; or none."),
    ] = None
    pause_after: Annotated[
        str | None, typer.Option(metavar="TIME", help="Pause after this much wall time, such as 3h50m.")
    ] = None
    jobs: Annotated[int | None, typer.Option("--jobs", "-j", min=1, metavar="N", help=_JOBS_HELP)] = None
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run trials or folds on this Ray cluster: HOST:PORT, or auto.")
    ] = None
    gpus_per_job: Annotated[
        float | None,
        typer.Option(min=0, max=64, metavar="X", help="Each trial's or fold's GPUs, such as 0.5. Default: 1."),
    ] = None
    quiet: Quiet = False
    trust: Trust = False
    debug: Debug = False

    def pause(self, at_step: int | None = None) -> Pause:
        """Return the requests to pause, with the time counted from now."""
        deadline = None if self.pause_after is None else time.monotonic() + parse_duration(self.pause_after)
        return Pause(at_step, deadline, quit_at_once)

    def placement(self) -> "Jobs":
        """Return where folds or trials are to run."""
        from runner.training.launch import Jobs

        return Jobs(self.jobs, self.ray, self.gpus_per_job)


@dataclass(frozen=True)
class RunOptions(Options):
    """With the flags that a sweep doesn't take."""

    pause_at_step: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Pause at step N, counted from the start of the run.")
    ] = None
    processes: Annotated[
        int | None, typer.Option(min=1, max=256, metavar="N", help="Train with N workers on this machine.")
    ] = None
    distributed: Annotated[
        bool,
        typer.Option(
            "--distributed", help="Join the workers of TF_CONFIG or SLURM, or use all of this machine's GPUs."
        ),
    ] = False
    wait: Annotated[
        str | None, typer.Option(metavar="TIME", help=f"How long workers wait for each other. Default: {_WAIT}.")
    ] = None


class TakingScriptArguments(TyperCommand):
    """A command in which all that follows `--` is a script's own command line: the setting `args`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ours = list(itertools.takewhile(lambda each: each != "--", args))
        rest = args[len(ours) + 1 :]
        if ours and (any(each.endswith(".py") for each in ours) or not all(re.match(r"\w.*=", each) for each in rest)):
            args = [*ours, *[f"args={json.dumps([escaped(each) for each in rest], ensure_ascii=False)}"] * bool(rest)]
        return super().parse_args(ctx, args)


def fix_hash_seed(given: Path, is_unknown: bool = False) -> None:
    """Start this process again if a script is to run, so that its sets of texts have the same order at each start."""
    if not is_own_process or os.environ.get("PYTHONHASHSEED", "random") != "random":
        return
    with suppress(OSError):
        file = next(filter(Path.is_file, (given / "run.json", given / "sweep.json", given)), None)
        names_script = file and re.search(rb'script"?: "?[^\n]+\.py', file.read_bytes()[:1_000_000])
        if is_unknown or names_script or (file and file.suffix == ".py"):
            os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})


def parse_duration(text: str, option: str = "--pause-after") -> float:
    """Return the seconds in 90, 90s, 3h50m or 3:50:00."""
    compact = text.replace(" ", "").lower()
    if clock := re.fullmatch(r"(\d+):([0-5]\d):([0-5]\d)", compact):
        compact = "{}h{}m{}s".format(*clock.groups())
    compact = f"{compact}s" if re.fullmatch(r"[\d.]+", compact) else compact.replace("min", "m")
    part = r"(\d+(?:\.\d+)?)([dhms])"
    seconds = sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(part, compact))
    if not re.fullmatch(f"(?:{part})+", compact) or not seconds:
        raise UsageError(f"{option} {text}: write a time such as 90s, 45m, 3h50m or 3:50:00.")
    return seconds


def launch_and_exit(act: Callable[["Launch"], "RunFolder | None"], options: RunOptions) -> None:
    """Start or join the cluster, do this process's part in it, and exit with the run's code.

    `act` returns the run's folder on the chief.
    """
    started, pause, code = time.monotonic(), options.pause(options.pause_at_step), 0
    if options.wait and not (options.distributed or options.processes):
        raise UsageError("--wait is for --distributed or --processes.")
    wait_seconds = parse_duration(options.wait or _WAIT, "--wait")

    from runner.distributed.cluster import ChiefFinished
    from runner.distributed.launcher import ClusterOptions, start_cluster
    from runner.rundir.folder import RunFolder

    with start_cluster(ClusterOptions(options.processes, options.distributed, wait_seconds), pause, _abort) as cluster:
        folder, behind = None, None
        try:
            with suppress(ChiefFinished), _launch(options, pause, cluster, started) as launch:
                folder = act(launch)
        except MirrorBehindError as error:
            folder, behind = RunFolder(error.folder), error
        if folder:
            code = with_mirror(_show_summary(folder, pause), behind)
        code = cluster.end(code)
    raise typer.Exit(code)


@contextmanager
def _launch(options: RunOptions, pause: Pause, cluster: "Cluster", started: float) -> Iterator["Launch"]:
    """Yield a launch with its display, which only the chief shows."""
    from runner.display.console import make_console, progress_console
    from runner.display.live.panel import make_reporter
    from runner.training.launch import Launch

    console = progress_console() if cluster.is_chief else make_console(io.StringIO())
    cpu_started = 0.0 if is_own_process else time.process_time()
    with closing(make_reporter(console, options.quiet)) as reporter, warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: reporter.warn(str(message))  # without a library's source line
        launch = Launch(
            reporter, ["runner", *sys.argv[1:]], pause, started=started, cpu_started=cpu_started, cluster=cluster
        )
        yield replace(launch, jobs=options.placement(), may_spawn=True, debug=options.debug)


def _show_summary(folder: "RunFolder", pause: Pause) -> int:
    """Print how the run ended, and return the exit code for that."""
    from runner.display.console import results_console
    from runner.display.terminal.summary import print_summary
    from runner.results.summary import summarize

    summary = summarize(folder)
    print_summary(results_console(), summary, folder.shown)
    if summary["status"] == "paused":
        return paused_code(pause)
    return DIVERGED if summary["status"] == "diverged" else 0


def paused_code(pause: Pause) -> int:
    """Return the exit code of a run or a sweep that has paused."""
    return 128 + pause.received if pause.received else PAUSED


def with_mirror(code: int, behind: MirrorBehindError | None) -> int:
    """Say so if the mirror is behind, and return the exit code. A scheduler must not take such a run for safe."""
    from runner.display.console import progress_console, say

    if behind:
        say(progress_console(), str(behind), "error: ", "red")
    return behind.exit_code if behind else code


def _abort(error: RunnerError) -> None:
    from runner.display.console import safe

    quit_at_once(error.exit_code, f"error: {safe(secrets.hide(str(error)))}\n")


def quit_at_once(code: int = INTERRUPTED, message: str = "") -> None:
    """End the process. Every write is atomic, so there is nothing to clean up but the hidden cursor."""
    try:
        os.write(2, b"\x1b[?25h\n" * os.isatty(2) + message.encode(errors="replace"))
    finally:
        os._exit(code)
