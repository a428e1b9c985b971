"""Tiny presets with random weights, in folders as keras-hub saves them."""

import pytest

from runner.compat.keras_hub import keras_hub
from runner.models.building import own_session
from tests.extras.examples import OFFSET, SCALE, WORDS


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
