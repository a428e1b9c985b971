"""Keras's own tests of its trainer and its callbacks, under `fit` and with `fit` routed as by `runner train`.

python benchmarks/keras_tests.py FOLDER [pytest's options]

FOLDER holds keras/src with its tests, as a clone of Keras or conda-forge's package does. The installed Keras runs.
This file is also the pytest plugin that routes the calls.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from measuring import print_table

LEFT_OUT = ("orbax_checkpoint_test.py", "remote_monitor_test.py")  # one needs Orbax, and the other a server
# The tests mix a Trainer into layers, where a script has a keras.Model. They import JAX for other backends' sake.
EDITS = {
    r"\(Trainer, layers\.Dense\)": "(layers.Dense, keras.Model)",
    r"\(Trainer, layers\.Layer\)": "(keras.Model)",
    r"(?m)^import jax\n": "",
    r"TensorFlowTrainer as Trainer": "Trainer",  # its name until 3.15
    r"from conftest import": "from keras_tests import",
}
_calls: Counter[str] = Counter()  # of the test that is running, by where they trained


def skip_if_backend(backend: str, reason: str) -> pytest.MarkDecorator:
    return pytest.mark.skipif(backend == "tensorflow", reason=reason)


@pytest.fixture(autouse=True)
def routed(tmp_path):
    """Make each call of `fit` a stage of a run."""
    _calls.clear()
    if os.environ["TRAINER"] == "fit":
        yield
        return
    from runner.api import python_launch
    from runner.rundir.folder import RunFolder
    from runner.script import fitting, routing, sequence

    run = sequence.Sequence("test", RunFolder(tmp_path / "run"))

    def take(call):
        with python_launch((), None, quiet=True, live=False) as launch, run.next_slot(launch) as slot:
            try:
                fitting.fit_stage(call, slot)
            finally:
                file = slot.folder.script_file
                _calls["keras" if not file.exists() or fitting.KERAS_LOOP in file.read_text() else "engine"] += 1

    with routing.routing_fit(run.busy.locked, take):
        yield


def pytest_configure() -> None:
    if os.environ["TRAINER"] == "runner":
        from runner import runtime

        runtime.import_tensorflow()


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if report.when == "call":
        with Path(f"{os.environ['TRAINER']}.jsonl").open("a") as file:
            print(json.dumps([report.nodeid, report.outcome, sorted(_calls), report.longreprtext]), file=file)


def copy_tests(source: Path, folder: Path) -> None:
    for file in (source / "trainers/trainer_test.py", *source.glob("callbacks/*_test.py")):
        text = file.read_text()
        for pattern, replacement in EDITS.items():
            text = re.sub(pattern, replacement, text)
        if file.name not in LEFT_OUT:
            (folder / file.name).write_text(text)


def main(keras: Path, options: list[str]) -> None:
    path = str(Path(__file__).absolute().parent)
    command = [sys.executable, "-m", "pytest", "-p", "keras_tests", "-p", "no:cacheprovider", "--tb=short", *options]
    with tempfile.TemporaryDirectory() as place:
        copy_tests(keras / "keras/src", folder := Path(place))
        variables = {name: os.environ | {"PYTHONPATH": path, "TRAINER": name} for name in ("fit", "runner")}
        for each in [
            subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            for env in variables.values()
        ]:
            each.wait()
        theirs, ours = ([*map(json.loads, (folder / f"{name}.jsonl").read_text().splitlines())] for name in variables)
    passing = {name for name, outcome, *_ in theirs if outcome == "passed"}
    compared = [each for each in ours if each[0] in passing and each[2]]
    for name, outcome, _, error in compared:
        if outcome != "passed":
            print(f"FAILED {name}\n{error}\n")
    counts = Counter(
        ("Keras's own fit" if "keras" in where else "the engine", outcome) for _, outcome, where, _ in compared
    )
    print(f"{len(passing)} tests pass under fit, and {len(compared)} of them train.")
    rows = [
        [where, *(str(counts[where, each]) for each in ("passed", "failed"))] for where in sorted(dict(counts.keys()))
    ]
    print_table([["trained on", "passed", "failed"], *rows])


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2:])
