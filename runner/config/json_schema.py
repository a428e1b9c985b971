"""A JSON Schema of the config, made from the same signatures that check it."""

import pydantic

from runner.aliases import JsonObject
from runner.config.blend import PARTS
from runner.config.checking import adapter_for
from runner.config.schema import (
    CadenceSettings,
    CrossValidation,
    DataSettings,
    ModelSettings,
    RateSettings,
    TopSettings,
    TrainingSettings,
    plain_settings,
)
from runner.config.space import RangeSettings
from runner.config.sweep import SweepSettings
from runner.plugins.registry import (
    CALLBACKS,
    DATA,
    HOOKS,
    LOSSES,
    METRICS,
    MODELS,
    OPTIMIZERS,
    SCHEDULES,
    Component,
    Registry,
)
from runner.plugins.signatures import REQUIRED, Parameter, Signature, read_signature

Schema = JsonObject


def config_schema() -> Schema:
    """Return the JSON Schema of a config, with the components that are registered now.

    It requires no key, since any may come from a file that this one extends.
    """
    builder = _SchemaBuilder()
    texts = {"type": ["string", "array"], "items": {"type": "string"}}
    optimizer: Schema = builder.section(read_signature(RateSettings)) | {
        "type": ["object", "string", "null"],
        "additionalProperties": True,
    }
    optimizer["properties"] |= {
        "name": {"type": "string", "examples": ["adam", "adamw", "sgd", *OPTIMIZERS.names()]},
        "schedule": builder.choice(SCHEDULES, Signature()),
    }
    builder.definitions["optimizer"] = optimizer
    training = builder.section(read_signature(TrainingSettings))
    loss, metric = (builder.choice(registry, _LABEL, closed=False) for registry in (LOSSES, METRICS))
    training["properties"] |= {
        "loss": loss,
        "metrics": {"type": ["array", "string", "object", "null"], "items": metric},
    }
    schema = builder.section(read_signature(TopSettings))
    schema["properties"] |= {
        "extends": texts,
        "plugins": texts,
        "mirror": {"type": ["string", "null"], "description": "A URL at which to keep a copy of the run's folder."},
        "script": {"type": "string", "description": "A Keras script to run, in place of data and a model."},
        "args": {"type": ["array", "null"], "description": "The script's own command line."},
        "flags": {"type": ["object", "null"], "description": "The script's options and constants."},
        "data": builder.choice(DATA, read_signature(DataSettings)),
        "model": builder.choice(MODELS, read_signature(ModelSettings)),
        "optimizer": optimizer,
        "optimizers": {"type": ["object", "null"], "additionalProperties": {"$ref": "#/$defs/optimizer"}},
        "training": training,
        "cross_validation": builder.section(read_signature(CrossValidation))
        | {"type": ["object", "integer", "boolean", "null"]},
        "blend": {
            "type": ["array", "string", "boolean", "null"],
            "items": {"anyOf": [{"enum": list(PARTS)}, {"type": "object"}]},
            "description": "The members whose predictions are averaged.",
        },
        "hooks": builder.hooks(),
        "callbacks": {
            "type": ["array", "string", "object", "null"],
            "items": builder.choice(CALLBACKS, Signature(), closed=False),
        },
        "sweep": builder.sweep(),
    }
    header = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "runner config"}
    return header | schema | {"patternProperties": {"^x-": {}}, "$defs": builder.definitions}


_LABEL = Signature({"label": Parameter(str)})


class _SchemaBuilder:
    """Builds the schemas of sections, and collects the definitions that they share."""

    def __init__(self) -> None:
        self.definitions: dict[str, Schema] = {}

    def section(self, signature: Signature) -> Schema:
        """Return the schema of a mapping with the signature's keys."""
        properties = {name: self._parameter(parameter) for name, parameter in signature.parameters.items()}
        return {"type": ["object", "null"], "properties": properties, "additionalProperties": signature.open_ended}

    def choice(self, registry: Registry, shared: Signature, closed: bool = True) -> Schema:
        """Return the schema of a section whose `name` decides its other keys. Unless `closed`, any name will do."""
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
        """Return the schema of the `hooks` section."""
        shared, switch = read_signature(CadenceSettings), {"type": ["object", "boolean", "null"]}
        by_name = {each.name: self._component(each, shared) | switch for each in HOOKS.components.values()}
        labelled = self.choice(HOOKS, shared) | switch
        return {"type": ["object", "null"], "properties": by_name, "additionalProperties": labelled}

    def sweep(self) -> Schema:
        """Return the schema of the `sweep` section."""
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
