"""Conversations for the tiny language models, and the reference that those are compared with."""

import itertools
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import train

COLOURS = {"grass": "green", "snow": "white", "coal": "black as the night", "the sky": "blue"}
OPENINGS = ["", "Please, ", "Tell me now: ", "Ça va? 你好. ", "I have long wondered, and so I ask you today: "]


def chat(*turns, system=None):
    roles = zip(itertools.cycle(("user", "assistant")), turns)
    return [{"role": role, "content": text} for role, text in [*[("system", system)] * bool(system), *roles]]


CHATS = [chat(f"{opening}what colour is {thing}?", colour) for opening in OPENINGS for thing, colour in COLOURS.items()]
CHATS += [chat("Hi", " Hello!\n", "And snow?", "white", system="Be brief."), chat("Hi", "Hi", "Hi", "Hi", "Bye", "Bye")]


def write_chats(path="chats.jsonl", chats=CHATS):
    records = (each if isinstance(each, dict) else {"messages": each} for each in chats)
    Path(path).write_text("".join(json.dumps(each) + "\n" for each in records))
    return Path(path).resolve()


def config_for(preset, path="chats.jsonl"):
    return {
        "data": {"name": "chat", "path": str(path), "validation_fraction": 0, "test_fraction": 0, "max_tokens": 96},
        "model": {"name": "language_model", "preset": str(preset)},
        "optimizer": {"name": "adam", "learning_rate": 0.02},
        "training": {"epochs": 2, "batch_size": 2},
    }


def tune(preset, *overrides, **options):
    return train(config_for(preset, write_chats()), *overrides, **options)


class Reference:
    """Calls the functions of reference/server.py."""

    def __init__(self):
        python = Path(sys.prefix, "reference", "bin", "python")
        if not python.exists():
            pytest.fail(f"There is no {python}. `make test-extras` installs it.")
        server = Path(__file__).with_name("reference") / "server.py"
        self.process = subprocess.Popen([python, server], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def __call__(self, name, *arguments):
        print(json.dumps([name, *arguments], default=lambda path: str(path.resolve())), file=self.process.stdin)
        self.process.stdin.flush()
        answer = json.loads(self.process.stdout.readline())
        assert "error" not in answer, answer["error"]
        return answer["value"]
