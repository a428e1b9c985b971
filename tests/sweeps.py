"""What the tests of sweeps share."""

import json
from pathlib import Path

import pytest
import yaml

import runner
from tests.helpers import cli, write

TINY = {"data": "digits", "model": {"name": "mlp", "units": []}, "training": {"epochs": 2, "batch_size": 419}}
RATE = "optimizer.learning_rate"


def config(sweep, **sections):
    return write("search.yaml", yaml.safe_dump(TINY | sections | {"sweep": sweep}, sort_keys=False))


def stats(folder="sweep"):
    return json.loads(cli("stats", folder, "--json").stdout, parse_constant=pytest.fail)


def run_sweep(file, *arguments, folder="sweep", code=0):
    result = cli("sweep", file, "--run-dir", folder, *arguments)
    assert result.exit_code == code, result.output
    return result, stats(folder)


def runs_of(trial, folder="sweep"):
    return [runner.load_run(Path(folder, path)) for path in trial["paths"]]
