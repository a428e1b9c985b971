"""A new kind of data in a plugin, with no change to the package."""

import csv
import io
import json

import keras
import numpy as np
import tensorflow as tf
from scipy import special

from tests.helpers import assert_resumes_exactly, cli, train, write

PLUGIN = '''
    from dataclasses import dataclass
    from pathlib import Path

    import keras
    import numpy as np

    import runner


    def read_lines(path):
        """Lines such as "12.5 warm"; the label may be absent."""
        rows = [line.split() for line in Path(path).read_text().splitlines()]
        return [float(row[0]) for row in rows], np.array([row[-1] for row in rows])


    @dataclass(frozen=True)
    class Bare(runner.Preprocessor):
        name = "bare"
        mean: float = 0.0
        rows: int = 0

        def fit(self, x):
            return type(self)(float(np.mean(x)), len(x))

        def transform(self, x):
            return (np.array(x, "float32")[:, None] - self.mean) / 10


    @dataclass(frozen=True)
    class Degrees(Bare):
        name = "degrees"

        def read(self, request):
            x, y = read_lines(request.path)
            return runner.NewData(x, y if request.with_targets else None, warnings=["Boiling!"] * (max(x) > 99))

        def export(self, spec):
            degrees = keras.Input((1,), name="degrees")
            return degrees, (degrees - self.mean) / 10


    @runner.register_data("readings")
    def readings(path: Path, bare: bool = False) -> runner.Data:
        preprocessor = Bare() if bare else Degrees()
        return runner.Data(train=read_lines(path), preprocessor=preprocessor, warnings=["The probe is old."])
'''


def config(**data):
    write("mine.py", PLUGIN)
    write("readings.txt", "".join(f"{50 + i / 5} {'warm' if i > 50 else 'cold'}\n" for i in range(100)))
    return {
        "plugins": ["mine.py"],
        "data": {"name": "readings", "path": "readings.txt", **data},
        "model": {"name": "mlp", "units": [8]},
        "optimizer": {"name": "adam", "learning_rate": 0.1},
        "training": {"epochs": 6, "batch_size": 16},
    }


def test_a_plugins_preprocessor_serves_training_predict_evaluate_and_export(capsys):
    run = assert_resumes_exactly(lambda **options: train(config(), **options))
    assert "warning: The probe is old." in capsys.readouterr().err
    stored = json.loads((run.path / "run.json").read_text())["data_spec"]["preprocessing"]["degrees"]
    assert stored["rows"] == run.stats["rows"]["train"] == 70

    result = cli("predict", run.path, write("new.txt", "51\n69\n100\n"))
    rows = list(csv.DictReader(io.StringIO(result.stdout)))
    assert ([row["prediction"] for row in rows], result.stderr) == (["cold", "warm", "warm"], "warning: Boiling!\n")
    labelled = write("labelled.txt", "51 cold\n52 cold\n69 warm\n68 cold\n")
    assert json.loads(cli("evaluate", run.path, labelled, "--json").stdout)["accuracy"] == 0.75
    assert json.loads(cli("evaluate", run.path, "--json").stdout) == run.stats["test"]

    assert cli("export", run.path, "served").exit_code == cli("export", run.path, "model.keras").exit_code == 0
    degrees, warm = np.array([[51], [69], [100]], "float32"), [float(row["probability_warm"]) for row in rows]
    served = tf.saved_model.load("served")
    np.testing.assert_allclose(served.serve(degrees)["probabilities"][:, 1], warm, atol=1e-6)
    np.testing.assert_allclose(special.expit(keras.saving.load_model("model.keras")(degrees))[:, 0], warm, atol=1e-6)


def test_what_a_preprocessor_does_not_define_is_refused_by_name(tmp_path):
    run = train(config(bare=True), "training.epochs=1")
    refusals = {
        ("predict", "readings.txt"): "'bare' can't read new data: it defines no read(request)",
        ("evaluate", "readings.txt"): "'bare' can't read new data",
        ("predict", "readings.txt", "--keep", "a"): "--keep is for tables",
        ("export", "out.keras"): "'bare' can't be exported: it defines no export(spec)",
        ("export", "out"): "'bare' can't be exported",
    }
    for (command, *arguments), message in refusals.items():
        result = cli(command, run.path, *arguments)
        assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert not list(tmp_path.glob("*out*"))
    assert cli("evaluate", run.path).exit_code == 0
