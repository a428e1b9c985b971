import pytest

import runner
from runner.errors import ConfigError
from runner.models.mlp import mlp
from runner.plugins.loading import unload_plugins
from runner.plugins.registry import HOOKS, MODELS, Registry
from tests.helpers import train, write

PLUGIN = """
    import keras
    import runner

    @runner.register_model
    def newcomer(spec, width: int):
        return keras.Sequential([keras.Input(spec.input_shape), keras.layers.Flatten(), keras.layers.Dense(width)])

    @runner.register_hook
    class Newcomer(runner.Hook):
        def __init__(self, colour: str):
            self.colour = colour
"""
CONFIG = """
    plugins: [mine.py]
    data: digits
    model: {name: newcomer, width: 10}
    training: {steps: 1}
    hooks: {newcomer: {colour: red}}
"""


def users_model(spec): ...


def test_a_plugin_shadows_a_newer_built_in_until_it_is_unloaded():
    built_in_hook = HOOKS.find("early_stopping").target
    runner.register_model("newcomer")(mlp)
    runner.register_hook("newcomer")(built_in_hook)
    write("mine.py", PLUGIN)
    assert train(write("c.yaml", CONFIG)).load_model().count_params() == 650
    unload_plugins()
    assert (MODELS.find("newcomer").target, HOOKS.find("newcomer").target) == (mlp, built_in_hook)


@pytest.mark.parametrize("order", [(mlp, users_model), (users_model, mlp)])
def test_the_users_component_wins_whichever_is_imported_first(order):
    registry = Registry("model")
    for target in order:
        registry.register("newcomer")(target)
    users = registry.find("newcomer")
    assert users.target is users_model
    registry.remove(users)
    assert registry.find("newcomer").target is mlp
    registry.restore(users)
    assert registry.find("newcomer") is users


def test_a_built_in_of_the_first_release_keeps_its_name():
    with pytest.raises(ConfigError, match="already registered as a built-in"):
        runner.register_model("MLP")(users_model)
