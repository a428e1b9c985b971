"""Using a fine-tuned language model. It answers in text, and so has its own `predict`, `evaluate` and `export`."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from runner.errors import UsageError
from runner.inference.predictor import Predictor


@dataclass(frozen=True)
class Sampling:
    """How replies are drawn. At a temperature of 0, each token is the likeliest."""

    max_tokens: int = 256
    temperature: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        if self.max_tokens < 1 or self.seed < 0 or not 0 <= self.temperature < math.inf:
            raise UsageError("--max-tokens must be 1 or more, and --temperature and --seed 0 or more.")


def is_chat(predictor: Predictor) -> bool:
    """Whether the run was trained on conversations."""
    return predictor.spec.preprocessor == "chat"


def sampling_for(predictor: Predictor, for_numbers: Iterable[object], **options: Any) -> Sampling | None:
    """Return how a language model is to reply, or None for any other model. Each refuses the other's options."""
    given = {name: value for name, value in options.items() if value is not None}
    if not is_chat(predictor):
        if given:
            raise UsageError(f"--{min(given).replace('_', '-')} is for language models, and this run's is none.")
        return None
    if any(each is not None and each is not False for each in for_numbers):
        raise UsageError("A language model replies with text, which has no intervals, quantiles or explanations.")
    return Sampling(**given)
