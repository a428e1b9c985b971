"""The model for tables: an embedding for each number, and dense layers on those and the categories.

It is made of Keras's own layers and operations alone, so that an exported file loads without this package.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from runner.config.schema import Fraction, NonNegative
from runner.data.loading import counts_terms
from runner.data.quantiles import distributions, needs_quantiles
from runner.data.spec import DataSpec, named
from runner.data.targets.encoding import prior_logits
from runner.errors import bad_setting
from runner.models.parts import Widths, dense_layers, with_output_layer
from runner.plugins.registry import register_model

if TYPE_CHECKING:
    import keras

    from runner.aliases import Tensor


@register_model("tabular")
@needs_quantiles
@counts_terms
def tabular(
    spec: DataSpec, units: Widths = (128, 128, 128), dropout: Fraction = 0.15, sparsity: NonNegative = 0.005
) -> keras.Model:
    """Embeddings of a table's numbers, and dense layers on those and its categories."""
    import keras

    inputs = spec.keras_inputs()
    blocks = [block for name, x in named(inputs).items() for block in _feature_blocks(spec, name, x, dropout, sparsity)]
    features = keras.ops.concatenate(blocks, axis=-1)  # [rows, features]
    model = with_output_layer(spec, inputs, dense_layers(features, units, "relu", dropout, False, 0.0))
    for name, logits in prior_logits(spec).items():
        model.get_layer(name or "output").bias.assign(logits)
    return model


def _feature_blocks(spec: DataSpec, name: str, x: Tensor, dropout: float, sparsity: float) -> list[Tensor]:
    """Return what one of the model's inputs adds to the features, in blocks of the shape [rows, features]."""
    from runner.models.tabular.embeddings import embed_vector

    if spec.preprocessor == "table" and name in spec.text_inputs:
        from runner.models.tabular.text import embed_text

        return [embed_text(x, spec, name, dropout)]
    if vector := distributions(spec).get(name):
        return embed_vector(x, vector, sparsity, f"{name}_" if name else "")
    found = f"{spec.inputs[name].dtype} of the shape {spec.inputs[name].shape}"
    cause = f"tabular takes a table, or an array with a vector of floats in each row, but the inputs are {found}"
    raise bad_setting(("model", "name"), f"{cause}. Try mlp.")
