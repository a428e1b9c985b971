"""The settings of a run, as checked values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from runner.aliases import JsonObject
from runner.config.blend import Network, Part, as_entries
from runner.config.document import KEPT_DATA, Document
from runner.config.environment import concealed
from runner.config.values import to_plain
from runner.errors import KeyPath
from runner.plugins.registry import Component

MAX_STEPS_PER_CALL = 1000
MAX_FOLDS = 100
# These give a share of `learning_rate`. Any other schedule gives the rate itself.
RELATIVE_SCHEDULES = ("constant", "cosine", "exponential", "linear", "one_cycle")

Count = Annotated[int, Field(gt=0)]
Natural = Annotated[int, Field(ge=0)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, lt=1)]

# `metrics: accuracy` and `units: 64` mean a list of one.
one_or_many = BeforeValidator(lambda value: [] if value is None else value if isinstance(value, list) else [value])
any_case = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)

Task = Literal["classification", "multilabel", "regression", "count", "custom"]
Mode = Literal["min", "max"]
Output = Literal["logits", "probabilities"]
Compile = Literal["auto", "graph", "xla", "eager"]
DtypePolicy = Literal["float32", "float64", "float16", "bfloat16", "mixed_float16", "mixed_bfloat16"]
ThresholdMetric = Literal["f1", "f2", "f0.5", "accuracy", "balanced_accuracy", "mcc"]
Named = str | JsonObject  # a name alone, or {name: ..., parameters}
CompileMode = Literal["graph", "xla", "eager"]


@dataclass(frozen=True)
class TopSettings:
    """The plain keys at the top of a config."""

    name: str | None = None
    seed: Seed = 0
    tags: Annotated[list[Annotated[str, Field(min_length=1)]], one_or_many] = field(default_factory=list)


@dataclass(frozen=True)
class DataSettings:
    """The keys that every data source takes."""

    task: Annotated[Task | dict[str, Task] | None, any_case] = None
    positive: str | None = None
    validation_fraction: Fraction | None = None
    test_fraction: Fraction | None = None
    split_seed: Seed = 0
    target_transform: Annotated[Literal["log"] | None, any_case] = None
    default_positive: Annotated[Literal["rarer", "last"], any_case] = "rarer"
    group_copies: bool = True


@dataclass(frozen=True)
class ModelSettings:
    """The keys that every model takes."""

    output: Annotated[Output, any_case] = "logits"


@dataclass(frozen=True)
class RateSettings:
    """The learning rate's keys under `optimizer`."""

    learning_rate: Positive | None = None  # None: the optimizer's own default, or the schedule's value
    min_learning_rate: NonNegative = 0.0
    rate_factors: dict[str, NonNegative] | None = None  # by a pattern of the variables' paths


@dataclass(frozen=True)
class CrossValidation:
    """The `cross_validation` section."""

    folds: Annotated[int, Field(ge=2, le=MAX_FOLDS)] = 5
    fold: Count | None = None  # makes an ordinary run of this fold alone, counted from 1


@dataclass(frozen=True)
class CadenceSettings:
    """The keys that say how often a hook is triggered."""

    every_steps: Count | None = None
    every_epochs: Count | None = None


@dataclass(frozen=True)
class TrainingSettings:
    """The `training` section."""

    epochs: Count | None = None
    initial_epoch: Natural = 0
    steps: Count | None = None
    steps_per_epoch: Count | None = None
    batch_size: Count = 32
    shuffle: bool = True
    batch_norm_on_single_row: bool = False
    recurrent_masks: bool = True
    loss: Named | None = None
    loss_weights: dict[str, NonNegative] | None = None
    metrics: Annotated[
        list[Named] | JsonObject | None, BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
    ] = None
    monitor: str | None = None
    mode: Annotated[Mode | None, any_case] = None
    validate_every_steps: Count | None = None
    validate_every_epochs: Count | list[Count] | None = None  # a period, or the epochs themselves
    validation_batch_size: Count | None = None
    log_every_steps: Count | None = None
    class_weights: Annotated[Literal["balanced"] | dict[str, NonNegative] | None, any_case] = None
    undo_class_weights: bool = True
    calibrate: bool = False
    threshold: Annotated[Annotated[float, Field(gt=0, lt=1)] | ThresholdMetric | None, any_case] = None
    init_from: Path | None = None
    init_skip: Annotated[list[str], one_or_many] = field(default_factory=list)
    use_averages: bool = True
    deterministic: bool = True
    keyed_random: bool = True
    dtype_policy: Annotated[DtypePolicy, any_case] = "float32"
    compile: Annotated[Compile, any_case] = "auto"
    steps_per_call: Annotated[Literal["auto"] | Annotated[int, Field(gt=0, le=MAX_STEPS_PER_CALL)], any_case] = "auto"
    threads: Annotated[Literal["auto"] | Annotated[int, Field(gt=0, le=1024)], any_case] = "auto"
    onednn: Annotated[Literal["auto"] | bool, any_case] = "auto"

    def validates_in(self, epoch: int) -> bool:
        """Whether the validation split is scored in this epoch, counted from 1."""
        every = self.validate_every_epochs or 1
        return epoch in every if isinstance(every, list) else epoch % every == 0

    def total_steps(self, epoch_length: int | None) -> int | None:
        """Return the step at which the first limit is reached, if that is known."""
        by_epochs = max(0, self.epochs - self.initial_epoch) * epoch_length if self.epochs and epoch_length else None
        return min(filter(None, (by_epochs, self.steps)), default=None)


