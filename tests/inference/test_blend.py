"""A blend whose weights differ. `tests/sweep/test_folds.py` has those of equal weights."""

import contextlib
from pathlib import Path

import keras
import numpy as np
import pytest

from runner.display.console import progress_console
from runner.display.live.reporter import Reporter
from runner.inference.blend import Blend
from runner.inference.evaluate import evaluate
from runner.inference.export import export
from runner.inference.inputs import GivenRows, read_blocks
from runner.inference.single import SingleModel
from runner.rundir.folder import RunFolder
from tests.helpers import blobs, train

X, LABELS = blobs(60)
TARGETS = {"classes": LABELS, "binary": LABELS % 2, "values": 100 + 10 * X[:, 0]}
REPORTER = Reporter(progress_console())


@pytest.fixture(scope="module", params=TARGETS)
def models(request, tmp_path_factory):
    """The same run at three steps."""
    with contextlib.chdir(tmp_path_factory.mktemp("blend")):
        y = TARGETS[request.param]
        np.savez("data.npz", x_train=X, y_train=y, x_test=X[:9] + 0.1, y_test=y[:9])
        config = {"data": {"name": "arrays", "path": "data.npz"}, "model": {"name": "mlp", "units": [4], "l2": 0.1}}
        run = train(config, "training.epochs=3", "optimizer.learning_rate=0.1")
    folder = RunFolder(run.path)
    return [SingleModel(folder, step, with_optimizer=True) for step in folder.checkpoints.steps()[-3:]]


def answers(predictor):
    (block,) = read_blocks(GivenRows(X[:9]), predictor, (), (), REPORTER)
    ((_, found),) = predictor.predict(block.split)
    return found[""].value if found[""].probabilities is None else found[""].probabilities


def test_it_predicts_and_exports_the_weighted_mean_without_the_members_of_no_weight(models):
    first, second, unused = models
    blend = Blend(first.folder, [(first, 3), (unused, 0), (second, 1)])
    assert not np.allclose(answers(first), answers(second), atol=1e-3)
    assert np.allclose(answers(blend), 0.75 * answers(first) + 0.25 * answers(second), atol=1e-5)
    assert export(blend, Path("blend.keras"), pytest.fail).agreement.rows
    assert keras.saving.load_model("blend.keras").count_params() == 2 * first.model.count_params()


@pytest.mark.parametrize("models", ["classes"], indirect=True)
def test_a_blend_in_a_blend_divides_its_weight_and_the_loss_weighs_the_penalties(models):
    first, second, third = models
    inner = Blend(first.folder, [(second, 1), (third, 3)])
    blend = Blend(first.folder, [(first, 0.5), (inner, 0.4), (first, 0.1)])
    assert (blend.members, blend.weights) == (models, pytest.approx([0.6, 0.1, 0.3]))
    penalty = np.dot(blend.weights, [float(sum(each.model.losses)) for each in models])
    loss = -np.log(answers(blend)[np.arange(9), LABELS[:9]]).mean()
    found = evaluate(blend, GivenRows((X[:9], LABELS[:9])), None, (), REPORTER)
    assert found.metrics["loss"] == pytest.approx(loss + penalty, rel=1e-4)
