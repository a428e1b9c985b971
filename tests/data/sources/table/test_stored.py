"""A run or a sweep that exists reads its table as it did when it began."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import runner
from runner.config.compose import compose
from runner.config.sections import check_config
from runner.data.columns.encoding import TableEncoder
from runner.data.prepare import prepare_data
from runner.data.sources.table import loading
from runner.data.spec import LoadContext
from runner.rundir.migration import migrate
from runner.rundir.migration.data import RULES_OF_FORMAT_1
from runner.rundir.sweep_folder import SweepFolder
from tests.helpers import assert_same_run, cli, resume, train, write
from tests.released.results import FIXTURES
from tests.tables import numbered, save

ODD = numbered(",share,born,y", lambda i: f"{3 * i},{i % 7}%,{i % 20 + 5}/1/{i % 40 + 45},{'+-'[i % 3 > 0]}")


def test_a_resume_and_evaluate_infer_and_fit_nothing(monkeypatch):
    config = {"data": {"name": "table", "path": save("t.csv", ODD), "target": "y"}, "model": "mlp"}
    whole, paused = train(config, "training.epochs=3"), train(config, "training.epochs=3", pause_at_step=2)
    for owner, name in ((loading, "select_columns"), (loading.Labels, "infer"), (TableEncoder, "fit")):
        monkeypatch.delattr(owner, name)
    assert_same_run(resume(paused), whole)
    assert json.loads(cli("evaluate", paused.path, "--json").stdout) == whole.stats["test"]


def test_a_new_trial_of_a_format_1_sweep_gets_the_inputs_that_format_1_gave():
    for name in ("csv", "xlsx", "parquet"):
        record = migrate(json.loads((FIXTURES / "format_1" / name / "run/run.json").read_text()), name)
        data = record["requested"]["data"] | {"path": next((FIXTURES / "format_1" / name).glob("data.*"))}
        config = check_config(compose({"data": data, "model": "mlp"}))
        stored = runner.DataSpec.from_json(record["data_spec"]).preprocessing["table"]
        released = loading.TablePreprocessor.from_json(stored)
        trial = prepare_data(config, LoadContext({"rules": RULES_OF_FORMAT_1}, refit=True)).source.preprocessor
        ours, theirs = ([replace(each, seen=None) for each in table.encoder.features] for table in (trial, released))
        assert ours == theirs
        assert prepare_data(config).source.preprocessor.encoder != trial.encoder


@pytest.mark.slow
def test_a_sweep_hands_its_rules_to_its_later_trials(workers):
    save("t.csv", ODD.replace(",-", ",x"))
    write(
        "sweep.yaml",
        """
        data: {name: table, path: t.csv, target: y}
        model: {name: mlp, units: [2]}
        training: {steps: 1, compile: eager}
        sweep: {method: random, trials: 1, parameters: {optimizer.learning_rate: {min: 0.001, max: 0.01}}}
        """,
    )
    assert cli("sweep", "sweep.yaml", "--run-dir", "sweep").exit_code == 0
    folder = SweepFolder(Path("sweep"))
    record = folder.read_record()
    assert record.checked.pop("preprocessing")["table"]["rules"]["percent_as_fraction"]
    folder.write_record(replace(record, format_version=1))
    assert cli("resume", "sweep", "sweep.trials=2").exit_code == 0
    first, second = (json.loads(Path(run, "run.json").read_text()) for run in ("sweep/trials/000", "sweep/trials/001"))
    left_out = [each["data_spec"]["preprocessing"]["table"]["left_out"] for each in (first, second)]
    assert left_out == [{"column_1": "like a saved index"}, {}]
