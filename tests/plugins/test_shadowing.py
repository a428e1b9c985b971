import re

import pytest

import runner
from runner.models.mlp import mlp
from runner.plugins.loading import unload_plugins
from runner.plugins.registry import HOOKS, MODELS, Registry
from tests.helpers import SMALL, cli, train, write

PLUGIN = """
    import keras
    import runner

    @runner.register_model
    def mlp(spec, width: int):
        return keras.Sequential([keras.Input(spec.input_shape), keras.layers.Flatten(), keras.layers.Dense(width)])

    @runner.register_hook
    class EarlyStopping(runner.Hook):
        def __init__(self, colour: str):
            self.colour = colour
"""
CONFIG = """
    plugins: [mine.py]
    data: digits
    model: {name: mlp, width: 10}
    training: {steps: 1}
    hooks: {early_stopping: {colour: red}}
"""


def users_model(spec): ...


def test_a_plugin_wins_over_a_built_in_with_a_note_until_it_is_unloaded():
    built_in_hook = HOOKS.find("early_stopping").target
    write("mine.py", PLUGIN)
    result = cli("train", write("c.yaml", CONFIG), "--run-dir", "run")
    assert re.search(r"The model 'mlp' at .*mine.py:4 replaces the built-in", result.stderr)
    assert runner.load_run("run").load_model().count_params() == 650
    unload_plugins()
    assert (MODELS.find("mlp").target, HOOKS.find("early_stopping").target) == (mlp, built_in_hook)


@pytest.mark.parametrize("order", [(mlp, users_model), (users_model, mlp)])
def test_the_users_component_wins_whichever_is_imported_first(order):
    registry = Registry("model")
    for target in order:
        registry.register("mlp")(target)
    assert registry.find("mlp").target is users_model


def test_a_users_schedule_gives_the_rate_itself_whatever_its_name():
    runner.register_schedule("cosine")(lambda step: 0.125)
    assert train(SMALL, "optimizer.schedule=cosine", "training.steps=1").history[0]["learning_rate"] == 0.125
