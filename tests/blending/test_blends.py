"""Runs with `blend`, from `init` to an export."""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import yaml
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.preprocessing import OneHotEncoder

import runner
from tests.exports import export
from tests.helpers import cli, resume, train

TREES = {"name": "trees", "rounds": 30, "depth": 3, "extra_trees": 5, "kinds": ["boosted", "extra"]}


def customers(rows=400, seed=0):
    generator = np.random.default_rng(seed)
    age, spend = generator.uniform(18, 80, rows).round(), generator.normal(size=rows).round(3)
    plan = generator.choice(["basic", "plus", "family"], rows)
    value = 2.0 * (age > 50) + spend + (plan == "plus") + generator.normal(size=rows) / 4
    return pl.DataFrame({"age": age, "spend": spend, "plan": plan, "y": value})


def config(frame, *blend, folds=2, file="table.csv", **data):
    frame.write_csv(file)
    return {
        "data": {"name": "table", "path": str(Path(file).absolute()), "target": "y", "test_fraction": 0} | data,
        "model": {"name": "mlp", "units": [16]},
        "optimizer": {"learning_rate": 0.03},
        "training": {"epochs": 12},
        "cross_validation": folds,
        "blend": list(blend) or [TREES, "linear"],
    }


def rmse(run, frame):
    return float(((run.predict(frame)["prediction"] - frame["y"]) ** 2).mean() ** 0.5)


@pytest.fixture(scope="module")
def blended(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blend")
    settings = config(customers(), "model", TREES, "linear", file=folder / "table.csv", test_fraction=0.2)
    return settings, train(settings, run_dir=folder / "run")


def test_the_blend_beats_each_member_and_its_scores_are_those_of_its_predictions(blended):
    _, run = blended
    members, whole = run.stats["blend"], run.stats["blend_score"]
    assert list(members) == ["model", "trees", "linear"]
    assert sum(each["weight"] for each in members.values()) == pytest.approx(1)
    assert members["model"]["weight"] and members["trees"]["weight"]
    assert whole["score"] < min(each["score"] for each in members.values())
    assert run.evaluate(split="validation")["rmse"] == pytest.approx(whole["score"], rel=1e-4)
    assert run.evaluate()["rmse"] == pytest.approx(run.stats["test"]["rmse"])
    shown = cli("stats", run.path).stdout
    assert "held-out rmse" in shown and "advice" not in shown
    new = customers(500, seed=1)
    bounds = run.predict(new, 0.9)
    assert 0.85 < new["y"].is_between(bounds["lower"], bounds["upper"]).mean() < 0.98


def test_a_blend_resumes_exactly_from_its_networks_and_from_a_damaged_member(blended):
    settings, whole = blended
    paused = train(settings, "data.test_fraction=0.2", pause_at_step=7)
    assert (paused.status, paused.stats["blend"]) == ("paused", None)
    run, keys = resume(paused), ("weights_sha256", "blend", "blend_score", "test")
    assert [run.stats[key] for key in keys] == [whole.stats[key] for key in keys]
    for file in (run.path / "blend/2.safetensors", run.path / "blend/weights.json"):
        content = file.read_bytes()
        file.write_bytes(content[:-8] + bytes(range(8)))
        assert "runner resume" in cli("predict", run.path, settings["data"]["path"]).stderr
        assert resume(run).status == "completed" and file.read_bytes() == content
    with pytest.raises(runner.ConfigError, match="can't change on a resume"):
        resume(run, "blend=[model, linear]")


@pytest.mark.parametrize("names", [("blend.keras", "served"), ("blend.tflite",)])
def test_a_blend_is_one_file_that_needs_no_tree_library(names):
    frame, trees = customers(120).drop("plan"), TREES | {"kinds": ["boosted"]}
    settings = config(frame.with_columns(pl.col("y").clip(0, 2).round()), trees, "linear")
    if "blend.tflite" in names:  # which is for arrays
        np.savez("arrays.npz", x_train=frame.drop("y").to_numpy(), y_train=frame["y"].to_numpy())
        settings["data"] = {"name": "arrays", "path": "arrays.npz", "test_fraction": 0}
    run = train(settings)
    for name in names:
        export(run, name)


def test_without_the_model_each_fold_is_a_step_and_threads_change_nothing():
    settings = config(customers().with_columns(y=pl.col("y") > 2.5), folds=3)
    whole, paused = train(settings, jobs=2), train(settings, "training.threads=1", pause_at_step=2)
    assert (paused.status, paused.stats["step"]) == ("paused", 2)
    fork = resume(paused, into="fork")
    assert paused.status == "paused"
    assert fork.stats["weights_sha256"] == resume(paused).stats["weights_sha256"] == whole.stats["weights_sha256"]
    assert 0 < resume(fork, "training.threshold=f1").stats["threshold"] < 1
    with pytest.raises(runner.RunnerError, match="would change nothing"):
        resume(fork, "training.epochs=9")


def test_a_single_split_is_blended_again_when_its_network_has_trained_on():
    frame = customers().with_columns(y=pl.col("y") > 2.5)
    run = train(config(frame, "model", "linear", folds=False), "training.class_weights=balanced")
    before = run.stats
    assert before["threshold"] == pytest.approx(frame["y"].mean(), abs=0.03)
    assert run.predict(frame)["probability_true"].mean() == pytest.approx(frame["y"].mean(), abs=0.05)
    after = resume(run, "training.epochs=20").stats
    assert after["status"] == "completed" and after["weights_sha256"] != before["weights_sha256"]
    assert after["blend"]["linear"]["score"] == before["blend"]["linear"]["score"]
    shutil.rmtree(run.path / "blend")  # as after a kill between the two
    assert run.status == "paused" and resume(run).stats["weights_sha256"] == after["weights_sha256"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("blend=[tress]", "Did you mean 'trees'"),
        ("blend=[trees, trees]", "listed twice"),
        ("blend=[{name: trees, deep: 3}]", "deep"),
        ("blend=[{name: model, units: 3}]", "section `model`"),
        ("hooks.early_stopping.patience=2", "leaves the model out"),
        ("data.task=custom", "needs a single target"),
    ],
)
def test_what_a_blend_cannot_honour_is_refused(override, message):
    with pytest.raises(runner.ConfigError, match=message):
        train(config(customers(60)), override, run_dir="run")
    assert not Path("run").exists()


