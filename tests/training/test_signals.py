import os
import pty
import signal
import subprocess
import time
from pathlib import Path

import pytest
import yaml

import runner
from tests.helpers import SMALL, assert_same_run, cli, command, resume, train, write

SENDER = """
    import os, signal, time
    from pathlib import Path
    import runner

    @runner.register_hook
    class Sender(runner.Hook):
        '''Sends signals, or waits to be sent some, the first time that the run comes to a member at step 20.'''

        def __init__(self, member: str = "before_epoch", signals: list[int] = []):
            self.signals, self.calls = signals, 0
            setattr(self, member, self.act)

        def act(self, context):
            self.calls += 1
            context.log("calls", self.calls)
            if context.global_step >= 20 and not Path("reached").exists():
                Path("reached").touch()
                for number in self.signals:
                    signal.raise_signal(number)
                while not self.signals and not Path("go").exists():
                    time.sleep(0.01)

        def state_dict(self):
            return {"calls": self.calls}

        def load_state_dict(self, state):
            self.calls = state["calls"]
"""


def config_with(**sender):
    write("sender.py", SENDER)
    return write("config.yaml", yaml.safe_dump(SMALL | {"plugins": ["sender.py"], "hooks": {"sender": sender}}))


def assert_goes_on_exactly():
    """By now the hook has acted, and does so no more."""
    assert_same_run(resume("run"), train("config.yaml"))


def wait_until_reached(process):
    while not Path("reached").exists():
        assert process.poll() is None
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("number", "member", "rows"),
    [
        (signal.SIGINT, "before_step", 2),
        (signal.SIGTERM, "before_step", 2),
        (signal.SIGTERM, "before_validation", 1),
        (signal.SIGHUP, "after_epoch", 2),
        (signal.SIGUSR1, "after_validation", 2),
    ],
)
@pytest.mark.slow
def test_a_signal_pauses_promptly_and_the_resume_is_exact(number, member, rows):
    before = signal.getsignal(number)
    result = cli("train", config_with(member=member, signals=[int(number)]), "--run-dir", "run")
    stats = runner.load_run("run").stats
    assert (result.exit_code, stats["status"], len(stats["history"])) == (128 + number, "paused", rows)
    assert stats["step"] == 20 + (member == "before_step")
    assert "runner resume run" in result.stdout
    assert signal.getsignal(number) == before
    assert_goes_on_exactly()


def test_under_nohup_a_hang_up_stays_ignored(request):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, before))
    assert train(config_with(signals=[int(signal.SIGHUP)])).status == "completed"
    assert Path("reached").exists()


def test_in_python_ctrl_c_is_passed_on_once_the_run_is_safe(request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # which a job in the background lacks
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    with pytest.raises(KeyboardInterrupt):
        train(config_with(signals=[int(signal.SIGINT)]), run_dir="run")
    assert runner.load_run("run").status == "paused"


@pytest.mark.slow
def test_a_second_ctrl_c_quits_at_once_and_damages_nothing():
    config = config_with(signals=[int(signal.SIGINT)] * 2)
    result = subprocess.run(command("train", config, "--run-dir", "run", "-q"), capture_output=True)
    assert (result.returncode, result.stderr, runner.load_run("run").status) == (130, b"", "crashed")
    assert_goes_on_exactly()


@pytest.mark.slow
def test_a_live_run_refuses_a_second_writer_flushes_its_lines_and_outlives_its_pipe():
    with subprocess.Popen(
        command("train", config_with(), "--run-dir", "run"), stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        try:
            assert any(line.startswith(b"epoch 2 ") for line in process.stdout)
            wait_until_reached(process)
            second = cli("resume", "run")
            assert (second.exit_code, f"in use by process {process.pid} on" in second.stderr) == (2, True)
            assert (runner.load_run("run").status, len(runner.load_run("run").history)) == ("running", 2)
            process.stdout.close()
        finally:
            Path("go").touch()
    assert process.returncode == 0
    assert_same_run(runner.load_run("run"), train("config.yaml"))


@pytest.mark.slow
def test_a_closed_terminal_pauses_the_run():
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(
        command("train", config_with(), "--run-dir", "run"), env=os.environ | {"TERM": "xterm"}, **streams
    ) as process:
        os.close(theirs)
        try:
            shown = b""
            while not Path("reached").exists():
                shown += os.read(ours, 65536)
            os.close(ours)
            process.send_signal(signal.SIGHUP)
        finally:
            Path("go").touch()
    assert b"Loading TensorFlow" in shown
    assert (process.returncode, runner.load_run("run").status) == (129, "paused")
    assert_goes_on_exactly()
