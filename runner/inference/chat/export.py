"""`export` for a language model: a folder that Transformers loads, or an adapter that peft loads."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from runner.aliases import Array, JsonObject
from runner.data.sources.chat.records import USER, Conversation, Message
from runner.data.spec import no_progress
from runner.display.live.reporter import Reporter
from runner.errors import RunnerError, UsageError
from runner.hub import language
from runner.hub.language import LanguagePreset, architecture_in, json_in
from runner.inference.chat.tuned import TunedModel
from runner.inference.predictor import Predictor
from runner.rundir import tensor_file
from runner.rundir.atomic import replacing

_ADAPTER, _ADAPTER_CONFIG, _PEFT_PREFIX = "adapter_model.safetensors", "adapter_config.json", "base_model.model."
_TOLERANCE = 1e-3  # times the largest logit, if that is above 1
_QUESTION = Conversation("The export's check", [Message(USER, "What does this do?")])
_USAGE = """\
from {package} import {loader}
from transformers import AutoTokenizer
model = {loader}.from_pretrained({folder!r}, dtype="float32")
tokenizer = AutoTokenizer.from_pretrained({folder!r})
messages = [{{"role": "user", "content": "Hello"}}]
inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
print(tokenizer.decode(model.generate(**inputs, max_new_tokens=50, eos_token_id={ends})[0]))"""


def export_chat(predictor: Predictor, output: Path, as_adapter: bool, part: str | None, reporter: Reporter) -> str:
    """Write the folder, and return what to tell the user. It is kept only if it reads back to the run's logits."""
    if part or output.suffix.lower() in (".keras", ".onnx", ".tflite"):
        raise UsageError("A language model is exported whole, to a folder, with --format transformers or peft.")
    model = TunedModel(predictor, reporter)
    if as_adapter and not (model.decoder.adapted and model.has_presets_weights):
        cause = "This run has trained the model's own weights, which an adapter can't hold"
        raise UsageError(f"{cause}. Use --format transformers.")
    with replacing(output) as folder:
        folder.mkdir()
        _write_tokenizer(model, folder)
        read_back = _write_adapter(model, folder) if as_adapter else _write_merged(model, folder)
        difference = _compare(model, read_back)
    package, loader = ("peft", "AutoPeftModelForCausalLM") if as_adapter else ("transformers", "AutoModelForCausalLM")
    kind = f"an adapter for {model.preset[0]}" if as_adapter else "the whole model"
    return (
        f"Wrote {output}, from {model.predictor.describe_checkpoint()}: {kind}, with its tokenizer and chat template.\n"
        f"Read back and checked against the run: the logits differ by at most {difference:.2g}.\n"
        "To use it in Python:\n\n"
    ) + _USAGE.format(package=package, loader=loader, folder=str(output), ends=model.template.ends)


def _write_tokenizer(model: TunedModel, folder: Path) -> None:
    """Without a class of its own, Transformers runs tokenizer.json as it is, and so gives training's tokens."""
    for name in model.files.keys() & {language.TOKENIZER, language.SPECIAL_TOKENS}:
        (folder / name).write_bytes(model.files[name])
    settings = _without(json_in(model.files, language.TOKENIZER_CONFIG), "auto_map", "chat_template")
    settings |= {"tokenizer_class": "PreTrainedTokenizerFast", **model.template.names}
    _write_json(folder / language.TOKENIZER_CONFIG, settings)
    (folder / language.TEMPLATE).write_text(model.template.source, "utf-8")


def _write_merged(model: TunedModel, folder: Path) -> dict[str, Array]:
    """Keep float32, since 16 bits would round away much of what a small adapter has learned."""
    config = _without(json_in(model.files, language.CONFIG), "auto_map", "_name_or_path")
    _write_json(folder / language.CONFIG, config | {"dtype": "float32", "torch_dtype": "float32"})
    generation = _without(json_in(model.files, language.GENERATION_CONFIG), "_from_model_config")
    _write_json(folder / language.GENERATION_CONFIG, generation | {"eos_token_id": model.template.ends})
    _write_arrays(folder / language.WEIGHTS, model.decoder.merged(model.decoder.adapters()))
    written = LanguagePreset(folder, None, no_progress, no_progress)
    return dict(written.weights(architecture_in(written.files())))


def _write_adapter(model: TunedModel, folder: Path) -> dict[str, Array]:
    decoder, (preset, revision) = model.decoder, model.preset
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": preset.removeprefix("hf://"),
        "revision": revision,
        "r": decoder.rank,
        "lora_alpha": int(decoder.alpha) if decoder.alpha % 1 == 0 else decoder.alpha,
        "target_modules": sorted({name.rpartition(".")[2] for name in decoder.adapted}),
        "fan_in_fan_out": model.architecture.is_gpt2,
        "inference_mode": True,
    }
    _write_json(folder / _ADAPTER_CONFIG, config)
    _write_arrays(folder / _ADAPTER, {_PEFT_PREFIX + name: each for name, each in decoder.adapters().items()})
    return decoder.merged(
        {name.removeprefix(_PEFT_PREFIX): each for name, each in load_file(folder / _ADAPTER).items()}
    )


def _compare(model: TunedModel, merged: dict[str, Array]) -> float:
    """Return how far the logits of these weights, without adapters, are from the run's."""
    tokens = model.template.prompt(_QUESTION)[None, : model.architecture.context]
    expected = np.asarray(model.decoder(tokens))
    with model.decoder.holding(merged):
        difference = float(np.abs(np.asarray(model.decoder(tokens)) - expected).max())
    if not difference <= _TOLERANCE * max(1, np.abs(expected).max()):
        raise RunnerError(f"Nothing was written: the export's logits differ from the run's by {difference:.2g}.")
    return difference


def _without(settings: JsonObject, *keys: str) -> JsonObject:
    return {key: value for key, value in settings.items() if key not in keys}


def _write_json(path: Path, content: object) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n")


def _write_arrays(path: Path, arrays: dict[str, Array]) -> None:
    tensor_file.save(path, arrays, {"format": "pt"})
