"""A JSON Schema of the config, made from the same signatures that check it."""

from typing import Any

import pydantic

from runner.config.checking import adapter_for
from runner.config.schema import (
    CadenceSettings,
    DataSettings,
    ModelSettings,
    RateSettings,
    TopSettings,
    TrainingSettings,
    plain_settings,
)
from runner.config.sections import SCHEDULES
from runner.config.space import RangeSettings
from runner.config.sweep import SweepSettings
from runner.plugins.registry import DATA, HOOKS, LOSSES, METRICS, MODELS, Component, Registry
from runner.plugins.signatures import REQUIRED, Parameter, Signature, read_signature

Schema = dict[str, Any]


def config_schema() -> Schema:
    """Nothing is required, since any key may come from a file that this one extends."""
    writer = _Writer()
    texts = {"type": ["string", "array"], "items": {"type": "string"}}
    optimizer: Schema = writer.section(read_signature(RateSettings)) | {
        "type": ["object", "string"],
        "additionalProperties": True,
    }
    optimizer["properties"] |= {"name": {"type": "string"}, "schedule": writer.choice(SCHEDULES, Signature())}
    training = writer.section(read_signature(TrainingSettings))
    loss, metric = (writer.choice(registry, _LABEL, closed=False) for registry in (LOSSES, METRICS))
    training["properties"] |= {
        "loss": loss,
        "metrics": {"type": ["array", "string", "object", "null"], "items": metric},
    }
    schema = writer.section(read_signature(TopSettings))
    schema["properties"] |= {
        "extends": texts,
        "plugins": texts,
        "data": writer.choice(DATA, read_signature(DataSettings)),
        "model": writer.choice(MODELS, read_signature(ModelSettings)),
        "optimizer": optimizer,
        "training": training,
        "hooks": writer.hooks(),
        "sweep": writer.sweep(),
    }
    header = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "runner config"}
    return header | schema | {"patternProperties": {"^x-": {}}, "$defs": writer.definitions}


_LABEL = Signature({"label": Parameter(str)})


class _Writer:
    def __init__(self) -> None:
        self.definitions: dict[str, Schema] = {}

    def section(self, signature: Signature) -> Schema:
        properties = {name: self._parameter(parameter) for name, parameter in signature.parameters.items()}
        return {"type": ["object", "null"], "properties": properties, "additionalProperties": signature.open_ended}

    def choice(self, registry: Registry, shared: Signature, closed: bool = True) -> Schema:
        """A section whose `name` decides its other keys. One that isn't closed takes Keras's names too."""
        names = {"enum" if closed else "examples": registry.names()}
        cases = [
            {
                "if": {"type": "object", "properties": {"name": {"const": component.name}}, "required": ["name"]},
                "then": self._component(component, shared),
            }
            for component in registry.components.values()
        ]
        bare = {"if": {"type": "string"}, "then": names}
        return {"type": ["object", "string", "null"], "properties": {"name": names}, "allOf": [bare, *cases]}

    def hooks(self) -> Schema:
        shared, switch = read_signature(CadenceSettings), {"type": ["object", "boolean", "null"]}
        by_name = {each.name: self._component(each, shared) | switch for each in HOOKS.components.values()}
        labelled = self.choice(HOOKS, shared) | switch
        return {"type": ["object", "null"], "properties": by_name, "additionalProperties": labelled}

    def sweep(self) -> Schema:
        schema: Schema = self.section(read_signature(SweepSettings))
        choices_or_range = self.section(read_signature(RangeSettings)) | {"type": ["array", "object", "null"]}
        schema["properties"]["parameters"] = {"type": "object", "additionalProperties": choices_or_range}
        return schema | {"description": "Read by `runner sweep` only."}

    def _component(self, component: Component, shared: Signature) -> Schema:
        schema: Schema = self.section(shared | component.signature) | {"description": component.summary}
        schema["properties"]["name"] = {"type": "string"}
        return schema

    def _parameter(self, parameter: Parameter) -> Schema:
        try:
            schema = adapter_for(parameter.annotation).json_schema()
        except pydantic.PydanticUserError:  # a type that JSON can't describe
            schema = {}
        self.definitions |= schema.pop("$defs", {})
        return schema | ({} if parameter.default is REQUIRED else plain_settings({"default": parameter.default}))
