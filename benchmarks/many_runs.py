"""How the cost of `compare` grows with the runs, and that of a sweep's bookkeeping with its trials."""

import io
import json
import shutil
import statistics
import tempfile
import time
from concurrent.futures import Future
from pathlib import Path

from measuring import RUNNER, print_table, run

from runner.config.compose import compose
from runner.config.stored import document_to_json
from runner.config.sweep import read_sweep
from runner.display.console import make_console
from runner.display.live.sweep import SweepReporter
from runner.jobs.inline import InlineExecutor
from runner.pausing import Pause
from runner.rundir.sweep_folder import SweepFolder, SweepRecord
from runner.sweep.coordinator import Coordinator
from runner.sweep.study import Study
from runner.sweep.tasks import RunResult

ROOT = Path(__file__).absolute().parents[1]
SIZES, REPEATS, TRIALS = (200, 2000), 3, 1010
COMMANDS = (["compare", "--json"], ["compare"], ["compare", "--where", "val_loss<1", "--top", "10"], ["clean"])
RANGES = {"optimizer.learning_rate": {"min": 1e-5, "max": 1.0, "log": True}, "model.dropout": {"min": 0.0, "max": 0.5}}
GRID = {"seed": list(range(10)), "training.batch_size": list(range(1, 1 + TRIALS // 10))}


def commands(folder: Path) -> None:
    """Time each command on copies of one run that differ in their rate, so that each is a rank of its own."""
    run([RUNNER, "train", ROOT / "configs/digits.yaml", "--run-dir", "one", "model.units=[8]"], folder)
    record = json.loads((folder / "one/run.json").read_text())
    for size in SIZES:
        for number in range(size):
            copy = shutil.copytree(folder / "one", folder / str(size) / str(number))
            record["config"]["optimizer"]["learning_rate"] = 1e-6 * (number + 1)
            (copy / "run.json").write_text(json.dumps(record))
    rows = [["command", *(f"{size:,} runs" for size in SIZES), "ratio"]]
    for name, *options in COMMANDS:
        rounds = [[run([RUNNER, name, str(size), *options], folder).seconds for size in SIZES] for _ in range(REPEATS)]
        few, many = map(statistics.median, zip(*rounds, strict=True))
        rows.append([f"`{' '.join([name, *options])}`", f"{few:.2f} s", f"{many:.2f} s", f"{many / few:.1f}"])
    print_table(rows)


class Instant(InlineExecutor):
    """Ends each trial at once, so that all the time between two is the coordinator's."""

    def __init__(self, reporter: SweepReporter) -> None:
        super().__init__(reporter, Pause())
        self.times: list[float] = []

    def submit(self, task, should_prune=None) -> Future:
        self.times.append(time.perf_counter())
        future = Future()
        future.set_result(RunResult("completed", value=len(self.times) * 7919 % 1000 / 1000))
        return future


def bookkeeping(folder: Path, method: str) -> list[str]:
    space = {"parameters": GRID} if method == "grid" else {"parameters": RANGES, "trials": TRIALS}
    sweep = read_sweep(compose({"data": "digits", "model": "mlp", "sweep": {"method": method} | space}))
    about = (method, sweep.total, None, "val_loss", "min", False, 1, 1, True)
    record, files = (
        SweepRecord(method, *about, {"command": []}, {"preprocessing": {}}, document_to_json(sweep.document)),
        SweepFolder(folder),
    )
    folder.mkdir()
    files.write_record(record)
    study, reporter = Study(files, record, sweep), SweepReporter(make_console(io.StringIO()), quiet=False)
    executor = Instant(reporter)
    with study.joined():
        reporter.open(files, 1)
        Coordinator(study, sweep, executor, reporter, Pause(), []).run()
    early, late = (
        1000 * statistics.median(executor.times[each + 1] - executor.times[each] for each in range(number, number + 9))
        for number in (10, 1000)
    )
    return [method, f"{early:.1f} ms", f"{late:.1f} ms", f"{late / early:.1f}"]


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        sweeps = [bookkeeping(Path(name, method), method) for method in ("grid", "random", "tpe")]
        print_table([["sweep", "trial 10", "trial 1,000", "ratio"], *sweeps])
        commands(Path(name))


if __name__ == "__main__":
    main()
