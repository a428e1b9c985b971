import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl

from runner.display.console import progress_console
from runner.display.live.reporter import Reporter
from runner.training import start
from runner.training.launch import Launch
from tests.exports import usage
from tests.extras.examples import reviews
from tests.helpers import assert_same_run, cli, resume, train
from tests.kernels import faults, tracing_for_a_gpu
from tests.pictures import colour_folder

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


def test_minilm_from_init_knows_words_that_training_never_had():
    reviews(60).drop("nights").write_csv("reviews.csv")
    assert cli("init", "reviews.csv", "--target", "mood", "model=pretrained").exit_code == 0
    new = pl.DataFrame({"review": ["the dinner was wonderful", "the dinner was terrible"]})
    assert train("config.yaml").predict(new)["prediction"].to_list() == ["glad", "sad"]


def test_each_operation_of_a_backbone_runs_on_a_gpu_or_is_placed_on_the_cpu(text_preset, image_preset):
    pictures = {"name": "image_folder", "path": colour_folder("pictures"), "size": 16}
    for each in (config(text_preset), {"data": pictures, "model": {"name": "pretrained", "preset": image_preset}}):
        with tracing_for_a_gpu() as graphs:
            start.dry_run(each, ["model.frozen=false"], None, Launch(Reporter(progress_console()), []))
        assert faults(graphs) == set()
