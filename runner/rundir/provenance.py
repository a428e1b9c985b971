"""Where a run came from: library versions, hardware and the state of the git checkout."""

import hashlib
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from importlib import metadata
from pathlib import Path

from runner.aliases import JsonObject
from runner.version import __version__

_LIBRARIES = ("lightgbm", "tensorflow", "keras", "numpy")
_INSTALLED = re.compile(r"(\w+)-(.+)\.dist-info")
_MODULES = {"scikit_learn": "sklearn", "pillow": "PIL", "opencv_python": "cv2", "scikit_image": "skimage"}


def now() -> str:
    """Return the local time in ISO 8601, with its offset from UTC."""
    return datetime.now().astimezone().isoformat(timespec="seconds")


def versions() -> dict[str, str]:
    """Return the versions of runner, Python and the libraries that can change a result."""
    found = {"runner": __version__, "python": platform.python_version()}
    for name in _LIBRARIES:
        for distribution in (name, f"{name}-cpu"):
            try:
                found.setdefault(name, metadata.version(distribution))
            except metadata.PackageNotFoundError:
                continue
    return found


def packages() -> dict[str, str]:
    """Return the version of each installed package that this process has imported.

    It goes by the names of folders, since reading every package's metadata would take a good part of a second.
    """
    found: dict[str, str] = {}
    for folder in sys.path:
        with suppress(OSError):
            for match in filter(None, map(_INSTALLED.fullmatch, os.listdir(folder))):  # noqa: PTH208
                name = match[1].lower()
                if _MODULES.get(name, name) in sys.modules:
                    found.setdefault(name, match[2])
    return dict(sorted(found.items()))


def hardware(accelerators: list[str]) -> JsonObject:
    """Describe the processor, the system and the given `accelerators`.

    The instruction sets count too: virtual machines give one name to processors that compute differently.
    """
    cpuinfo = Path("/proc/cpuinfo")
    first = cpuinfo.read_text().partition("\n\n")[0] if cpuinfo.exists() else ""
    facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in first.splitlines())}
    flags = (facts.get("flags") or facts.get("Features", "")).split()
    vector = sorted(flag for flag in flags if flag.startswith(("sse", "avx", "amx", "fma", "asimd", "sve", "bf16")))
    return {
        "processor": facts.get("model name") or platform.processor() or platform.machine(),
        "instruction_sets": hashlib.sha256(" ".join(vector).encode()).hexdigest()[:12],
        "system": f"{platform.system()} {platform.machine()}",
        "accelerators": accelerators,
    }


def git_state(folder: Path, code: Iterable[Path] = ()) -> tuple[JsonObject | None, bytes]:
    """Return the commit that is checked out around `folder` (None outside git), and the uncommitted changes to `code`.

    Changes to any other file are none of the run's business, and may be secrets.
    """
    top = Path(os.fsdecode(_git(folder, "rev-parse", "--show-toplevel").strip()))
    # The settings of a repository can name commands, so one that came inside a run's folder is not asked.
    is_received = any((each / name).exists() for each in (top, *top.parents) for name in ("run.json", "sweep.json"))
    commit = b"" if is_received else _git(folder, "rev-parse", "HEAD")
    if not commit:
        return None, b""
    compare = ("diff", "--no-ext-diff", "--no-textconv", "--no-color")
    files = [str(file) for file in code if file.is_relative_to(top) and file.is_file()]
    state = {"commit": commit.decode().strip(), "dirty": bool(_git(top, *compare, "--name-only", "HEAD"))}
    return state, _git(top, *compare, "HEAD", "--", *files) if files else b""


def _git(folder: Path, *arguments: str) -> bytes:
    """Return the output of a git command, or nothing if it fails."""
    try:
        command = ["git", "--no-optional-locks", "--literal-pathspecs", *arguments]
        return subprocess.run(command, cwd=folder, capture_output=True, timeout=10, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return b""
