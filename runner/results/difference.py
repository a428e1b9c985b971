"""What differs between two runs, and where their curves part. It reads plain data only."""

import difflib
from collections.abc import Iterator
from dataclasses import asdict, dataclass

from runner.aliases import JsonObject
from runner.config.values import differences, show
from runner.results.summary import Summary, comparable_settings, summarize
from runner.rundir.folder import RunFolder

Pairs = dict[str, tuple[object, object]]  # the first run's value and the second's, with None for none

_OF_THE_MACHINE = ("training.threads", "training.onednn")
_NOT_SETTINGS = ("name", "tags", "flags")
_NOT_CURVES = ("step", "epoch", "seconds")


@dataclass(frozen=True)
class Parting:
    """The first logged step at which two runs have other values."""

    step: int
    values: Pairs
    member: str = ""  # the fold or the stage, as a relative path
    same_until: int | None = None  # the last step before it that both have logged


@dataclass(frozen=True)
class Difference:
    """All that differs between two runs."""

    settings: Pairs
    flags: Pairs
    code: dict[str, str]  # a unified diff for each file
    data: Pairs
    packages: Pairs
    machine: Pairs
    parting: Parting | None
    shared_steps: int  # how many both have logged
    steps: tuple[int, int]
    same_weights: bool
    inexact: list[str]

    def to_json(self) -> JsonObject:
        """Return what `runner diff --json` prints."""
        fields = asdict(self)
        return fields | {"first_step": self.parting.step if self.parting else None}

    def likely_causes(self) -> list[str]:
        """Return why two runs of one config may have parted, the likeliest first."""
        threads = {key: pair for key, pair in self.machine.items() if key in ("threads", "workers", "replicas")}
        processor = {key: pair for key, pair in self.machine.items() if key not in threads}
        found = {"the settings": self.settings | self.flags, "the data": self.data, "a package": self.packages}
        found |= {"the processor": processor, "the threads": threads}
        causes = [f"{name} ({', '.join(pairs)})" for name, pairs in found.items() if pairs]
        return causes + [f"the code ({', '.join(self.code)})"] * bool(self.code) + self.inexact


def diff(one: RunFolder, other: RunFolder) -> Difference:
    """Compare two runs."""
    first, second = (_facts(folder) for folder in (one, other))
    found = {key: differences(first[key], second[key]) for key in ("settings", "flags", "machine")}
    data = (differences(*map(_data, runs)) for _, *runs in _paired_runs(one, other) or [(".", one, other)])
    shared = first["packages"].keys() & second["packages"].keys()  # an earlier release recorded fewer
    parting, shared_steps = find_parting(one, other)
    return Difference(
        settings=_without_implied(found["settings"]),
        flags=found["flags"],
        code=_code(first["code"], second["code"]),
        data=next(filter(None, data), {}),
        packages={
            key: pair for key, pair in differences(first["packages"], second["packages"]).items() if key in shared
        },
        machine=found["machine"],
        parting=parting,
        shared_steps=shared_steps,
        steps=(first["step"], second["step"]),
        same_weights=first["weights"] == second["weights"] and any(first["weights"]),
        inexact=[*dict.fromkeys([*first["inexact"], *second["inexact"]])],
    )


def _facts(folder: RunFolder) -> JsonObject:
    summary, record = summarize(folder), next(iter(trained_runs(folder).values()), folder).read_record()
    settings = {key: each for key, each in comparable_settings(summary, folder).items() if not key.startswith("flags")}
    settings["changes"] = _changes(summary) or None
    threads = {key.partition(".")[2]: settings.pop(key, None) for key in _OF_THE_MACHINE}
    sources = sorted(folder.source.rglob("*.py"))
    return {
        "settings": settings,
        "flags": summary.get("flags") or {},
        "code": {file.relative_to(folder.source).as_posix(): file.read_text(errors="replace") for file in sources},
        "packages": record.packages | record.latest_launch["versions"],
        "machine": record.latest_launch["hardware"] | threads,
        "step": summary["step"],
        "weights": [each["weights_sha256"] for each in summary.get("stages") or [summary]],
        "inexact": summary["inexact"],
    }


