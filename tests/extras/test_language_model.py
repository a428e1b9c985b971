"""Fine-tuning, replies and exports, against transformers and peft."""

import io
import json
import shutil
import signal
import subprocess
import time
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from safetensors.numpy import load_file

import runner
from runner.data.sources.chat.records import Conversation, Message
from runner.data.sources.chat.template import ChatTemplate
from runner.hub import FOR_CHAT
from runner.hub.language import LanguagePreset, architecture_in
from runner.models.language.decoder import Decoder
from tests.extras.chats import CHATS, COLOURS, chat, config_for, tune, write_chats
from tests.helpers import (
    Recorder,
    assert_resumes_exactly,
    assert_same_run,
    cli,
    command,
    files_with,
    resume,
    train,
    write,
)

QUESTIONS = [each[:-1] for each in CHATS]
ONE_STEP = ("model.lora=none", "optimizer.name=sgd", "optimizer.learning_rate=0.5", "training.epochs=1")


def examples_of(preset, chats):
    template = ChatTemplate(LanguagePreset(preset, None, print, print).files(), date.today())
    turns = ([Message(each["role"], each["content"], each["role"] == "assistant") for each in one] for one in chats)
    found = [template.example(Conversation("", each)) for each in turns]
    return [[each.tokens.tolist(), each.is_learned.astype(int).tolist()] for each in found]


def untrained(preset):
    source = LanguagePreset(preset, None, print, print)
    architecture = architecture_in(source.files())
    return Decoder(architecture, (array for _, array in source.weights(architecture)), (), 1, 1)


def succeeds(*arguments):
    result = cli(*arguments)
    assert result.exit_code == 0, result.stderr
    return result


@pytest.fixture(scope="module")
def tuned(presets, tmp_path_factory):
    """A Llama, whose padding token is its end token, that has learned the conversations by heart."""
    folder = tmp_path_factory.mktemp("tuned")
    preset = shutil.copytree(presets["llama"], folder / "preset")
    config = config_for(preset, write_chats(folder / "chats.jsonl"))
    return train(config, "training.epochs=40", "optimizer.schedule=cosine", run_dir=folder / "run")


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3"])
def test_the_tokens_and_those_that_are_learned_are_transformers(presets, reference, family):
    assert examples_of(presets[family], CHATS) == reference("tokens", presets[family], CHATS)


def test_a_start_token_from_both_the_template_and_the_tokenizer_stands_once(presets):
    assert [tokens.count(0) for tokens, _ in examples_of(presets["llama"], CHATS)] == [1] * len(CHATS)


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3", "gpt2"])
def test_the_base_and_both_exports_give_the_logits_of_transformers_and_peft(presets, reference, family):
    preset = presets[family]
    examples = examples_of(preset, CHATS)
    ids = max((tokens for tokens, _ in examples), key=len)
    base = np.array(reference("logits", preset, ids))
    np.testing.assert_allclose(untrained(preset)(np.array([ids]))[0], base, atol=1e-4)

    run = tune(preset, "model.lora={rank: 3, alpha: 5}")
    ours = run.load_model()(np.array([ids]))[0]
    assert np.abs(ours - base).max() > 0.5
    for form in ("transformers", "peft"):
        printed = succeeds("export", run.path, Path(form).resolve(), "--format", form).stdout
        np.testing.assert_allclose(ours, reference("logits", Path(form), ids), atol=1e-4)
        assert [each for each, _ in reference("tokens", Path(form), CHATS)] == [each for each, _ in examples]
        reference("run", printed.partition("in Python:")[2])
    scores = run.evaluate(split="train", baselines=True)
    assert scores["loss"] == pytest.approx(reference("loss", Path("peft"), examples), abs=1e-4)
    assert scores["baselines"]["untuned"]["loss"] == pytest.approx(reference("loss", preset, examples), abs=1e-4)
    replies = run.predict([{"messages": each} for each in QUESTIONS], max_tokens=6)["prediction"]
    assert replies.to_list() == reference("replies", Path("transformers"), QUESTIONS, 6)


