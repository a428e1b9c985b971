"""Reading conversations, and what is refused."""

import json
import shutil
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import runner
from runner.config.compose import compose
from runner.config.sections import check_config
from runner.data.prepare import prepare_data
from runner.data.sources.chat.records import Conversation, Message
from runner.data.sources.chat.template import ChatTemplate
from runner.data.spec import LoadContext
from runner.hub.language import LanguagePreset
from tests.extras.chats import CHATS, chat, config_for, tune, write_chats
from tests.helpers import cli, train, write

PAIRS = [('Add these.\n\n1, "2"', "3.0"), ("Count.\n\n[1, 2]", "007"), ("Größe?\n\nß", "NA")]
MESSAGES = [{"messages": chat(*each)} for each in PAIRS]
LAYOUTS = {
    "messages": MESSAGES,
    "ShareGPT": [{"conversations": [{"from": "human", "value": a}, {"from": "gpt", "value": b}]} for a, b in PAIRS],
    "prompt": [{"prompt": a, "completion": b} for a, b in PAIRS],
    "prompt as messages": [{"prompt": chat(a), "completion": chat(a, b)[1:]} for a, b in PAIRS],
    "Alpaca": [dict(zip(("instruction", "input", "output"), [*a.split("\n\n"), b], strict=True)) for a, b in PAIRS],
}


def prepared(preset, path="chats.jsonl", *overrides):
    document = compose(config_for(preset, path), overrides)
    return prepare_data(check_config(document), LoadContext(keeps_raw=True))


def marked(preset, messages, **files):
    template = ChatTemplate(LanguagePreset(preset, None, print, print).files() | files, date(2020, 1, 2))
    turns = [Message(each["role"], each["content"], each["role"] == "assistant") for each in messages]
    return template.marked(template.example(Conversation("here", turns)))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_and_format_gives_the_same_rows(presets, layout):
    expected = prepared(presets["qwen2"], write_chats("expected.jsonl", MESSAGES)).fingerprint.splits
    write_chats("a.jsonl", LAYOUTS[layout])
    write("a.json", json.dumps(LAYOUTS[layout], indent=2))
    pl.DataFrame(LAYOUTS[layout]).write_parquet("a.parquet")
    pd.DataFrame(LAYOUTS[layout]).to_csv("a.csv", index=False)
    for name in ("a.jsonl", "a.json", "a.parquet", "a.csv"):
        assert prepared(presets["qwen2"], name).fingerprint.splits == expected, name
        result = cli("init", name, f"model.preset={presets['qwen2']}", "-o", f"{name}.yaml")
        assert compose(f"{name}.yaml").values["data"]["name"] == "chat", result.stderr


def test_init_writes_a_config_whose_dry_run_shows_what_is_learned_and_what_is_cut(presets):
    long_question, long_reply = chat("^" * 80, "no"), chat("Hi", "^" * 80)
    write_chats("chats.jsonl", [*[chat(f"Hi \x1b[2J{n}", "green") for n in range(20)], long_question, long_reply])
    assert cli("init", "chats.jsonl", f"model.preset={presets['llama']}", "data.max_tokens=60").exit_code == 0
    result = cli("train", "config.yaml", "--dry-run")
    assert "<|open|>assistant\n[[green<|close|>]]" in result.stdout and "\x1b" not in result.stdout
    assert "1 cut short, and 1 left out" in result.stderr and "chats.jsonl:21" in result.stderr
    assert all(np.isfinite(row["loss"]) for row in train("config.yaml").history)
    assert cli("init", "chats.jsonl", "--target", "messages", "-o", "table.yaml").exit_code == 2  # as a table


def test_packing_keeps_each_conversation_whole_and_copies_in_one_split(presets):
    write_chats(chats=CHATS * 3)
    data = prepared(presets["llama"], "chats.jsonl", "data.validation_fraction=0.3")
    train_set, held_out = ({str(each.messages) for each in rows.conversations} for rows in data.source.raw.values())
    assert len(train_set | held_out) == len(CHATS) and not train_set & held_out
    assert data.rows["train"] < len(train_set) * 3 / 2 and data.spec.input_shape["tokens"][0] <= 96


def test_a_last_prompt_that_looks_like_a_row_of_totals_is_kept(presets):
    write("chats.csv", "prompt,completion\nHi,Ho\nTotal,7\n")
    assert len(prepared(presets["llama"], "chats.csv").source.raw["train"].conversations) == 2


