import numpy as np
import pytest

import runner
from runner.engine.optimizers.from_config import KERAS_OPTIMIZERS
from tests.helpers import SMALL, blobs, train, train_on


def with_model(model, *overrides):
    return train({"data": "digits", "model": model, "training": {"epochs": 2, "batch_size": 64}}, *overrides)


def layer_names(run):
    return [type(layer).__name__ for layer in run.load_model().layers[1:]]


@pytest.mark.parametrize(
    "model",
    [
        {"name": "mlp", "activation": "GELU", "batch_norm": True, "l2": 1e-4, "output": "probabilities"},
        {"name": "cnn", "filters": [8, 8, 8, 8], "batch_norm": True, "dropout": 0.1},
        {"name": "resnet", "filters": [8, 16], "blocks": [1, 2]},
    ],
    ids=lambda model: model["name"],
)
def test_each_architecture_learns(model):
    assert with_model(model, "optimizer.learning_rate=0.01", "training.epochs=3").stats["test"]["accuracy"] > 0.4


def test_sequential_gets_its_output_layer_unless_it_has_one():
    layers = [
        {"name": "reshape", "target_shape": [8, 8]},
        {"name": "Bidirectional", "layer": {"name": "GRU", "units": 4, "return_sequences": "yes"}},
        {"name": "Dense", "units": 4, "kernel_regularizer": {"name": "l2", "l2": 0.1}, "label": "mine"},
    ]
    run = with_model({"name": "sequential", "layers": layers}, "training.steps=1")
    assert layer_names(run) == ["Reshape", "Bidirectional", "Dense", "Flatten", "Dense"]
    assert run.load_model().get_layer("mine").kernel_regularizer.l2 == pytest.approx(0.1)
    own = {"name": "sequential", "layers": ["Flatten", {"name": "Dense", "units": 10, "activation": "softmax"}]}
    assert layer_names(with_model(own, "model.output=probabilities")) == ["Flatten", "Dense"]
    with pytest.raises(runner.ConfigError, match="ends in a softmax"):
        with_model(own)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (["Dence"], "model.layers.0: Keras has no layer 'Dence'. Did you mean 'Dense'"),
        (["Flatten", {"name": "Dense", "unit": 3}], "Did you mean 'units'"),
        (["Dense"], "needs the setting 'units'"),
        (
            ["Flatten", {"name": "Conv2D", "filters": 2, "kernel_size": 3}],
            r"layers.1: Conv2D can't take the shape \(64,\)",
        ),
    ],
)
def test_a_wrong_layer_is_named(layers, message):
    with pytest.raises(runner.ConfigError, match=message):
        with_model({"name": "sequential", "layers": layers})


def test_outputs_follow_the_targets():
    x, y = blobs()
    run = train_on(runner.Data(train=(x, {"kind": y, "grid": np.ones((120, 2, 3)) * x[:, :1, None]})))
    assert {name: tuple(each.shape) for name, each in run.load_model()(x).items()} == {
        "kind": (120, 3),
        "grid": (120, 2, 3),
    }
    with pytest.raises(runner.ConfigError, match="cnn needs images"):
        train_on(runner.Data(train=(x, y)), "cnn")


@pytest.mark.parametrize("name", KERAS_OPTIMIZERS)
@pytest.mark.slow
def test_every_keras_optimizer_lowers_the_loss(name):
    first, *_, last = train(SMALL, f"optimizer={name}", "data={validation_fraction: 0, test_fraction: 0}").history
    assert last["loss"] < first["loss"]
