"""What building and compiling a model finds out."""

from collections.abc import Mapping
from dataclasses import dataclass

from runner.aliases import JsonObject
from runner.config.schema import CompileMode, Mode, Named, Output


@dataclass(frozen=True)
class ReportedMetrics:
    """The values that a model's steps give. Validation's names have no prefix here."""

    training: tuple[str, ...]
    validation: tuple[str, ...]
    modes: Mapping[str, Mode]  # for those whose better direction is known
    fetchable: tuple[str, ...]  # what a hook can ask of a training step
    open_ended: bool = False  # whether the steps may turn out to give further values


@dataclass(frozen=True)
class OptimizerInUse:
    """An optimizer's name and arguments, and its rate, with the defaults filled in."""

    settings: JsonObject
    learning_rate: float


@dataclass(frozen=True)
class ModelSettingsInUse:
    """The settings that the config left open, or that the model's own code has replaced."""

    optimizers: list[OptimizerInUse]
    loss: Named | None
    metrics: list[Named] | JsonObject
    output: Output


@dataclass(frozen=True)
class ModelInfo:
    """Facts about a compiled model, and the choices that the config left to the engine."""

    parameters: int
    weight_names: list[str | None]  # for each of the model's variables; None for a seed
    average_positions: list[tuple[int, int]]  # see `Variables.average_positions`
    accelerators: list[str]
    epoch_length: int | None  # in batches; None if unknown
    max_pending_steps: int  # how many steps' values may wait for the hooks that observe them
    inexact: list[str]  # why a resume wouldn't be bit-exact
    takes_rate: bool  # false if the optimizer follows a schedule of its own
    compile: CompileMode
    settings: ModelSettingsInUse
    resolved: dict[str, object]  # see `BuildContext.resolved`
