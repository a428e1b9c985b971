"""A model's front: the layers that give an example the same features in every epoch, as long as they are frozen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from runner.aliases import Tensor
from runner.errors import bad_setting, first_lines

if TYPE_CHECKING:
    import keras

# The examples that pass a front at once. It isn't the training's batch size, which suits the small layers after it,
# and no setting, since the last bits of a feature depend on it.
BATCH_ROWS = 32


@dataclass(frozen=True)
class Front:
    """A model cut in two. Both parts share its layers."""

    features: keras.Model  # from the model's inputs to a list of tensors
    rest: keras.Model  # from that list to the model's outputs

    @property
    def is_frozen(self) -> bool:
        """Whether no weight of the front is trained at present."""
        return not self.features.trainable_weights


# Not an attribute of the model, where Keras would take the two parts for further layers.
_FRONTS: WeakKeyDictionary[keras.Model, Front] = WeakKeyDictionary()


def mark_front(model: keras.Model, features: Tensor | Sequence[Tensor]) -> keras.Model:
    """Let a run compute a functional model's `features` only once for each example, and return the model.

    That holds while the layers before them are frozen. Their weights are stored once too, not in every checkpoint.

    Args:
        model: The whole model.
        features: Tensors of fixed shape through which every path from its inputs to its outputs goes.
    """
    import keras

    from runner.internals.models import model_from

    tensors = list(features) if isinstance(features, Sequence) else [features]
    if any(None in each.shape[1:] for each in tensors):
        raise bad_setting(("model",), f"a front's features need a fixed shape, not {[each.shape for each in tensors]}.")
    try:
        front = keras.Model(model.input, tensors, name="front")
        _FRONTS[model] = Front(front, model_from(tensors, model, "rest"))
    except (AttributeError, ValueError) as error:
        cause = "mark_front needs a functional model, and features that every path to its outputs goes through"
        raise bad_setting(("model",), f"{cause}: {first_lines(error)[:200]}") from error
    return model


def front_of(model: keras.Model) -> Front | None:
    """Return the front that `mark_front` has given a model, if any."""
    return _FRONTS.get(model)