def test_only_the_completion_and_replies_with_a_weight_are_learned(presets):
    turns = chat("Hi", "green", "Bye", "white")
    weighted = [each | {"weight": int(index == 3)} for index, each in enumerate(turns)]
    write_chats(chats=[{"prompt": turns[:3], "completion": "white"}, {"messages": weighted}])
    for example in prepared(presets["llama"]).source.raw["train"].layout.examples:
        assert example.is_learned.sum() == 2


def test_a_template_without_an_end_token_gets_one_after_the_last_reply(presets):
    source = b"{{ strftime_now('%Y') }}{% for m in messages %}|{{ m.role }}\n{{ m.content }}{% endfor %}"
    source += b"{{ '|assistant\n' if add_generation_prompt }}"
    text = marked(presets["gpt2"], chat("Hi", "blue"), **{"chat_template.jinja": source})
    assert text == "2020|user\nHi|assistant\n[[blue</s>]]"
    assert marked(presets["gpt2"], chat("Hi", "blue")) == "User:\nHi\nAssistant:\n[[blue</s>]]\n"


def test_a_template_runs_in_a_sandbox(presets):
    with pytest.raises(ValueError, match="unsafe"):
        marked(presets["gpt2"], CHATS[0], **{"chat_template.jinja": b"{{ messages.__class__.__mro__ }}"})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"messages": [', "not valid JSON"),
        ('{"text": "Hi"}', "'messages' is missing or empty"),
        ('{"messages": "Hi"}', "'messages' should be a list of messages, not 'Hi'"),
        ('{"messages": ["Hi"]}', "message 1 of 'messages' should have a role and a content"),
        (chat("Hi"), "it has no message from the assistant"),
        (chat("Hi", "Ho")[1:], "it has no message from the user"),
        (chat("Hi", " "), "message 2, the assistant's, is empty"),
        (chat("Hi", None), "message 2 of 'messages' has no content"),
        (chat([{"type": "image"}], "Ho"), "the content of message 1 of 'messages' should be text"),
        (chat("\ud83d", "Ho"), "the content of message 1 of 'messages' should be text"),
        ([{"role": "asistant", "content": "Ho"}], "message 1 of 'messages' has the role 'asistant'. Did you mean"),
        ([*chat("Hi"), {"role": "assistant", "tool_calls": [{}]}], "message 2 of 'messages' is about a tool"),
    ],
)
def test_a_bad_record_gets_its_line_and_cause(presets, line, message):
    line = line if isinstance(line, str) else json.dumps({"messages": line})
    Path("chats.jsonl").write_text(f"{json.dumps(MESSAGES[0])}\n\n{line}\n")
    result = cli("init", "chats.jsonl", f"model.preset={presets['gpt2']}")
    assert (result.exit_code, f"chats.jsonl:3: {message}" in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "gemma2"}, "its model_type is 'gemma2', and only these are supported: llama, qwen2"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "its rope_type 'yarn' is not supported"),
        ({"use_sliding_window": True}, "sets use_sliding_window"),
        ({"intermediate_size": 50}, r"gate_proj.weight is float32 \(48, 32\), but its config needs floats \(50, 32\)"),
        ({"vocab_size": 10}, "its tokenizer has more tokens than the 10 of its config"),
    ],
)
def test_a_model_that_would_be_computed_wrongly_is_refused(presets, change, message):
    config = shutil.copytree(presets["qwen2"], Path("preset")) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(runner.RunnerError, match=f"model.preset: .*{message}"):
        tune("preset")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("data.max_tokens=3", "before the assistant speaks"),
        ("model=mlp", "conversations need the model language_model"),
        ("data=digits", "language_model takes conversations"),
        ("model.lora.targets=qproj", "no linear module 'qproj'. Did you mean 'q_proj'"),
        ("model.lora.r=4", "model.lora.r"),
        ("training.loss=mse", "language_model has its own"),
        ("training.metrics=accuracy", "language_model has its own"),
        ("training.dtype_policy=mixed_bfloat16", "float32 only"),
        ("training.compile=xla", "Use `graph`"),
        ("blend=[model, linear]", "blend|no mean"),
        ("training.calibrate=true", "training.calibrate"),
        ("data.positive=a", "data.positive"),
        ("cross_validation.folds=2", "no mean to reply with"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(presets, setting, message):
    with pytest.raises(runner.RunnerError, match=message):
        tune(presets["qwen2"], setting)
