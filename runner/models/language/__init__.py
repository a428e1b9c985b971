"""A pretrained language model, to be fine-tuned on conversations."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

import pydantic

from runner.config.schema import Count, Positive
from runner.data.loading import reads_chat
from runner.data.spec import DataSpec
from runner.errors import bad_setting, suggest
from runner.hub import FOR_CHAT, Preset, Revision
from runner.hub.architecture import Architecture
from runner.hub.language import LanguagePreset, architecture_in, explaining_preset
from runner.models.context import BuildContext
from runner.plugins.registry import register_model
from runner.rundir.tensor_file import digest_of

if TYPE_CHECKING:
    import keras

BASE_DIGEST = "weights.sha256"  # among the run's files: that of the preset's weights, before any training


@pydantic.with_config(pydantic.ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class Lora:
    """The low-rank adapters that train in place of the model's own weights (Hu and others, 2021)."""

    rank: Count = 8
    alpha: Positive | None = None  # by default, twice the rank
    targets: Annotated[list[str] | None, pydantic.BeforeValidator(lambda x: [x] if isinstance(x, str) else x)] = None


def _none_if_off(value: object) -> object:
    """`none`, `false` and `null` all train the weights themselves, and `true` takes the default adapters."""
    return {} if value is True else "none" if value in (None, False) or str(value).lower() == "none" else value


@register_model("language_model")
@reads_chat
def language_model(
    spec: DataSpec,
    context: BuildContext,
    preset: Preset = FOR_CHAT,
    revision: Revision | None = None,
    lora: Annotated[Lora | Literal["none"], pydantic.BeforeValidator(_none_if_off)] = Lora(),
) -> keras.Model:
    """A language model of the Llama, Qwen or GPT-2 family, for the data `chat`. Needs the extra `pretrained`.

    Args:
        preset: hf://OWNER/NAME on Hugging Face, or a folder with the same files.
        revision: The commit, branch or tag of a model on Hugging Face. The run records the commit.
        lora: The adapters' `rank`, `alpha` and `targets`, or `none` to train all the weights.
    """
    import keras

    from runner.models.language.decoder import Decoder

    if spec.preprocessor != "chat":
        raise bad_setting(("model", "name"), "language_model takes conversations. Set data.name to chat.")
    if keras.config.dtype_policy().name != "float32":
        raise bad_setting(("training", "dtype_policy"), "language_model computes in float32 only.")
    source = None if context.files else LanguagePreset(preset, revision, context.note, context.progress)
    context.files.update(source.files() if source else {})
    with explaining_preset(preset):
        architecture = architecture_in(context.files)
    values = (array for _, array in source.weights(architecture)) if source else None
    adapted, settings = (_adapted(architecture, lora.targets), lora) if isinstance(lora, Lora) else ([], Lora())
    model = Decoder(architecture, values, adapted, settings.rank, settings.alpha or 2 * settings.rank)
    if source:
        context.files[BASE_DIGEST] = digest_of(model.base.arrays().values()).encode()
        context.resolved.update({"revision": source.downloads.commit} if source.downloads.commit else {})
    return model


def _adapted(architecture: Architecture, targets: list[str] | None) -> list[str]:
    """Return the linear modules whose names end in one of the targets. By default, all of a block's."""
    kinds = {name: name.rpartition(".")[2] for name in architecture.linear_modules()}
    for target in [""] if targets == [] else targets or ():
        if target not in kinds.values():
            advice = suggest(target, dict.fromkeys(kinds.values()))
            raise bad_setting(("model", "lora", "targets"), f"the model has no linear module {target!r}. {advice}")
    return [name for name, kind in kinds.items() if targets is None or kind in targets]