def _data(run: RunFolder) -> JsonObject:
    record = run.read_record()
    fingerprint = record.data_fingerprint
    batches = {name: each["batches"] for name, each in fingerprint.get("samples", {}).items()}
    found = {"rows": record.rows, "splits": fingerprint.get("splits"), "files": fingerprint.get("files")}
    return {key: each for key, each in (found | {"first_batches": batches}).items() if each}


def _changes(summary: Summary) -> list[str]:
    """The same config is another run if it was reached by a change on the way."""
    made = (each for each in summary["changes"] if each["key"] not in _NOT_SETTINGS and not each.get("follows"))
    return [f"{each['key']}={show(each['new'])} at step {each['step']}" for each in made if each["key"][:5] != "data."]


def _without_implied(settings: Pairs) -> Pairs:
    """Leave out the settings that one run lacks only because it has another component."""
    renamed = tuple(key.removesuffix("name") for key, pair in settings.items() if key.endswith(".name") and all(pair))
    return {key: pair for key, pair in settings.items() if None not in pair or not key.startswith(renamed)}


def _code(first: dict[str, str], second: dict[str, str]) -> dict[str, str]:
    pairs = {name: (name, name) for name in first | second}
    gone, new = first.keys() - second.keys(), second.keys() - first.keys()
    if len(gone) == len(new) == 1:  # as train.py and train2.py
        old_name, new_name = gone.pop(), new.pop()
        pairs = {name: (old_name, new_name) if name == new_name else pair for name, pair in pairs.items()}
        del pairs[old_name]
    found = {}
    for name, (old, now) in pairs.items():
        texts = first.get(old, "").splitlines(), second.get(now, "").splitlines()
        found[name] = "\n".join(difflib.unified_diff(*texts, f"a/{old}", f"b/{now}", n=2, lineterm=""))
    return {name: text for name, text in found.items() if text}


def trained_runs(folder: RunFolder) -> dict[str, RunFolder]:
    """Return the runs with a log or weights of their own, by relative path: itself, or its folds or stages."""
    runs = [run for run in (folder, *folder.inner()) if run.holds_run()]
    runs = [run for run in runs if run.log.path.is_file() or run.checkpoints.exist()]
    runs.sort(key=lambda run: [part.zfill(9) for part in run.path.parts])
    return {run.path.relative_to(folder.path).as_posix(): run for run in runs}


def _paired_runs(one: RunFolder, other: RunFolder) -> list[tuple[str, RunFolder, RunFolder]]:
    """Return the folds or stages that both have, or else the first of each, as of a script's run and a config's."""
    first, second = trained_runs(one), trained_runs(other)
    firsts = [(".", *runs) for runs in zip(first.values(), second.values(), strict=False)][:1]
    return [(name, run, second[name]) for name, run in first.items() if name in second] or firsts


def find_parting(one: RunFolder, other: RunFolder, only: str | None = None) -> tuple[Parting | None, int]:
    """Return where the curves part, or that of the metric `only`, and how many steps both runs have logged."""
    partings, count = [], 0
    for name, *runs in _paired_runs(one, other):
        logs, last, has_parted = [run.log.read() for run in runs], None, False
        rows = (row for kind in ("training", "validation") for row in _shared_rows(logs[0][kind], logs[1][kind], only))
        for step, values in sorted(rows, key=lambda row: (row[0], not row[1])):
            if values and not has_parted:
                partings.append(Parting(step, values, "" if name == "." else name, last))
            count, last, has_parted = count + (step != last), step, has_parted or bool(values)
    in_order = partings if one.stages() else sorted(partings, key=lambda each: each.step)
    return next(iter(in_order), None), count


def _shared_rows(first: list[JsonObject], second: list[JsonObject], only: str | None) -> Iterator[tuple[int, Pairs]]:
    """Yield each step that both logs have, with the values that differ there."""
    theirs = {row["step"]: (row, before) for row, before in zip(second, [{}, *second], strict=False)}
    for row, before in zip(first, [{}, *first], strict=False):
        if row["step"] in theirs:
            other, other_before = theirs[row["step"]]
            # A training metric is a mean since the row before, so it compares only over the same steps.
            is_alike = before.get("step") == other_before.get("step")
            names = [name for name in row if name in other and name not in _NOT_CURVES and only in (None, name)]
            names = [name for name in names if is_alike or name.startswith(("val_", "learning_rate"))]
            yield row["step"], {name: (row[name], other[name]) for name in names if row[name] != other[name]}
