"""What a mirror costs a run that saves 100 MB each minute. Needs `make test-extras`, for moto's S3 server.

A machine's speed drifts by more than that cost. So within each period between two checkpoints, it takes the time that
is lost against the median step, with and without a mirror. The server shares the cores, and counts as a cost too.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from measuring import spread

import runner

sys.path.insert(0, str(Path(__file__).absolute().parents[1]))
from tests.extras.servers import free_port, is_listening, running, wait_until

PERIOD = 20  # seconds between checkpoints, which is enough for an upload to end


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
    """Notes the time and the step after each call, and stops after so many periods."""

    cadence = runner.Cadence("call")

    def __init__(self, periods: int) -> None:
        self.periods, self.marks = periods, list[tuple[float, int]]()

    def trigger(self, context: runner.Context) -> None:
        self.marks.append((context.seconds, context.global_step))
        if context.seconds > (self.periods + 1) * PERIOD - 1:
            context.request_stop("measured")

    def lost_seconds(self) -> list[float]:
        """Return, for each period that begins with a checkpoint, its length less that of as many median steps."""
        marks = np.array(self.marks)
        (seconds, steps), periods = np.diff(marks, axis=0).T, (marks[1:, 0] + 1) // PERIOD
        each = [periods == number for number in range(1, self.periods + 1)]
        return [seconds[at].sum() - steps[at].sum() * np.median(seconds[at] / steps[at]) for at in each]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoints", type=int, default=5)
    count, lost = parser.parse_args().checkpoints, {}
    config = {
        "data": "digits",
        "model": {"name": "mlp", "units": [2860, 2860]},  # with Adam's two moments, 100 MB
        "training": {"steps": 10**7, "validate_every_steps": 10**7, "log_every_steps": 50},
        "hooks": {"checkpoint": {"every_seconds": PERIOD, "every_steps": 10**7}},
    }
    with s3_server() as bucket, tempfile.TemporaryDirectory() as folder:
        for name, mirror in (("without", {}), ("with", {"mirror": f"{bucket}/run"})):
            runner.train(config | mirror, Path(folder, name), hooks=[watch := Watch(count)], quiet=True)
            lost[name] = watch.lost_seconds()
            print(f"seconds lost to a checkpoint {name} a mirror: {spread(lost[name], 2)}")
    print(f"With one each minute, the mirror costs {(np.median(lost['with']) - np.median(lost['without'])) / 60:.1%}.")


if __name__ == "__main__":
    main()
