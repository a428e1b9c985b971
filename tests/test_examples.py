"""The shipped configs, at small size."""

import json

import numpy as np
import pytest

from tests.helpers import ROOT, assert_resumes_exactly, cli, train, write

pytestmark = pytest.mark.slow

CONFIGS = ROOT / "configs"


def test_the_digits_config_reaches_96_percent():
    assert train(CONFIGS / "digits.yaml").stats["test"]["accuracy"] >= 0.96


def test_the_config_from_init_reaches_96_percent():
    assert cli("init").exit_code == 0
    assert train("config.yaml").stats["test"]["accuracy"] >= 0.96


@pytest.mark.parametrize(
    ("name", "overrides", "logged"),
    [
        ("char_lm", ["data.path={text}", "data.length=16", "model.units=16", "hooks.sample.length=5"], "val_accuracy"),
        ("vae", ["model.hidden=16"], "val_kl"),
        ("two_inputs", ["data.pairs=640"], "largest_gradient"),
    ],
)
def test_each_plugin_example_learns_and_resumes_exactly(name, overrides, logged, tmp_path):
    text = tmp_path / "text.txt"
    text.write_text("the quick brown fox jumps over the lazy dog. " * 250)
    overrides = [each.format(text=text) for each in (*overrides, "training.epochs=2")]
    run = assert_resumes_exactly(lambda **options: train(CONFIGS / f"examples/{name}.yaml", *overrides, **options), 13)
    first, last = run.history
    assert last["loss"] < first["loss"]
    assert logged in last
    assert not run.stats["inexact"]
    assert run.load_model().count_params() == run.stats["parameters"]
    if name != "char_lm":  # a plugin's own step, and its stream
        scores = cli("evaluate", run.path, "--split", "validation", "--checkpoint", "last", "--json").stdout
        assert json.loads(scores)["loss"] == last["val_loss"]


def test_the_gan_trains_both_parts_logs_its_samples_and_resumes_exactly():
    settings = "model.hidden=16", "training.epochs=2", "hooks.samples.every_epochs=1", "hooks.checkpoint.every_epochs=1"
    run = assert_resumes_exactly(lambda **options: train(CONFIGS / "examples/gan.yaml", *settings, **options), 40)
    assert {"generator_loss", "critic_loss", "critic_learning_rate"} <= set(run.history[-1])
    before, after = (run.load_model(row["step"]).get_weights() for row in run.history)
    assert not any(np.array_equal(old, new) for old, new in zip(before, after, strict=True))
    assert len(list(run.path.glob("media/*.png"))) == 2
    assert not run.stats["inexact"]


def test_the_graph_network_labels_nodes_by_their_neighbours_and_resumes_exactly():
    """Two stars. Only their centres have words, and the test nodes' topics follow from the edges alone."""
    splits = ["train"] * 6 + ["validation"] * 4 + ["test"] * 10
    papers = [f"p{node},{'ab'[node % 2]},{split},{node if node < 2 else ''}" for node, split in enumerate(splits)]
    write("graph/papers.csv", "\n".join(["paper,topic,split,words", *papers]))
    write("graph/citations.csv", "\n".join(["paper,other", *(f"p{node},p{node % 2}" for node in range(2, 20))]))
    settings = "data.path=graph", "training.epochs=20", "optimizer.learning_rate=0.1"
    run = assert_resumes_exactly(lambda **options: train(CONFIGS / "examples/gcn.yaml", *settings, **options))
    assert run.stats["test"]["accuracy"] == 1
    assert not run.stats["inexact"]
