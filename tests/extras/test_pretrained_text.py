import json
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import polars as pl
import pytest
import tensorflow as tf
from tokenizers import Tokenizer

import runner
from tests.exports import usage
from tests.extras.examples import reviews
from tests.helpers import assert_same_run, cli, dry_run, resume, train
from tests.kernels import faults, tracing_for_a_gpu
from tests.pictures import colour_folder

AWKWARD = ["good\u00a0food", "well… fine", "한국 음식", "Café [SEP] ÜBER", "a\u200bb\tc", "x " * 600]
TOKEN_KEYS = "token_ids", "padding_mask"
TRAINING = {"optimizer": {"learning_rate": 0.03}, "training": {"epochs": 4, "batch_size": 16}}


def config(preset):
    reviews().write_csv("reviews.csv")
    data = {"name": "table", "path": "reviews.csv", "target": "mood", "columns": {"review": "text"}}
    return {"data": data, "model": {"name": "pretrained", "preset": preset}} | TRAINING


def test_text_beside_a_number_fine_tunes_resumes_and_exports_after_its_preset_is_gone(text_preset):
    settings = config(shutil.copytree(text_preset, Path("preset").absolute())), "hooks.unfreeze.at_epoch=3"
    whole, paused = train(*settings), train(*settings, pause_at_step=8)
    shutil.rmtree("preset")
    assert_same_run(resume(paused), whole)
    before, after = (whole.load_model(row["step"]).get_layer("backbone").weights[0] for row in whole.history[1:3])
    assert (before.numpy() != after.numpy()).any()
    for name in ("served", "m.keras"):
        result = cli("export", whole.path, name)
        assert "the largest difference is" in result.stdout, result.stderr
        subprocess.run([sys.executable, "-c", usage(result)], check=True)


def test_the_tokens_are_those_of_the_models_own_tokenizer_in_training_predict_and_the_export(transformers_preset):
    settings = config(shutil.copytree(transformers_preset, Path("preset").absolute())), "hooks.unfreeze.at_epoch=4"
    whole, paused = train(*settings), train(*settings, pause_at_step=8)
    shutil.rmtree("preset")
    assert_same_run(resume(paused), whole)

    own = Tokenizer.from_file(str(transformers_preset / "tokenizer.json"))
    own.padding = own.truncation = None
    tokens = whole.load_model().get_layer("backbone").get_layer("tokens")(tf.constant(AWKWARD))
    found = [ids[mask > 0].tolist() for ids, mask in zip(*(tokens[key].numpy() for key in TOKEN_KEYS), strict=True)]
    *expected, long = (own.compile().encode(text).ids for text in AWKWARD)
    assert found == [*expected, [*long[:511], long[-1]]]

    rows = pl.DataFrame({"review": AWKWARD, "nights": 1.0})
    result = cli("export", whole.path, "m.keras")
    subprocess.run([sys.executable, "-c", usage(result)], check=True)
    logits = keras.saving.load_model("m.keras")({each.name: tf.constant(each.to_list()) for each in rows})
    np.testing.assert_allclose(tf.sigmoid(logits)[:, 0], whole.predict(rows)["probability_sad"], atol=1e-5)
    refused = cli("export", whole.path, "served")
    assert refused.exit_code == 2 and "own tokenizer" in refused.stderr and not Path("served").exists()


def test_a_model_without_its_tokenizer_is_refused_unless_that_of_keras_hub_is_asked_for(transformers_preset):
    preset = shutil.copytree(transformers_preset, Path("preset").absolute())
    (preset / "tokenizer.json").unlink()
    with pytest.raises(runner.ConfigError, match=r"has no tokenizer\.json"):
        train(config(preset))
    run = train(config(preset), "model.tokenizer=keras_hub", "training.epochs=1")
    assert "the largest difference is" in cli("export", run.path, "served").stdout


CODE = [
    {"module": "keras.layers", "class_name": "Lambda", "config": {}},
    {"class_name": "Dense", "config": {"units": 1}},
    {"module": "keras.layers", "class_name": "TFSMLayer", "config": {"filepath": "."}},
    {"module": "this", "class_name": "Dense", "config": {}},
    {"module": "keras_hub.src.models.not_loaded", "class_name": "Dense", "config": {}},
    {"class_name": "__lambda__", "config": {"value": ""}},
    {"module": "keras.utils", "class_name": "function", "config": "get_file"},
]


def test_a_stored_backbone_and_a_preset_can_name_no_code(text_preset):
    run = train(config(text_preset), "training.epochs=1")
    preset = shutil.copytree(text_preset, Path("preset").absolute())
    files = {
        file: json.loads(file.read_text()) for file in (run.path / "source/model/backbone.json", preset / "config.json")
    }
    for layer in CODE:
        for file, stored in files.items():
            layers = [*stored["config"].get("layers", []), layer]
            file.write_text(json.dumps(stored | {"config": stored["config"] | {"layers": layers}}))
        with pytest.raises(runner.RunnerError, match="which could run code"):
            runner.load_run(run.path).load_model()
        with pytest.raises(runner.ConfigError, match="which could run code"):
            train(config(preset))


def test_minilm_from_init_knows_words_that_training_never_had():
    reviews(60).drop("nights").write_csv("reviews.csv")
    assert cli("init", "reviews.csv", "--target", "mood", "model=pretrained").exit_code == 0
    new = pl.DataFrame({"review": ["the dinner was wonderful", "the dinner was terrible"]})
    assert train("config.yaml").predict(new)["prediction"].to_list() == ["glad", "sad"]


def test_each_operation_of_a_backbone_runs_on_a_gpu_or_is_placed_on_the_cpu(text_preset, image_preset):
    pictures = {"name": "image_folder", "path": colour_folder("pictures"), "size": 16}
    for each in (config(text_preset), {"data": pictures, "model": {"name": "pretrained", "preset": image_preset}}):
        with tracing_for_a_gpu() as graphs:
            dry_run(each, "model.frozen=false")
        assert faults(graphs) == set()
