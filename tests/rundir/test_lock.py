import errno
import fcntl
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from runner.errors import UsageError
from runner.rundir.lock import hold_lock, is_held

HOLDER = """
import fcntl, os, socket, sys
from pathlib import Path
from runner.rundir.lock import hold_lock

def refuse(*arguments):
    raise OSError(code, os.strerror(code))

code, host = int(sys.argv[1]), sys.argv[2]
if code:
    fcntl.flock = refuse
socket.gethostname = lambda: host
with hold_lock(Path("run")):
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def folder():
    Path("run").mkdir()
    return Path("run")


@pytest.fixture(params=[0, errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP], ids=["flock", "ENOSYS", "ENOLCK", "ENOTSUP"])
def flock_error(request, monkeypatch):
    """Runs a test with `flock`, and with each way in which a file system refuses it."""

    def refuse(*arguments):
        raise OSError(request.param, os.strerror(request.param))

    if request.param:
        monkeypatch.setattr(fcntl, "flock", refuse)
    return request.param


def start_holder(flock_error, host):
    command = [sys.executable, "-c", HOLDER, str(flock_error), host]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout.readline()
    return process


def assert_refused(folder, message):
    assert is_held(folder)
    with pytest.raises(UsageError, match=message), hold_lock(folder):
        pass


def assert_free(folder):
    assert not is_held(folder)
    with hold_lock(folder):
        assert is_held(folder)
    assert not is_held(folder)


def test_a_live_holder_keeps_others_out_and_a_killed_one_does_not(folder, flock_error):
    with start_holder(flock_error, socket.gethostname()) as holder:
        assert_refused(folder, f"in use by process {holder.pid} on")
        holder.kill()
    assert_free(folder)


def test_a_holder_on_another_machine_counts_as_dead_after_a_silent_minute(folder, flock_error):
    with start_holder(flock_error, "elsewhere") as holder:
        holder.kill()
    assert_refused(folder, "on elsewhere. If that process is dead, try again in")
    os.utime(folder / ".lease", (0, time.time() - 61))
    assert_free(folder)
