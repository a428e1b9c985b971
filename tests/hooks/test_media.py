"""`log_image`, `log_text` and `log_histogram`."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html

import runner
from runner.hooks.encoding import encode_histogram, encode_image
from tests.helpers import SMALL, assert_same_run, cli, resume, train

MARKUP = "<script>alert(1)</script> **not bold**\n\n![](http://localhost/x.png)"


class Show(runner.Hook):
    def __init__(self, fail_at=None):
        self.fail_at = fail_at

    def setup(self, context):
        context.log_text("note", "the same at every start")

    def trigger(self, context):
        kernel = context.model.weights[0]
        context.log_image("../<b>filters", kernel.numpy().T.reshape(-1, 8, 8))
        context.log_histogram("kernel", kernel)
        context.log_text("sample", f"{MARKUP} {self.fail_at if context.global_step == self.fail_at else ''}")
        if context.global_step == self.fail_at:
            raise RuntimeError("as good as a kill: the checkpoint is older than the media")

    def after_train(self, context):
        if context.status == "completed":
            context.log_text("end", "done")


def logged(path):
    lines = map(json.loads, Path(path, "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if line["kind"] == "media" and line["name"] != "note"]


def test_each_step_is_stored_once_and_reaches_tensorboard_and_the_report():
    whole = train(SMALL, "hooks.tensorboard=", hooks=[Show()])
    with pytest.raises(RuntimeError):
        train(SMALL, "hooks.tensorboard=", hooks=[Show(fail_at=20)], run_dir="run")
    run = resume(resume("run", hooks=[Show()], pause_at_step=25), hooks=[Show()])
    assert_same_run(run, whole)
    assert logged("run") == logged(whole.path)
    assert len(list(Path("run/media").iterdir())) == len(logged("run")) + 3  # a note for each start

    events = EventAccumulator(
        "run/tensorboard", tensor_size_guidance={"images": 9, "text": 9, "histograms": 9}
    ).Reload()
    for plugin, tag in (("images", "../<b>filters"), ("histograms", "kernel"), ("text", "sample")):
        assert tag in events.PluginTagToContent(plugin)
        assert [event.step for event in events.Tensors(tag)] == [10, 20, 30]
    assert [event.step for event in events.Tensors("end")] == [30]
    shown = markdown_to_safe_html(events.Tensors("sample")[0].tensor_proto.string_val[0])
    assert "**not bold**" in shown
    assert "<img" not in shown

    fork = runner.resume("run", into="fork", hooks=[Show()], quiet=True)
    assert cli("stats", fork.path, "--html", "page.html").exit_code == 0
    page = Path("page.html").read_text()
    assert (page.count('<img src="data:image/png'), page.count('<div class="bars">')) == (3, 3)
    assert "&lt;script&gt;alert(1)" in page
    assert not any(markup in page for markup in ("<script", "<b>"))


@pytest.mark.parametrize(
    ("value", "pixels"),
    [
        (np.array([[0, 200]], np.uint8), [[0, 200]]),
        ([[0.0, 0.2, np.nan]], [[0, 51, 0]]),
        ([[-1.0, 0.0, 1.0]], [[0, 128, 255]]),
        (np.ones((1, 1, 3), bool), [[[255, 255, 255]]]),
        (np.zeros((3, 1, 1, 1)), [[0, 255, 0], [255, 255, 255], [0, 255, 255]]),
        (Image.new("P", (1, 1)), [[[0, 0, 0]]]),
    ],
)
def test_pictures_keep_their_values_and_a_batch_becomes_a_grid(value, pixels):
    assert np.asarray(Image.open(io.BytesIO(encode_image(value)))).tolist() == pixels


@pytest.mark.parametrize("value", [np.zeros(5), np.zeros((2, 3, 8, 8)), "cat.png", np.zeros((0, 4))])
def test_what_is_no_picture_is_refused(value):
    with pytest.raises(ValueError, match=r"context\.log_image takes"):
        encode_image(value)


@pytest.mark.parametrize(("value", "total", "others"), [([1, 2, 2, np.inf], 3, 1), ([7, 7], 2, 0), ([np.nan], 0, 1)])
def test_a_histogram_counts_every_value(value, total, others):
    histogram = json.loads(encode_histogram(value))
    assert (sum(histogram["counts"]), histogram["non_finite"]) == (total, others)
