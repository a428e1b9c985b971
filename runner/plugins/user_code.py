"""Telling the user's code from installed libraries and from our own."""

import site
import sysconfig
import traceback
from functools import cache
from pathlib import Path


@cache
def _library_folders() -> tuple[Path, ...]:
    installed = [sysconfig.get_path(kind) for kind in ("stdlib", "platstdlib", "purelib", "platlib", "scripts")]
    folders = [*installed, *site.getsitepackages(), site.getusersitepackages(), str(Path(__file__).parents[1])]
    return tuple(Path(folder).resolve() for folder in folders)


def is_user_file(file: str | Path) -> bool:
    """Whether a source file is the user's own, as opposed to Python's, an installed library's or ours."""
    if str(file).startswith("<"):  # frozen or generated
        return False
    path = Path(file).resolve()
    return "site-packages" not in path.parts and not any(map(path.is_relative_to, _library_folders()))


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
