"""Whose a file is. Nothing that we write replaces one that belongs to the user's data, or to a run.

Every command that writes to a path of the user's choice asks `require_replaceable` first.
"""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from runner import user_state
from runner.config.document import walk
from runner.errors import RunnerError, UsageError
from runner.rundir.atomic import file_digest
from runner.rundir.folder import OWN_NAMES, RunFolder
from runner.rundir.lock import is_held, is_lock_file
from runner.rundir.sweep_folder import SweepFolder

_SWEEP_NAMES = {"sweep.json", "trials.json", "journal.log", "best.yaml", "source", "mlflow", "mirror.json"}
_READ_IN_FOLDERS = (".parquet", ".png")  # what we write, and a source would take for one of its folder's examples


def require_replaceable(output: Path, runs: Iterable[Path] = (), inputs: Iterable[Path] = ()) -> None:
    """Refuse to write a file of any run, one of `inputs`, or data that one of `runs` was trained on.

    Links are followed, and training data is known by its content too, so it is safe after a move.
    """
    if owner := next(_owners(output, list(runs), inputs), None):
        raise UsageError(f"{output} is {owner}, and is left as it is. Choose another name.")


def _owners(output: Path, runs: list[Path], inputs: Iterable[Path]) -> Iterator[str]:
    real = output.resolve()
    yield from ("the input" for each in inputs if _is_read_as(real, each))
    for path in (output.parent.resolve() / output.name, real):
        yield from (f"a file of the run in {folder}" for folder in path.parents if _is_part_of(path, folder))
    digest = file_digest(real)[:16] if real.is_file() and runs else None
    for run in runs:
        with suppress(RunnerError):  # no run, or a damaged one, which the command itself reports
            paths, digests = _data_of(run)
            if digest in digests or any(_is_read_as(real, each) for each in paths):
                yield f"data that {run} was trained on"


def _is_read_as(file: Path, source: Path) -> bool:
    if source.is_dir():
        is_example = file.suffix.lower() in _READ_IN_FOLDERS or (file.suffix.lower() == ".npz" and file.exists())
        return is_example and file.is_relative_to(source.resolve())
    return file.exists() and source.exists() and file.samefile(source)


def _is_part_of(path: Path, folder: Path) -> bool:
    """Whether a run or a sweep in `folder` keeps this path for itself. A report beside its files is the user's."""
    name = path.relative_to(folder).parts[0]
    if SweepFolder(folder).holds_sweep():
        return name in _SWEEP_NAMES
    is_kept = name in OWN_NAMES or is_lock_file(name) or path.parent.name == name == "folds"
    return is_kept and RunFolder(folder).holds_run()


def _data_of(run: Path) -> tuple[list[Path], list[str]]:
    """Return the paths in the `data` section of a run or a sweep, and the digests of the files that it read."""
    if (sweep := SweepFolder(run)).holds_sweep():
        began = sweep.read_record()
        section, fingerprint = began.document["values"].get("data"), began.checked.get("data_fingerprint", {})
    else:
        record = RunFolder(run).read_record()
        section, fingerprint = record.config.get("data", {}), record.data_fingerprint
    texts = (os.path.expandvars(each.replace("${env:", "${")) for _, each in walk(section) if isinstance(each, str))
    return [Path(each) for each in texts if "/" in each], fingerprint.get("files", "").split()


def claim(pattern: Path, run: RunFolder) -> bool:
    """Make a path outside the run's folder its own, if nothing is there. `{epoch}` and the like stand for any text."""
    matches = map(Path, glob.iglob(re.sub(r"\{[^{}]*\}", "*", glob.escape(str(pattern)))))  # noqa: PTH207
    holder = user_state.read("claims", str(pattern)).partition("\n")[0]
    is_free = not any(not each.is_dir() or any(each.iterdir()) for each in matches)
    if is_free and not (holder and Path(holder) != run.path.resolve() and is_held(Path(holder))):
        user_state.write("claims", str(pattern), _identity(run))
        return True
    return has_claimed(pattern, run)


def has_claimed(pattern: Path, run: RunFolder) -> bool:
    """Whether this very run has made the claim. A copy or a fork hasn't, and neither has a folder from elsewhere."""
    return user_state.read("claims", str(pattern)) == _identity(run)


def _identity(run: RunFolder) -> str:
    return f"{run.path.resolve()}\n{run.read_record().created}"
