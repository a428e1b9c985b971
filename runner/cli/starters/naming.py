"""A name for the runs on some data."""

import re
from collections.abc import Sequence
from pathlib import Path

_SPLIT = r"train(ing)?|test|val(id(ation)?)?"
_COMMON = "data|set|input|table|export|raw|all|csv|download|tmp|book|sheet|untitled|part"
_SAYS_NOTHING = re.compile(rf"(?i)(({_SPLIT}|{_COMMON})s?[\W_\d]*)*")


def run_name(path: Path, targets: Sequence[str]) -> str:
    """Return the data's own name. For one such as train.csv, return its folder's name and the target's."""
    stem = path.resolve().name.partition(".")[0]
    if not _SAYS_NOTHING.fullmatch(stem):
        return re.sub(rf"(?i)[-_ ]({_SPLIT})$|^({_SPLIT})[-_ ]", "", stem)
    folders = (folder for folder in path.resolve().parents[:2] if folder != Path.home())
    folder = next((each.name for each in folders if not _SAYS_NOTHING.fullmatch(each.name)), "")
    words = re.findall(r"\w+", " ".join([folder, *targets[:2]]))
    return "-".join(words)[:60] or "run"
