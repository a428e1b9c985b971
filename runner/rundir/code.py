"""Finding all the code that the folder of a run or a sweep holds, without running any."""

import json
from contextlib import suppress
from pathlib import Path

from runner.plugins import trust
from runner.plugins.snapshot import Snapshot
from runner.rundir.folder import RunFolder


def code_in(path: Path) -> trust.Code:
    """Return the code of the folder at `path`, and of the runs inside it."""
    found: dict[str, str] = {}
    for folder in (RunFolder(path), *RunFolder(path).inner()):
        own = {**Snapshot.read(folder.source, to_run=False).code(), **trust.in_keras_file(folder.script_model_file)}
        for name, key in (("run.json", "config"), ("sweep.json", "document")):
            with suppress(OSError, ValueError, KeyError, TypeError):  # what stands in for it is checked when it is read
                own |= trust.in_settings(folder.path / name, json.loads((folder.path / name).read_bytes())[key])
        found = own | found
    return found