@pytest.mark.parametrize(
    ("family", "overrides"),
    [
        ("llama", ["training.batch_size=99"]),
        ("gpt2", ["training.batch_size=99"]),
        ("qwen2", ["data.pack=false", "training.batch_size=99"]),
        ("qwen3", ["data.pack=false", "training.batch_size=6", "optimizer.gradient_accumulation_steps=4"]),
    ],
    ids=["packed", "packed with learned positions", "unpacked", "accumulated over unequal batches"],
)
def test_an_update_is_that_of_one_padded_batch_in_transformers(presets, reference, family, overrides):
    run, examples = tune(presets[family], *ONE_STEP, *overrides), examples_of(presets[family], CHATS)
    loss = reference("loss", presets[family], examples)
    assert (run.history[0]["loss"], run.history[0]["perplexity"]) == pytest.approx((loss, np.exp(loss)), rel=1e-5)
    ours = run.load_model().base.arrays()
    for name, expected in reference("stepped", presets[family], examples, 0.5).items():
        np.testing.assert_allclose(ours[name], expected, atol=1e-5, err_msg=name)
    scores = run.evaluate(split="train", baselines=True)
    assert scores["baselines"]["untuned"]["loss"] == pytest.approx(loss, abs=1e-4)
    assert run.evaluate(split="train")["loss"] == scores["loss"] < loss
    assert "an adapter can't hold" in cli("export", run.path, "adapter", "--format", "peft").stderr


def test_replicas_weight_their_rows_by_tokens(presets):
    one, several = (
        tune(presets["qwen2"], *ONE_STEP, "training.batch_size=4", distributed=each) for each in (False, True)
    )
    for ours, expected in zip(several.load_model().get_weights(), one.load_model().get_weights(), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-4)
    assert several.history[0]["loss"] == pytest.approx(one.history[0]["loss"], rel=1e-4)


def test_a_pause_within_an_accumulation_resumes_exactly_without_the_preset(presets):
    preset = shutil.copytree(presets["llama"], Path("preset"))
    settings = ("optimizer.gradient_accumulation_steps=3", "data.validation_fraction=0.2", "data.test_fraction=0.2")
    whole = assert_resumes_exactly(lambda **options: tune(preset, *settings, "training.batch_size=1", **options), 4)
    assert whole.stats["test"]["perplexity"] == pytest.approx(whole.evaluate()["perplexity"], rel=1e-5)
    paused = tune(preset, *settings, "training.batch_size=1", pause_at_step=2)
    shutil.rmtree(preset)
    assert_same_run(resume(paused), whole)
    assert whole.evaluate(baselines=True)["baselines"]["untuned"]["loss"] > 0


def test_a_killed_run_ends_with_the_same_weights(presets):
    config = config_for(presets["gpt2"], write_chats()) | {"training": {"epochs": 8, "batch_size": 2}}
    write("chat.yaml", json.dumps(config))
    with subprocess.Popen(command("train", "chat.yaml", "--run-dir", "killed", "--quiet")) as process:
        while process.poll() is None and not list(Path("killed/checkpoints").glob("step-*")):
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    whole = train("chat.yaml")
    assert runner.load_run("killed").stats["step"] < whole.stats["step"]
    assert_same_run(resume("killed"), whole)


def test_a_checkpoint_holds_only_what_trains_and_the_folder_no_conversation(tuned):
    for file in tuned.path.glob("checkpoints/step-*/*"):
        shapes = [each.shape for name, each in load_file(file).items() if name.startswith("model/")]
        assert len(shapes) == 14 and all(8 in each for each in shapes)
    assert len(list(tuned.path.glob("checkpoints/frozen-*"))) == 1
    assert not files_with("what colour is", under=tuned.path)


def test_replies_stop_although_the_padding_token_is_the_end_token(tuned):
    write_chats("questions.jsonl", [{"id": thing, "prompt": f"what colour is {thing}?"} for thing in COLOURS])
    result = succeeds("predict", tuned.path, "questions.jsonl", "--keep", "id")
    assert dict(pl.read_csv(io.StringIO(result.stdout)).rows()) == COLOURS
    assert "cut off" not in result.stderr
    result = succeeds("predict", tuned.path, "questions.jsonl", "--max-tokens", 3, "-o", "replies.jsonl")
    assert "1 of 4 replies were cut off by --max-tokens (3)" in result.stderr
    assert pl.read_ndjson("replies.jsonl")["prediction"].to_list() == ["green", "white", "black as the", "blue"]
    frame = pd.DataFrame({"messages": CHATS[:2]}, index=[7, 9])  # the last reply is taken off
    assert tuned.predict(frame)["prediction"].to_dict() == {7: "green", 9: "white"}


