"""All that the training loop needs of whatever trains the model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from runner.engine.step_results import Diagnosis, EvaluationListener, Means, Rates, StepResults

if TYPE_CHECKING:
    import keras

    from runner.aliases import JsonObject
    from runner.engine.model_info import ModelInfo
    from runner.postprocessing.fitted import ClassWeights
    from runner.postprocessing.held_out import HeldOut
    from runner.rundir.tensor_file import Arrays


class Trainer(ABC):
    """Trains and scores a model, and gets and sets its state. It knows nothing of hooks or folders."""

    model: keras.Model
    info: ModelInfo
    is_driven = False  # whether code of the user's takes the steps, and so decides when there are no more

    @abstractmethod
    def train(self, epoch: int, batch: int, rates: Rates) -> StepResults:
        """Train from a batch of an epoch on, with a step for each learning rate.

        It may take fewer steps, but at least one: it stops at the epoch's end and after a step that isn't finite.
        """

    @abstractmethod
    def evaluate(self, split: str, listener: EvaluationListener | None = None) -> dict[str, float] | None:
        """Return the metrics on a split, or None if the listener interrupted it."""

    @abstractmethod
    def training_metrics(self, means: Means, *, stateful: bool = True) -> dict[str, float]:
        """Return the metrics that `means` hold and, unless told otherwise, those that keep their own state."""

    @abstractmethod
    def get_state(self) -> Arrays:
        """Return every variable's value."""

    @abstractmethod
    def set_state(self, arrays: Arrays) -> None:
        """Assign what `get_state` returned."""

    @abstractmethod
    def weights_are_finite(self, arrays: Arrays) -> bool:
        """Whether the trainable weights in a result of `get_state` are all finite."""

    def reset_metrics(self) -> None:  # noqa: B027
        """Empty the training metrics that keep their own state."""

    def frozen_positions(self) -> list[int]:
        """Return which of the model's arrays in `get_state` don't change, so that checkpoints can share them."""
        return []

    def unfreeze(self, label: str) -> int | None:
        """Train the layers of an `unfreeze` hook too. Returns the number of their parameters, or None if they do."""
        return None

    def lending_model(self, borrower: str) -> AbstractContextManager[None]:
        """Return the block in which a user's code may use the model."""
        return nullcontext()

    def diagnose(self, epoch: int, batch: int, rate: float | Sequence[float] | None) -> Diagnosis:
        """Look for values that aren't finite in a batch and, given its `rate`, in its step."""
        return Diagnosis()

    def layers_with_bad_weights(self) -> list[str]:
        """Return the paths of the layers that have a weight that isn't finite."""
        return []

    @property
    def scores_its_outputs(self) -> bool:
        """Whether the model is scored by what `call` gives, so that this is known to stand for the targets."""
        return False

    @property
    def class_weights(self) -> ClassWeights:
        """The targets' weights for each class, as the training loss has them."""
        return {}

    def held_out(self) -> dict[str, HeldOut]:
        """Return each target's predictions for the validation split."""
        return {}

    def postprocess(self, postprocessing: JsonObject) -> None:  # noqa: B027
        """Make `evaluate` apply a `Postprocessing`, given as plain data, from now on."""
