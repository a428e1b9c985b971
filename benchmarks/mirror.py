"""What a mirror costs a run that saves 100 MB each minute. Needs `make test-extras`, for moto's S3 server.

The cost is the CPU time of the process that sends, which on a machine with no idle core comes out of training.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

import runner

sys.path.insert(0, str(Path(__file__).absolute().parents[1]))
from tests.extras.servers import free_port, is_listening, running, wait_until


@contextmanager
def s3_server() -> Iterator[str]:
    """Yield the URL of a bucket on loopback."""
    port, log = free_port(), Path(tempfile.mkdtemp(), "moto.log")
    given = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "EC2_METADATA_DISABLED": "true"}
    os.environ.update({f"AWS_{name}": value for name, value in given.items()})
    os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{port}"
    with running("python", "-m", "moto.server", "-H", "127.0.0.1", "-p", port, log=log):
        wait_until(lambda: is_listening(port))
        # In another process, since chaos.py forks this one.
        subprocess.run([sys.executable, "-c", "import s3fs; s3fs.S3FileSystem().mkdir('bucket')"], check=True)
        yield "s3://bucket"


class Watch(runner.Hook):
    """Notes the time, and the CPU time of this process and of the sender, and stops after so many minutes."""

    cadence = runner.Cadence("call")

    def __init__(self, minutes: int) -> None:
        self.minutes, self.marks = minutes, list[tuple[float, float, float]]()

    def trigger(self, context: runner.Context) -> None:
        if context.seconds >= 30 + 60 * len(self.marks):  # halfway between two checkpoints
            for child in psutil.Process().children():
                with suppress(psutil.Error):
                    if "runner.mirror.sender" in child.cmdline():
                        self.marks.append((time.monotonic(), time.process_time(), sum(child.cpu_times()[:2])))
        if len(self.marks) > self.minutes:
            context.request_stop("measured")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=3)
    watch = Watch(parser.parse_args().minutes)
    config = {
        "data": "digits",
        "model": {"name": "mlp", "units": [2860, 2860]},  # with Adam's two moments, 100 MB
        "training": {"steps": 10**7, "validate_every_steps": 10**7, "log_every_steps": 50},
        "hooks": {"checkpoint": {"every_seconds": 60, "every_steps": 10**7}},
    }
    with s3_server() as bucket, tempfile.TemporaryDirectory() as folder:
        run = runner.train(config | {"mirror": f"{bucket}/run"}, Path(folder, "run"), hooks=[watch], quiet=True)
        size = max(file.stat().st_size for file in run.path.glob("checkpoints/*/*"))
    seconds, training, sending = (last - first for first, last in zip(watch.marks[0], watch.marks[-1], strict=True))
    print(f"{watch.minutes} checkpoints of {size / 1e6:.0f} MB in {seconds:.0f} s")
    print(f"CPU seconds: {training:.1f} to train, {sending:.2f} to send")
    print(f"sending takes {sending / seconds:.1%} of one core, and {sending / training:.1%} of what training took")


if __name__ == "__main__":
    main()
