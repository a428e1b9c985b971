"""A new kind of data in a plugin, with no change to the package."""

import csv
import io
import json
from dataclasses import dataclass, make_dataclass

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import special

import runner
from tests.helpers import assert_resumes_exactly, cli, train, train_on, write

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

    for name in ("served", "model.keras"):
        result = cli("export", run.path, name)
        assert (result.exit_code, "Nothing shows that Degrees.export agrees" in result.stderr) == (0, True)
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


@dataclass(frozen=True)
class Doubling(runner.Preprocessor):
    name = "doubling"

    def transform(self, x):
        return 2 * np.array(x, "float32")[:, None]

    def read(self, request):
        return runner.NewData([1.0], np.array(["0.5"]))

    def export_examples(self):
        return [0.0, 3.0], {"value": [[0.0], [3.0]]}


def numbers(preprocessor):
    return runner.Data(train=(list(range(20)), np.linspace(0, 1, 20)), preprocessor=preprocessor)


def test_a_mistake_in_export_or_read_names_the_method(monkeypatch, tmp_path):
    run, value = train_on(numbers(Doubling())), keras.Input((1,), name="value")
    mistakes = {
        "Doubling.export disagrees with transform": ({"value": value}, value * 3),
        "it gives 9.0 at [1, 0], and transform 6.0.": ({"value": value}, value * 3),
        "Doubling.export computes the shape (None,), but transform gave the model (None, 1).": (value, value[:, 0]),
        "Doubling.export computes a dict with a, but transform gave the model one tensor.": (value, {"a": value}),
        "Doubling.export must return two things": value * 2,
        "Doubling.export_examples must give the inputs of export as one array.": (value, value * 2),
    }
    for message, exported in mistakes.items():
        monkeypatch.setattr(Doubling, "export", lambda self, spec, exported=exported: exported)
        for name in ("out", "out.keras"):
            result = cli("export", run.path, name)
            assert (result.exit_code, message in " ".join(result.stderr.split())) == (2, True), result.stderr
    assert not list(tmp_path.glob("*out*"))
    assert (
        "The y that Doubling.read gave for new.txt holds text" in cli("evaluate", run.path, write("new.txt", "")).stderr
    )


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@pytest.mark.parametrize(
    ("declared", "value", "message"),
    [
        (np.ndarray, np.zeros(2), "Fitted.mean is stored in the run as JSON, which can't hold this ndarray"),
        (float, np.float32(1), "Fitted.mean is stored in the run as JSON, which can't hold this float32"),
        (int, 0.5, "Fitted.mean doesn't have its declared type"),
        (np.ndarray | None, None, "The fields of Fitted can't be stored in the run as JSON: .*numpy.ndarray"),
    ],
)
def test_a_field_that_cannot_be_stored_is_named_before_training(declared, value, message):
    fitted = make_dataclass("Fitted", [("mean", declared)], bases=(Doubling,), frozen=True)
    with pytest.raises(runner.RunnerError, match=message):
        train_on(numbers(fitted(value)))
