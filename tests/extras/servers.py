"""Programs that the tests start on loopback, and end."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False


def kill(process):
    """Kill a process and all that it has started, at once."""
    with suppress(psutil.Error):
        for each in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
            with suppress(OSError):
                os.kill(each.pid, signal.SIGKILL)


@contextmanager
def running(program, *arguments, log):
    with log.open("w") as output:
        command = [Path(sys.executable).with_name(program), *map(str, arguments)]
        process = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True, cwd=log.parent)
    try:
        yield process
    finally:
        kill(process)
        process.wait()
