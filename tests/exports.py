"""Exporting a run, and using the file as the command says to."""

import contextlib
import io
from pathlib import Path

from tests.helpers import cli


def export(run, name, *options, **known):
    """Export, require that the file's values were checked, and run the printed lines. Returns their variables."""
    result = cli("export", getattr(run, "path", run), name, *options)
    assert result.exit_code == 0, result.stderr
    assert "the largest difference is" in result.stdout, result.stderr
    printed, variables = io.StringIO(), dict(known)
    with contextlib.redirect_stdout(printed):
        exec(usage(result), variables)
    assert "[" in printed.getvalue()
    return variables


def usage(result):
    return result.stdout.partition("To use it in Python:")[2]


def refusal(run, name, *options):
    """Return the message of an export that fails, and leaves nothing behind."""
    result = cli("export", run.path, name, *options)
    assert result.exit_code
    assert not list(Path().glob(f"*{name}*"))
    return result.stderr