@dataclass(frozen=True)
class Choice:
    """A component, and the values of its parameters."""

    component: Component
    parameters: Mapping[str, Any]

    def to_mapping(self) -> JsonObject:
        """Return the component's name and parameters as plain data."""
        return {"name": self.component.name} | plain_settings(self.parameters)


@dataclass(frozen=True)
class HookChoice(Choice):
    """A hook, its parameters, and how often it is triggered."""

    cadence: CadenceSettings

    def to_mapping(self) -> JsonObject:
        return super().to_mapping() | {key: value for key, value in vars(self.cadence).items() if value is not None}


@dataclass(frozen=True)
class OptimizerChoice:
    """The section `optimizer`, or one of those under `optimizers`."""

    path: KeyPath
    settings: Mapping[str, object]  # `name` and the optimizer's own parameters, which only Keras can check
    rate: RateSettings
    schedule: Choice

    @property
    def schedule_gives_rate(self) -> bool:
        """Whether the schedule's value replaces `learning_rate`."""
        return not (self.schedule.component.built_in and self.schedule.component.name in RELATIVE_SCHEDULES)

    def to_mapping(self) -> JsonObject:
        """Return the section as plain data."""
        ours = {"name": self.settings["name"], **vars(self.rate), "schedule": self.schedule.to_mapping()}
        return ours | plain_settings(self.settings)


@dataclass(frozen=True)
class Config:
    """A checked config, as the user asked for it. `ResolvedConfig` has the values that None and `auto` stand for."""

    document: Document
    name: str
    seed: int
    plugins: list[str]
    source: Choice
    data: DataSettings
    architecture: Choice
    model: ModelSettings
    optimizers: Sequence[OptimizerChoice]  # the named ones, or else the only one
    training: TrainingSettings
    hooks: Mapping[str, HookChoice]
    callbacks: Sequence[Named] = ()  # Keras's, which only Keras can check
    cross_validation: CrossValidation | None = None
    blend: list[Part] = field(default_factory=list)
    tags: Sequence[str] = ()
    flags: Mapping[str, object] = field(default_factory=dict)  # of the script that this is a stage of

    @property
    def trains_model(self) -> bool:
        """Whether the model is trained, which it isn't if a blend leaves it out."""
        return not self.blend or Network() in self.blend

    @property
    def optimizer(self) -> OptimizerChoice:
        """The first one, whose rate is the run's."""
        return self.optimizers[0]

    @property
    def optimizer_names(self) -> list[str]:
        """The keys under `optimizers`, if the config has that section."""
        return [str(each.path[1]) for each in self.optimizers if len(each.path) > 1]

    def to_mapping(self) -> JsonObject:
        """Return plain data that reads back as this config, and may be stored and shown."""
        return concealed(self.with_secrets(), self.document)

    def with_secrets(self) -> JsonObject:
        """Return the same with the text from the environment in place of its references."""
        named = {name: choice.to_mapping() for name, choice in zip(self.optimizer_names, self.optimizers, strict=False)}
        mapping: JsonObject = to_plain(
            {
                "name": self.name,
                "seed": self.seed,
                **({"tags": self.tags} if self.tags else {}),
                **({"flags": self.flags} if self.flags else {}),
                "plugins": self.plugins,
                "data": self.source.to_mapping() | vars(self.data),
                "model": self.architecture.to_mapping() | vars(self.model),
                **({"optimizers": named} if named else {"optimizer": self.optimizer.to_mapping()}),
                "training": self.training,
                **({"cross_validation": self.cross_validation} if self.cross_validation else {}),
                **({"blend": as_entries(self.blend)} if self.blend else {}),
                "hooks": {label: hook.to_mapping() for label, hook in self.hooks.items()},
            }
        )
        if self.document.keeps_data:
            mapping["data"]["path"] = KEPT_DATA
        return mapping | ({"callbacks": to_plain(self.callbacks)} if self.callbacks else {})


def plain_settings(parameters: Mapping[str, object]) -> JsonObject:
    """Return the parameters as plain data, without defaults that YAML can't hold, such as a function."""
    plain = {}
    for name, value in parameters.items():
        try:
            plain[name] = to_plain(value)
        except TypeError:
            continue
    return plain


@dataclass(frozen=True, kw_only=True)
class ResolvedTraining(TrainingSettings):
    """The `training` section in force."""

    monitor: str
    mode: Mode
    compile: CompileMode
    steps_per_call: int
    threads: int
    onednn: bool


@dataclass(frozen=True)
class ResolvedConfig(Config):
    """The settings that a run really uses. They are stored, so that a resume doesn't choose again."""

    training: ResolvedTraining
