"""Type aliases that several packages share. Importing them loads neither NumPy nor TensorFlow."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from typing_extensions import TypeAliasType

if TYPE_CHECKING:
    import numpy as np
    import tensorflow as tf
    from numpy.typing import NDArray

Array = TypeAliasType("Array", "NDArray[Any]")
Indices = TypeAliasType("Indices", "NDArray[np.intp]")
Tensor = TypeAliasType("Tensor", "tf.Tensor")  # or a symbolic Keras tensor, while a model is built
JsonObject: TypeAlias = dict[str, Any]  # plain data by name, as JSON and YAML hold it
Note: TypeAlias = Callable[[str], None]  # shows the user one line
