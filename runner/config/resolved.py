"""A config with a value in place of every `auto` and every open default. `training.resolve` makes it."""

from dataclasses import dataclass
from typing import Literal

from runner.config.schema import Config, Mode, TrainingSettings

CompileMode = Literal["graph", "xla", "eager"]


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
