"""Fine-tuning SmolLM2 on Banking77 as conversations: the intents that it names, and the speed beside peft's.

    python benchmarks/chat.py intents DATA [--per-intent 30] [--threads 1]
    python benchmarks/chat.py speed DATA [--threads 1]

DATA is a folder with banking77-train.csv and banking77-test.csv. `speed` needs the environment of `make test-extras`.
"""

import argparse
import json
import re
import sys
import tempfile
from pathlib import Path

import polars as pl
from measuring import RUNNER, print_table, run

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PEERS = Path(__file__).with_name("peers")
TASK = "Name the intent of the bank customer's message."


def write_chats(path: Path, pairs: list[tuple[str, str]], systems: list[str]) -> Path:
    roles = ("system", "user", "assistant")
    chats = (zip(roles, (system, *pair), strict=True) for system, pair in zip(systems, pairs, strict=True))
    records = ({"messages": [{"role": role, "content": text} for role, text in each]} for each in chats)
    path.write_text("".join(json.dumps(each) + "\n" for each in records))
    return path


def sample(file: Path, per_intent: int) -> list[tuple[str, str]]:
    shuffled = pl.read_csv(file).sample(fraction=1, shuffle=True, seed=0)
    return shuffled.filter(pl.int_range(pl.len()).over("category") < per_intent).rows()


def named(reply: str, intents: set[str]) -> str | None:
    """The longest intent in a reply, with underscores or with spaces."""
    words = re.sub(r"[\W_]+", "_", reply.lower())
    return max((each for each in sorted(intents) if each.lower().strip("?") in words), key=len, default=None)


def intents(data: Path, folder: Path, per_intent: int, threads: int) -> None:
    from runner import runtime
    from runner.display.console import progress_console
    from runner.display.live.reporter import Reporter
    from runner.inference.blend import load_predictor
    from runner.inference.chat import Sampling
    from runner.inference.chat.replies import Replier
    from runner.inference.chat.tuned import TunedModel
    from runner.rundir.folder import RunFolder

    train, test = sample(data / "banking77-train.csv", per_intent), sample(data / "banking77-test.csv", 10)
    write_chats(folder / "train.jsonl", train, [TASK] * len(train))
    questions = write_chats(folder / "test.jsonl", test, [TASK] * len(test))
    splits = ["data.validation_fraction=0", "data.test_fraction=0"]
    run([RUNNER, "init", "train.jsonl", *splits], folder)
    cost = run(
        [RUNNER, "train", "config.yaml", "--run-dir", "run", "training.epochs=1", f"training.threads={threads}"], folder
    )

    runtime.choose_onednn("auto")
    runtime.import_tensorflow()
    runtime.set_threads(threads)
    model = TunedModel(load_predictor(RunFolder(folder / "run"), "last"), Reporter(progress_console()))
    replier, known = Replier(model), {intent for _, intent in test}

    def share() -> str:
        replies = replier.frame(questions, (), (), Sampling(max_tokens=24))["prediction"]
        return f"{sum(named(x, known) == intent for x, (_, intent) in zip(replies, test, strict=True)) / len(test):.3f}"

    after = share()
    with model.untuned():
        before = share()
    titles = ["trained on", "tested on", "before", "after", "CPU seconds to train", "peak MB"]
    print_table(
        [titles, [str(len(train)), str(len(test)), before, after, f"{cost.cpu_seconds:.0f}", f"{cost.megabytes:.0f}"]]
    )


def speed(data: Path, folder: Path, threads: int) -> None:
    pairs = sample(data / "banking77-train.csv", 1)
    words = " ".join(text for text, _ in sample(data / "banking77-train.csv", 10)).split()
    numbered = [f"{number}. {TASK}" for number in range(64)]  # so that no opening is shared
    # Conversations, the size of peft's batches and of ours, and our settings. Each batch has about as many tokens.
    cases = {
        "one system prompt": (write_chats(folder / "one.jsonl", pairs[:64], [TASK] * 64), 8, 1, []),
        "no common opening": (write_chats(folder / "own.jsonl", pairs[:64], numbered), 8, 2, []),
        "full rows": (write_chats(folder / "full.jsonl", full_rows(words, 8), [TASK] * 8), 2, 2, ["data.pack=false"]),
    }
    rows = [["conversations", "peft: tokens a CPU second", "runner", "ratio", "peft: peak MB", "runner", "ratio"]]
    for name, (file, their_batch, our_batch, settings) in cases.items():
        results = [file.with_name(f"{file.stem}-{side}.json") for side in ("peft", "runner")]
        python = Path(sys.prefix, "reference", "bin", "python")
        theirs = run([python, PEERS / "peft_chat.py", file, MODEL, str(their_batch), str(threads), results[0]], folder)
        ours = run(
            [
                sys.executable,
                PEERS / "runner_chat.py",
                file,
                MODEL,
                str(our_batch),
                str(threads),
                results[1],
                *settings,
            ],
            folder,
        )
        spent = [json.loads(each.read_text()) for each in results]
        rates, peaks = [spent[0]["tokens"] / each["cpu_seconds"] for each in spent], [theirs.megabytes, ours.megabytes]
        rows.append([name, *(cell for a, b in (rates, peaks) for cell in (f"{a:,.0f}", f"{b:,.0f}", f"{b / a:.2f}"))])
    print_table(rows)


def full_rows(words: list[str], count: int) -> list[tuple[str, str]]:
    """Questions and replies of 116 tokens each, so that no batch needs padding."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    whole = [
        word
        for word in words
        if word.isalpha() and len(tokenizer.encode(word)) == len(tokenizer.encode(f" {word}")) == 1
    ]
    texts = [" ".join(whole[start : start + 116]) for start in range(0, 2 * count * 116, 116)]
    return list(zip(texts[::2], texts[1::2], strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["intents", "speed"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--per-intent", type=int, default=30)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        if options.part == "intents":
            intents(options.data, Path(temporary), options.per_intent, options.threads)
        else:
            speed(options.data, Path(temporary), options.threads)
