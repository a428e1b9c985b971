import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import special

import runner
from tests.helpers import blobs, cli, train_on
from tests.tables import VARIANTS, as_csv, sales, save

NEW = [row | {"listed on": row["sold"].replace(hour=0)} for row in sales(40, seed=5)]


def predict(*arguments):
    result = cli("predict", *arguments)
    assert result.exit_code == 0, result.stderr
    return list(csv.DictReader(io.StringIO(result.stdout)))


def test_rows_without_a_target_in_another_order_and_with_a_new_category(home):
    rows = [{key: row[key] for key in reversed(row) if key not in ("grade", "price")} for row in NEW]
    rows[3] |= {"town": "=cmd()"}
    found = predict(home / "grade", save("new.csv", as_csv(rows)), "--keep", "id", "--keep", "Town")
    assert list(found[0]) == ["id", "town", "prediction", "probability_high", "probability_-low"]
    assert [row["id"] for row in found] == [str(row["id"]) for row in NEW]
    assert found[3]["town"] == "'=cmd()"
    expected = [row["grade"].replace("low", "'-low") for row in NEW]
    assert np.mean([row["prediction"] == label for row, label in zip(found, expected, strict=True)]) > 0.8
    assert "town: 1 of 40 rows have a category that is rare or new" in cli("predict", home / "grade", "new.csv").stderr


def test_new_rows_may_be_saved_otherwise_than_the_training_file(home):
    clean = predict(home / "price", save("clean.csv", as_csv(NEW)))
    for variant in ("semicolons and decimal commas", "xlsx", "NA"):
        assert predict(home / "price", save("other", VARIANTS[variant](NEW))) == clean, variant
    assert (
        np.median([abs(float(row["prediction"]) - new["price"]) for row, new in zip(clean, NEW, strict=True)]) < 15_000
    )


def test_an_ambiguous_date_is_decided_on_the_command_line(home):
    rows = [row | dict.fromkeys(("sold", "listed on"), row["sold"].replace(month=3, day=4)) for row in NEW[:1]]
    save("one.csv", as_csv(rows, date="{:%d/%m/%Y %H:%M}".format))
    assert "data.day_first" in cli("predict", home / "price", "one.csv").stderr
    assert predict(home / "price", "one.csv", "data.day_first=true") == predict(
        home / "price", save("iso.csv", as_csv(rows))
    )


def test_the_run_folder_is_all_it_needs_and_the_best_checkpoint_is_the_default():
    x, y = blobs(600, seed=3)
    np.savez("data.npz", x_train=x[:60], y_train=y[:60])
    runner.train(
        {"data": {"name": "arrays", "path": "data.npz"}, "model": "mlp"},
        "run",
        ["optimizer.learning_rate=0.05"],
        quiet=True,
    )
    Path("data.npz").unlink()
    shutil.move("run", "moved")
    np.save("x.npy", x)
    best = runner.load_run("moved").load_model("best")
    assert cli("predict", "moved", "x.npy", "--output", "out.npz").exit_code == 0
    np.testing.assert_allclose(np.load("out.npz")["probabilities"], special.softmax(best(x), 1), atol=1e-6)
    assert predict("moved", "x.npy") != predict("moved", "x.npy", "--checkpoint", "last")


def test_labels_are_the_users_own(home):
    x, y = blobs(30, seed=1)
    np.savez("new.npz", x=x)
    found = predict(home / "blobs", "new.npz")
    assert list(found[0]) == ["prediction", "probability_0", "probability_10", "probability_20"]
    assert np.mean([int(row["prediction"]) for row in found] == y * 10) > 0.6


def test_a_folder_of_images_or_one(home):
    found = predict(home / "pictures", home / "colours")
    assert [row["prediction"] for row in found] == ["'=red"] * 12 + ["blue sky"] * 12
    assert predict(home / "pictures", found[13]["file"])[0]["prediction"] == "blue sky"


def test_outputs_that_do_not_fit_a_row_go_to_npz():
    x, y = blobs()
    run = train_on(
        runner.Data(train=(x, {"tags": (x > 0).astype(int), "path": np.stack([y, y], 1)}), task={"tags": "multilabel"})
    )
    np.save("x.npy", x[:4])
    assert "--output FILE.npz" in cli("predict", run.path, "x.npy", "--output", "out.csv").stderr
    assert cli("predict", run.path, "x.npy", "--output", "out.npz").exit_code == 0
    assert {name: np.load("out.npz")[name].shape for name in ("tags_prediction", "path_probabilities")} == {
        "tags_prediction": (4, 5),
        "path_probabilities": (4, 2, 3),
    }
    assert not Path("out.csv").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["price", "short.csv"], "has no column 'area', which the run needs. Is it the one called 'arae'?"),
        (["price", "new.csv", "--keep", "twon"], "Did you mean 'town'"),
        (["price", "new.csv", "--output", "new.csv"], "is the input"),
        (["price", "new.csv", "--checkpoint", "7"], "has no checkpoint '7'. Choose from: best"),
        (["price", "new.csv", "model.units=3"], "Only these can be set"),
        (["blobs", "wide.npy"], "rows of the shape (9,), but the model takes (5,)"),
        (["blobs", "new.csv"], "takes .npy or .npz"),
        (["pictures", "dark.npy"], "Give them from 0 to 255"),
    ],
)
def test_bad_input_exits_2(home, arguments, message):
    save("new.csv", as_csv(NEW))
    save("short.csv", as_csv(NEW).replace("area", "arae", 1))
    np.save("wide.npy", np.zeros((2, 9)))
    np.save("dark.npy", np.full((2, 8, 8, 3), 0.5))
    result = cli("predict", home / arguments[0], *arguments[1:])
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