def test_init_gives_a_small_table_of_values_many_small_steps_and_small_trees():
    def written(frame):
        frame.write_csv("small.csv")
        Path("config.yaml").unlink(missing_ok=True)
        assert cli("init", "small.csv", "--target", "y").exit_code == 0
        found = yaml.safe_load(Path("config.yaml").read_text())
        return found["training"]["batch_size"], found["training"]["epochs"], found["blend"][1]["leaves"]

    assert written(customers(1000)) == (32, 30, 8)
    assert written(customers(1000).with_columns(y=pl.col("y") > 2.5)) == (128, 20, 8)


def test_init_writes_more_work_for_more_effort():
    customers().write_csv("table.csv")
    written = {}
    for effort in ("quick", "normal", "best"):
        assert cli("init", "table.csv", "--target", "y", "--effort", effort, "-o", f"{effort}.yaml").exit_code == 0
        written[effort] = yaml.safe_load(Path(f"{effort}.yaml").read_text())
    assert ["model" in each["blend"] for each in written.values()] == [False, True, True]
    assert written["normal"]["training"]["epochs"] < written["best"]["training"]["epochs"]
    assert rmse(train("quick.yaml", "data.test_fraction=0", "cross_validation=2"), customers(seed=1)) < 0.45
    np.savez("arrays.npz", x_train=np.eye(40), y_train=np.arange(40) % 2)
    assert "--effort is for a table" in cli("init", "arrays.npz", "--effort", "quick").stderr


@pytest.mark.slow
def test_a_sweep_ranks_its_trials_by_the_blend(workers):
    sweep = {"method": "grid", "parameters": {"blend": [["linear"], ["trees"]]}}
    Path("config.yaml").write_text(yaml.safe_dump(config(customers(200)) | {"sweep": sweep}))
    result = cli("sweep", "config.yaml", "--run-dir", "sweep", "--jobs", "1")
    assert result.exit_code == 0, result.stderr
    trials = json.loads(cli("stats", "sweep", "--json").stdout)["trials"]
    scores = [runner.load_run(Path("sweep", each["paths"][0])).stats["blend_score"]["val_loss"] for each in trials]
    assert [each["value"] for each in trials] == scores and scores[1] < scores[0]


