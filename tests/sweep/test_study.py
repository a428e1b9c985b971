"""Sampling, ranking and the journal, on made-up results."""

import json
import math
import subprocess
import sys
from pathlib import Path

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

from runner.config.compose import compose
from runner.config.stored import document_to_json
from runner.config.sweep import read_sweep
from runner.display.plots.sweeps import draw_sweep
from runner.rundir.sweep_folder import SweepFolder, SweepRecord, Trial
from runner.sweep.coordinator import add_outcome
from runner.sweep.study import Study
from runner.sweep.tasks import RunResult
from tests.cli.test_commands import modules_loaded_by
from tests.helpers import cli
from tests.sweeps import RATE, config, stats

RANGE = {RATE: {"min": 1e-6, "max": 1, "log": True}}


def opener(section, folder="sweep", objective="val_loss"):
    """Makes a sweep's folder. Each call of the result is another coordinator."""
    sweep, folder = read_sweep(compose(config(section))), SweepFolder(Path(folder))
    about = (sweep.settings.method, sweep.total, sweep.settings.seeds, objective, "min", False, 1, 1, True)
    record = SweepRecord("made-up", *about, {"command": []}, {}, document_to_json(sweep.document))
    folder.path.mkdir()
    folder.write_record(record)
    return lambda: Study(folder, record, sweep)


def finish(study, trial, *outcomes):
    for outcome in outcomes:
        add_outcome(trial, outcome, len(outcomes), study.record.is_to_target)
    study.finish(trial)


def distance(point):
    return abs(math.log10(point[RATE]) + 2)


def search(study, most=math.inf):
    points = []
    with study.joined():
        while len(points) < most and (trial := study.take()):
            points.append(trial.parameters)
            finish(study, trial, RunResult("completed", value=distance(trial.parameters)))
    return points


@pytest.mark.parametrize("method", ["random", "tpe"])
def test_a_resumed_search_draws_the_points_of_an_undisturbed_one(method):
    section = {"method": method, "trials": 10, "parameters": RANGE | {"model.units": [[4], [8]]}}
    whole, open_study = search(opener(section, "whole")()), opener(section)
    assert search(open_study(), 3) + search(open_study(), 4) + search(open_study()) == whole
    assert len({point[RATE] for point in whole}) == 10


def test_tpe_closes_in_where_random_does_not():
    def late_distance(method):
        points = search(opener({"method": method, "trials": 30, "parameters": RANGE}, method)())
        return sorted(map(distance, points[15:]))[7]

    assert late_distance("tpe") < late_distance("random") / 2


def test_a_search_of_a_small_space_tries_each_point_once_and_ends():
    points = search(opener({"trials": 20, "parameters": {RATE: [0.1, 0.2, 0.3], "seed": {"min": 1, "max": 2}}})())
    assert len(points) == len({str(point) for point in points}) == 6


def test_a_trial_is_taken_over_only_once_its_coordinator_is_gone():
    open_study = opener({"parameters": {RATE: [0.1, 0.2]}})
    first, second = open_study(), open_study()
    with second.joined():
        with first.joined():
            lost = first.take()
            assert (lost.number, second.take().number, second.take()) == (0, 1, None)
        assert [trial["status"] for trial in stats()["trials"]] == ["paused", "running"]
        taken = second.take()
        finish(first, lost, RunResult("failed", "too late"))
        finish(second, taken, RunResult("completed", value=1.0))
    assert stats()["trials"][0]["status"] == "completed"


def test_a_kill_in_the_middle_of_a_write_costs_neither_the_study_nor_a_wait():
    open_study = opener({"parameters": {RATE: [0.1, 0.2, 0.3]}})
    search(open_study(), 1)
    script = (
        "import filelock, os; lock = filelock.SoftFileLease('sweep/.launches/journal.lock', lease_duration=30);"
        "lock.acquire(); open('sweep/journal.log', 'ab', 0).write(b'{\"op_code\":4,\"wor'); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    Path("sweep/trials.json").write_text("")
    assert "runner resume sweep" in cli("stats", "sweep").stderr
    assert search(open_study()) == [{RATE: 0.2}, {RATE: 0.3}]
    study = optuna.load_study(study_name="sweep", storage=JournalStorage(JournalFileBackend("sweep/journal.log")))
    assert (len(study.trials), study.best_trial.number, stats()["best"]["number"]) == (3, 0, 0)


def test_time_to_target_ranks_by_how_many_seeds_got_there_then_by_their_mean():
    study = opener({"seeds": [0, 1], "parameters": {RATE: [1, 2, 3, 4, 5]}}, objective="steps_to_target")()
    missed, diverged = RunResult("completed"), RunResult("diverged")
    at = {steps: RunResult("completed", value=steps) for steps in (10, 100, 200, 300)}
    results = [(at[10], diverged), (at[200], at[300]), (at[100], at[200]), (missed, diverged), (diverged, diverged)]
    for outcomes in results:
        finish(study, study.take(), *outcomes)
    assert [(each["rank"], each["value"], each["reached"], each["status"]) for each in stats()["trials"]] == [
        (3, 10, 1, "completed"),
        (2, 250, 2, "completed"),
        (1, 150, 2, "completed"),
        (None, None, 0, "completed"),
        (None, None, 0, "diverged"),
    ]


def test_a_mean_is_not_taken_over_the_seeds_that_happened_not_to_diverge():
    trial = Trial(0, {}, "")
    add_outcome(trial, RunResult("completed", value=0.1), 3, False)
    add_outcome(trial, RunResult("diverged"), 3, False)
    assert (trial.status, trial.value) == ("diverged", None)


def test_a_newer_format_is_refused():
    opener({"parameters": {RATE: [0.1]}})
    file = Path("sweep/sweep.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 99}))
    for command in ("stats", "resume"):
        result = cli(command, "sweep")
        assert (result.exit_code, "Upgrade runner" in result.stderr) == (2, True)


def test_stats_plots_the_objective_against_each_parameter_and_loads_nothing_slow():
    names = [{"name": "_hidden"}, {"name": "$x^$ <b>"}]
    search(opener({"parameters": {RATE: [0.001, 0.02, 0.1], "model": names}})())
    by_rate, by_model = draw_sweep(stats()).axes
    drawn = {tuple(point) for line in by_rate.lines for point in line.get_xydata()}
    assert drawn == {(rate, distance({RATE: rate})) for rate in (0.001, 0.02, 0.1)}
    assert (by_rate.get_xscale(), by_model.get_xlabel()) == ("log", "model")
    assert cli("stats", "sweep", "--html", "report.html").exit_code == 0
    page = Path("report.html").read_text()
    assert "<b>" not in page
    assert [page.count(f">{name}</text>") for name in ("_hidden", "$x^$ &lt;b&gt;")] == [2, 2]  # a tick, and the legend
    code, modules = modules_loaded_by("stats", "sweep")
    assert (code, modules & {"tensorflow", "numpy", "matplotlib", "optuna"}) == (0, set())
