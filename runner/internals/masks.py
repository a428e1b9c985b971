"""What Keras 3.16 has changed about masks. TensorFlow isn't imported, since keras-hub may run on another backend."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import keras
from keras.src import backend
from keras.src.backend.common import masking

from runner.internals.patching import patched


@contextmanager
def recurrent_layers_passing_masks() -> Iterator[None]:
    """Have the recurrent layers that are made inside the block hand their mask on.

    Keras 3.16's constructors turn that off, so padding would reach the next layer, the loss and the metrics.
    """
    fixed = keras.Layer.supports_masking.setter(lambda layer, value: None)
    with ExitStack() as patches:
        for kind in (keras.layers.RNN, keras.layers.Bidirectional, keras.layers.TimeDistributed):
            patches.enter_context(patched(kind, "supports_masking", fixed))
        yield


def mend_for_keras_hub() -> None:
    """Put back two names that keras-hub 0.32 imports from where Keras had them until 3.15."""
    backend.get_keras_mask, backend.set_keras_mask = masking.get_keras_mask, masking.set_keras_mask