def test_a_category_with_thousands_of_values_is_learned_as_well_as_by_one_hot_ridge():
    generator = np.random.default_rng(0)
    effects, codes, x = (
        generator.normal(size=2000),
        generator.integers(2000, size=12_000),
        generator.normal(size=12_000),
    )
    y = effects[codes] + x + generator.normal(size=12_000) / 2
    frame = pl.DataFrame({"shop": [f"s{each}" for each in codes], "x": x, "y": y})
    one_hot = OneHotEncoder().fit_transform(codes[:, None])
    ridge = Ridge(0.25).fit(one_hot[:10_000], (y - x)[:10_000]).predict(one_hot[10_000:]) + x[10_000:]
    run = train(config(frame[:10_000], "linear", folds=6))
    assert rmse(run, frame[10_000:]) < 1.04 * np.sqrt(np.mean((ridge - y[10_000:]) ** 2))
    assert run.stats["blend_score"]["score"] > 0.55  # so no row's own target has reached its input


def test_a_wide_table_is_learned_as_well_as_by_l1_logistic_regression():
    generator = np.random.default_rng(0)
    x = generator.normal(size=(1200, 400)).round(2)
    y = x[:, :5].sum(axis=1) + generator.normal(size=1200) > 0
    frame = pl.DataFrame(x).with_columns(y=y)
    reference = LogisticRegression(C=0.2, l1_ratio=1, solver="liblinear").fit(x[:200], y[:200])
    found = train(config(frame[:200], "linear", folds=4)).predict(frame[200:])["probability_true"]
    assert roc_auc_score(y[200:], found) > roc_auc_score(y[200:], reference.decision_function(x[200:])) - 0.02


def test_every_member_learns_from_a_text():
    generator = np.random.default_rng(0)
    y = generator.random(400) < 0.5
    words = [[*generator.choice(list("abcdefgh"), 5), "broken" if each else "lovely"] for each in y]
    frame = pl.DataFrame(
        {"note": [" ".join(generator.permutation(each)) for each in words], "x": generator.random(400)}
    )
    frame = frame.with_columns(y=y ^ (generator.random(400) < 0.1))
    run = train(config(frame, folds=False, columns={"note": "text"}) | {"model": "tabular"})
    assert all(each["score"] < 0.55 for each in run.stats["blend"].values())
    assert run.evaluate(split="validation")["loss"] == pytest.approx(run.stats["blend_score"]["score"], rel=1e-3)
    export(run, "text.keras")


def test_a_rows_weight_counts_in_training_and_in_every_score():
    generator = np.random.default_rng(0)
    y = generator.random(600) < 0.5
    frame = pl.DataFrame({"x": generator.random(600), "w": np.where(y, 9.0, 1.0) * (np.arange(600) % 7 > 0), "y": y})
    run = train(config(frame, "model", TREES, "linear", weight="w", folds=False))
    found = run.predict(frame.select("x"))["probability_true"]
    assert found.mean() == pytest.approx(0.9, abs=0.04)
    assert all(each["score"] < 0.45 for each in run.stats["blend"].values())
    assert run.evaluate(frame)["loss"] == pytest.approx(log_loss(y, found, sample_weight=frame["w"]), rel=1e-4)
    frame.with_columns(w=pl.when(pl.int_range(600) == 3).then(-1).otherwise("w")).write_csv("bad.csv")
    assert "bad.csv:5: 'w' is -1" in cli("evaluate", run.path, "bad.csv").stderr


def test_a_count_is_predicted_by_its_mean():
    generator = np.random.default_rng(0)
    x = generator.normal(size=900).round(2)
    frame = pl.DataFrame({"x": x, "y": generator.poisson(np.exp(0.2 + 0.7 * x))})
    run = train(config(frame, "model", TREES, "linear", folds=False))
    assert run.stats["config"]["data"]["task"] == "count"
    found = run.predict(pl.DataFrame({"x": [-9.0, -1.0, 0.0, 1.0]}))["prediction"].to_numpy()
    assert found[0] > 0 and found[1:] == pytest.approx(np.exp(0.2 + 0.7 * np.array([-1, 0, 1])), rel=0.2)
    scores = [each["score"] for each in run.stats["blend"].values()]
    assert max(scores) < 1.2 * min(scores)
    assert run.evaluate(frame)["mae"] == pytest.approx((run.predict(frame)["prediction"] - frame["y"]).abs().mean())