@pytest.mark.parametrize("temperature", [0, 3])
def test_a_batch_of_unequal_prompts_gives_the_replies_of_one_by_one(tuned, temperature):
    prompts = ["Hi", "what is it, I ask you today, that snow and coal have?", "grass", "Tell me now: Bye"]

    def replies(asked):
        return tuned.predict(asked, max_tokens=8, temperature=temperature)["prediction"].to_list()

    assert replies(prompts) == [replies([each])[0] for each in prompts]


def test_draws_repeat_for_a_seed_and_follow_the_models_probabilities(tuned):
    def replies(seed):
        return tuned.predict(["what colour is snow?"] * 600, max_tokens=1, temperature=0.7, seed=seed)["prediction"]

    assert replies(1).to_list() == replies(1).to_list() != replies(2).to_list()
    ((tokens, is_learned),) = examples_of(tuned.path / "source/model", [CHATS[1]])
    start = is_learned.index(1)
    odds = np.exp(tuned.load_model()(np.array([tokens[:start]]))[0, -1] / 0.7)
    expected = odds[tokens[start]] / odds.sum()
    assert 0.1 < expected < 0.9
    assert (replies(1) == "white").mean() == pytest.approx(expected, abs=0.06)


def test_evaluate_and_its_report_set_the_untuned_model_beside_the_tuned(tuned):
    write_chats("new.jsonl", [*CHATS[:6], chat("<script>alert(1)</script>", "no")])
    printed = succeeds("evaluate", tuned.path, "new.jsonl", "--html", "report.html").stdout
    assert "7 examples" in printed and "untuned" in printed and "perplexity" in printed
    page = Path("report.html").read_text()
    assert page.count("black as the night") == 2 and "&lt;script&gt;alert" in page
    assert "The model beats the untuned one in loss and perplexity." in succeeds("evaluate", tuned.path).stdout
    assert set(json.loads(succeeds("evaluate", tuned.path, "--json").stdout)) == {"loss", "perplexity"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["predict", "long.jsonl"], "long.jsonl:2: it has 30"),
        (["predict", "long.jsonl", "--interval", "0.9"], "replies with text, which has no intervals"),
        (["predict", "long.jsonl", "--temperature", "inf"], "--temperature and --seed 0 or more"),
        (["evaluate", "long.jsonl"], "needs one of: messages; conversations; prompt and completion"),
        (["evaluate", "--importance"], "are about a table's columns"),
        (["evaluate", "--by", "messages"], "are about a table's columns"),
        (["export", "model.keras"], "exported whole, to a folder"),
    ],
)
def test_what_a_language_model_cannot_do_is_refused(tuned, arguments, message):
    write_chats("long.jsonl", [{"prompt": "Hi"}, {"prompt": "^" * 298}])
    result = cli(arguments[0], tuned.path, *arguments[1:])
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


def test_hooks_sweeps_and_forks_work_as_for_any_model(presets, tuned):
    hook = Recorder("gradient_norm")
    run = tune(presets["llama"], f"training.init_from={tuned.path}", "training.monitor=perplexity", hooks=[hook])
    assert run.history[0]["loss"] < tuned.history[0]["loss"] / 2 and (hook.all("gradient_norm") > 0).all()
    assert resume(run, "training.epochs=3", into="fork").stats["step"] == run.stats["step"] * 3 // 2
    sweep = {"method": "grid", "parameters": {"model.lora.rank": [1, 4]}, "objective": "val_perplexity"}
    write("sweep.yaml", json.dumps(config_for(presets["gpt2"]) | {"sweep": sweep}))
    succeeds("sweep", "sweep.yaml", "data.validation_fraction=0.3", "--run-dir", "sweep", "--jobs", 1)
    assert "rank" in Path("sweep/best.yaml").read_text()


def test_the_default_model_is_read_as_transformers_reads_it(reference):
    name, chats = FOR_CHAT.removeprefix("hf://"), [*CHATS[-8:], chat("1234 + 5\u00a0678 … 한국어 😀", "  6912\n")]
    examples = examples_of(FOR_CHAT, chats)
    assert [each for each, _ in examples[:-1]] == [each for each, _ in reference("tokens", name, chats[:-1])]
    # AutoTokenizer drops a step of this model's tokenizer.json, which matters where two spaces precede a digit.
    assert examples[-1][0] == reference("tokens", name, chats[-1:], "PreTrainedTokenizerFast")[0][0]
    ids = examples[-1][0]
    np.testing.assert_allclose(untrained(FOR_CHAT)(np.array([ids]))[0], reference("logits", name, ids), atol=1e-3)
