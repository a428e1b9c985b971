"""A pretrained backbone from keras-hub, for images or text, under a new output layer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from runner.aliases import Tensor
from runner.config.schema import Count, Fraction, NonNegative, Positive
from runner.data.loading import prefers_image_side
from runner.data.pixels import Pixels
from runner.data.quantiles import distributions, needs_quantiles
from runner.data.spec import DataSpec, named
from runner.errors import bad_setting
from runner.hub import FOR_IMAGES, FOR_TEXT, Preset, Revision
from runner.models.context import BuildContext
from runner.models.front import mark_front
from runner.models.parts import Widths, as_image, dense_layers, model_input, with_output_layer
from runner.plugins.registry import register_model

if TYPE_CHECKING:
    import keras


@register_model("pretrained")
@needs_quantiles
@prefers_image_side(224)
def pretrained(
    spec: DataSpec,
    context: BuildContext,
    preset: Preset | None = None,
    revision: Revision | None = None,
    frozen: bool = True,
    units: Widths = (),
    dropout: Fraction = 0.2,
    l2: NonNegative = 0.0,
    image_size: Count | None = None,
    pixel_max: Positive | None = None,
    max_tokens: Count | None = None,
    tokenizer: Literal["own", "keras_hub"] = "own",
) -> keras.Model:
    """A backbone for images or text from a hub or a folder, under new layers. Needs the extra `pretrained`.

    Args:
        preset: A hub's name for it, such as hf://timm/resnet18.a1_in1k, or a folder. By default, a small one.
        revision: The commit, branch or tag of a model on Hugging Face. The run records the commit.
        frozen: Only the new layers train, until the hook `unfreeze` says otherwise.
        units: The widths of dense layers between the backbone and the output layer.
        image_size: The side of the images that the backbone gets. By default, the one that it was trained on.
        pixel_max: The value of white, for images that are arrays of floats.
        max_tokens: A longer text is cut off. By default, at the backbone's own limit.
        tokenizer: The model's own tokenizer.json, or keras-hub's version of it, which differs on some texts.
    """
    import keras

    from runner.hub import images
    from runner.models.pretrained import text
    from runner.models.pretrained.backbone import make_backbone

    if spec.text_inputs:
        _refuse("text", image_size=image_size, pixel_max=pixel_max)
        inputs = spec.keras_inputs()
        backbone = make_backbone(
            preset or FOR_TEXT, revision, lambda name: text.load(name, max_tokens, tokenizer == "own"), context
        )
        encoded = [backbone(named(inputs)[name]) for name in spec.text_inputs]
        others = {name: x for name, x in named(inputs).items() if name not in spec.text_inputs}
    else:
        _refuse("images", max_tokens=max_tokens, tokenizer=None if tokenizer == "own" else tokenizer)
        pixels = Pixels.of(spec, pixel_max)
        inputs = model_input(spec)
        backbone = make_backbone(
            preset or FOR_IMAGES,
            revision,
            lambda name: images.load(name, pixels.shape, pixels.white, image_size, context.note),
            context,
        )
        encoded, others = [backbone(as_image(inputs, "pretrained"))], {}
    backbone.trainable = not frozen

    blocks = [*map(_standardised, encoded), *(each for name, x in others.items() for each in _columns(spec, name, x))]
    x = keras.layers.Concatenate()(blocks) if len(blocks) > 1 else blocks[0]  # [rows, features]
    x = keras.layers.Dropout(dropout)(x) if dropout else x
    model = with_output_layer(spec, inputs, dense_layers(x, units, "silu", dropout, False, l2), l2)
    return mark_front(model, [*encoded, *others.values()])


@dataclass(frozen=True)
class ExportNeeds:
    """What a backbone asks of an exported file and of its users. The exports know no more of backbones than this."""

    packages: tuple[str, ...] = ()  # whose classes Keras knows after the `keras_imports`
    keras_imports: str = ""  # lines of Python
    saved_model_imports: str = ""
    saved_model_refusal: str | None = None


def export_needs(layers: Sequence[keras.Layer], takes_text: bool) -> ExportNeeds:
    """Return what these layers need, which is nothing unless some are a backbone's."""
    refusal = None
    if any(getattr(layer, "runs_python", False) for layer in layers):
        cause = "A SavedModel can't hold the model's own tokenizer, and another would split some texts otherwise"
        refusal = f"{cause}. Export NAME.keras, or train with model.tokenizer=keras_hub."
    if not any(type(layer).__module__.startswith("keras_hub.") for layer in layers):
        return ExportNeeds(saved_model_refusal=refusal)
    text_operations = "import tensorflow_text\n" if takes_text else ""
    return ExportNeeds(("keras_hub.",), "import runner.models.pretrained.tokens\n", text_operations, refusal)


def _refuse(kind: str, **settings: object) -> None:
    """Refuse the settings that are given, although they are for the other kind of data."""
    for key, value in settings.items():
        if value is not None:
            raise bad_setting(("model", key), f"it has no meaning for {kind}. Remove it.")


def _standardised(features: Tensor) -> Tensor:
    """Give every backbone's features the same scale, so that one learning rate suits them all."""
    import keras

    return keras.layers.LayerNormalization(center=False, scale=False, epsilon=1e-6)(features)


def _columns(spec: DataSpec, name: str, x: Tensor) -> list[Tensor]:
    """Return the features of a table's columns beside its text."""
    from runner.models.tabular.embeddings import embed_vector

    if not (vector := distributions(spec).get(name)):
        raise bad_setting(("model", "name"), f"beside text, pretrained takes vectors of floats, which {name} is not.")
    return embed_vector(x, vector, sparsity=0.0, prefix=f"{name}_")
