"""Tiny presets with random weights, in folders."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file, save_file

from runner.internals.keras_hub import keras_hub
from runner.models.building import own_session
from tests.extras.chats import CHATS, Reference
from tests.extras.examples import MINILM, OFFSET, SCALE, WORDS


@pytest.fixture(scope="session")
def image_preset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resnet")
    with own_session(0, "float32"):
        keras_hub.models.ResNetBackbone([64], [3], [64], [1], [1], "basic_block").save_to_preset(str(folder))
        keras_hub.layers.ResNetImageConverter((16, 16), SCALE, OFFSET).save_to_preset(str(folder))
    return folder


@pytest.fixture(scope="session")
def text_preset(tmp_path_factory):
    folder, vocabulary = tmp_path_factory.mktemp("bert"), ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    with own_session(0, "float32"):
        keras_hub.models.BertBackbone(len(vocabulary), 1, 2, 16, 16, max_sequence_length=12).save_to_preset(str(folder))
        keras_hub.models.BertTokenizer(vocabulary, lowercase=True).save_to_preset(str(folder))
    return folder


@pytest.fixture(scope="session")
def transformers_preset(tmp_path_factory):
    """MiniLM's tokenizer before a tiny BERT, in the files of Transformers."""
    folder, width = tmp_path_factory.mktemp("transformers"), 8
    for name in ("tokenizer.json", "tokenizer_config.json", "vocab.txt"):
        shutil.copy(hf_hub_download(MINILM, name), folder / name)
    sizes = {"hidden_size": width, "intermediate_size": width, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = json.loads(Path(hf_hub_download(MINILM, "config.json")).read_text()) | sizes
    (folder / "config.json").write_text(json.dumps(config))
    generator, real = np.random.default_rng(0), load_file(hf_hub_download(MINILM, "model.safetensors"))
    shapes = {name: [width if size in (384, 1536) else size for size in each.shape] for name, each in real.items()}
    weights = {name: generator.normal(size=shape).astype("float32") for name, shape in shapes.items()}
    save_file(weights, folder / "model.safetensors")
    return folder


@pytest.fixture(scope="session")
def reference():
    found = Reference()
    with found.process:
        yield found


@pytest.fixture(scope="session")
def presets(reference, tmp_path_factory):
    """A language model of each family, as Transformers saves it."""
    folders = {family: tmp_path_factory.mktemp(family) for family in ("llama", "qwen2", "qwen3", "gpt2")}
    for family, folder in folders.items():
        reference("build", folder, family, [f"{each['role']}\n{each['content']}" for chat in CHATS for each in chat])
    return folders
