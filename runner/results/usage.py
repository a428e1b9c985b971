"""What a run has used of its machines, from the samples in machine.jsonl."""

import json
from collections.abc import Iterator
from contextlib import suppress

from runner.aliases import JsonObject
from runner.rundir.folder import RunFolder

_MOST_POINTS = 300


def summarize_usage(folder: RunFolder) -> JsonObject | None:
    """Return the totals of a run and of all the runs inside it, and the curves of the one that has the longest."""
    each = [list(_samples(run)) for run in (folder, *folder.inner())]
    if not (samples := [sample for own in each for sample in own]):
        return None
    seconds = sum(sample["seconds"] for sample in samples)
    names = max((sample["gpus"] for sample in samples), key=len)
    return {
        "peak_memory_bytes": max(sample["peak_memory_bytes"] for sample in samples),
        "cpu_seconds": round(sum(sample["cpu_seconds"] for sample in samples), 3),
        "waiting_for_data": round(_seconds_of(samples, "waiting_for_data") / seconds, 4) if seconds else 0.0,
        "gpus": [
            {
                "name": name,
                "peak_memory_bytes": max(sample["values"].get(f"gpu{index}_memory_bytes", 0) for sample in samples),
                "gpu_seconds": round(_seconds_of(samples, f"gpu{index}_busy"), 3),
            }
            for index, name in enumerate(names)
        ],
        "history": _curves(max(each, key=len)),
    }


def _samples(run: RunFolder) -> Iterator[JsonObject]:
    """A line that a kill has cut short is skipped."""
    lines = run.machine_file.read_bytes().splitlines() if run.machine_file.is_file() else []
    for line in lines:
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            sample = json.loads(line)
            numbers = [sample[key] for key in ("step", "seconds", "cpu_seconds", "peak_memory_bytes")]
            if all(isinstance(each, int | float) for each in (*numbers, *sample["values"].values())):
                yield sample | {"gpus": [*sample["gpus"]]}


def _seconds_of(samples: list[JsonObject], share: str) -> float:
    return float(sum(sample["seconds"] * sample["values"].get(share, 0) for sample in samples))


def _curves(samples: list[JsonObject]) -> list[JsonObject]:
    """Steps that a resume has repeated count in the totals, but are drawn once."""
    rows: list[JsonObject] = []
    for sample in samples:
        while rows and rows[-1]["step"] > sample["step"]:
            rows.pop()
        if not rows or rows[-1]["step"] < sample["step"]:
            rows.append({"step": sample["step"], **sample["values"]})
    return rows[:: -(len(rows) // _MOST_POINTS + 1)][::-1]
