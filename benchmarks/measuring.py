"""Running a command, and what it cost."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

RUNNER = str(Path(sys.executable).with_name("runner"))


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float  # at the peak
    cpu_seconds: float  # of all its processes


def run(command: list[str | Path], folder: Path, environment: dict[str, str] | None = None) -> Cost:
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=folder, env=os.environ | (environment or {}), stdout=output, stderr=output
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            sys.exit(f"{' '.join(map(str, command))} failed:\n{output.read().decode()[-3000:]}")
    return Cost(seconds, usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime)


def step_microseconds(epoch_ends: list[float], epoch_steps: int) -> float:
    """Whole epochs, with their validation, log and checkpoint. The first is left out as warm-up."""
    return (epoch_ends[-1] - epoch_ends[0]) / (len(epoch_ends) - 1) / epoch_steps * 1e6


def spread(values: list[float], digits: int = 0) -> str:
    """The median, and the range."""
    low, middle, high = (f"{each:,.{digits}f}" for each in (min(values), statistics.median(values), max(values)))
    return f"{middle} ({low} to {high})"


def print_table(rows: list[list[str]]) -> None:
    """As Markdown, with the first row as its header."""
    rows = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(f"| {' | '.join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))} |")
    print(flush=True)
