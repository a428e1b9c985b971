"""Telling the user's code from installed libraries and from our own."""

import csv
import site
import sys
import sysconfig
import traceback
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from types import ModuleType

from runner.errors import RunnerError


@cache
def _library_folders() -> tuple[Path, ...]:
    installed = [sysconfig.get_path(kind) for kind in ("stdlib", "platstdlib", "purelib", "platlib", "scripts")]
    folders = [*installed, *site.getsitepackages(), site.getusersitepackages(), str(Path(__file__).parents[1])]
    return tuple(Path(folder).resolve() for folder in folders)


@lru_cache(maxsize=8192)
def is_user_file(file: str | Path) -> bool:
    """Whether a source file is the user's own, as opposed to Python's, an installed library's or ours."""
    if str(file).startswith("<"):  # frozen or generated
        return False
    path = Path(file).resolve()
    if "site-packages" in path.parts or any(map(path.is_relative_to, _library_folders())):
        return False
    return not is_installed_by_pip(path)


def is_installed_by_pip(path: Path) -> bool:
    """Whether an installer's record lists the file or folder, wherever it lies, as after `pip install --target`."""
    for folder in path.parents:
        with suppress(OSError):
            if path.relative_to(folder) in _recorded_paths(folder, folder.stat().st_mtime_ns):
                return True
    return False


@lru_cache(maxsize=64)
def _recorded_paths(folder: Path, modified: int) -> frozenset[Path]:
    """Return the modules that were installed into `folder`, and their folders. `modified` keys the cache."""
    paths: set[Path] = set()
    for record in folder.glob("*.dist-info/RECORD"):
        for row in csv.reader(record.read_text(encoding="utf-8", errors="replace").splitlines()):
            if row and row[0].endswith((".py", ".so")):
                paths |= {Path(row[0]), *Path(row[0]).parents}
    return frozenset(paths)


def user_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """Return the traceback's frames in user code that we called, without those of a script that called us."""
    frames = list(traceback.extract_tb(error.__traceback__))
    package = Path(__file__).resolve().parents[1]
    ours = [index for index, frame in enumerate(frames) if Path(frame.filename).resolve().is_relative_to(package)]
    return [frame for frame in frames[ours[0] if ours else 0 :] if is_user_file(frame.filename)]


def is_users_fault(error: BaseException) -> bool:
    """Whether the error was raised in, or passed through, the user's code."""
    return bool(user_frames(error)) or (isinstance(error, SyntaxError) and is_user_file(error.filename or "<"))


def user_traceback(error: BaseException) -> str:
    """Return the traceback as text, with the user's frames only."""
    frames = traceback.format_list(user_frames(error))
    message = "".join(traceback.format_exception_only(error)).replace("\x1b[1m", "").replace("\x1b[0m", "")
    return "".join(["Traceback (your code only; --debug shows all):\n", *frames, message]).rstrip()


def imported_user_files() -> list[Path]:
    """Return the script that is running, and the user's own modules that it has imported."""
    files = (vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is ModuleType)
    return [Path(file).resolve() for file in files if file and "site-packages" not in file and is_user_file(file)]


def failure_reason(error: BaseException) -> str:
    """Return what a run's record says of the error that has ended it."""
    is_ours = isinstance(error, RunnerError) and not is_users_fault(error)
    return str(error) if is_ours else f"{type(error).__name__}: {error}"[:500]
