"""How long the commands take that must answer at once. Usage: python benchmarks/startup.py RUN"""

import statistics
import subprocess
import sys
import time
from pathlib import Path

RUNNER = str(Path(sys.executable).with_name("runner"))
REPEATS = 20


def seconds(arguments: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run([RUNNER, *arguments], check=True, capture_output=True)
    return time.perf_counter() - started


if __name__ == "__main__":
    for arguments in (["--help"], ["stats", sys.argv[1]], ["stats", sys.argv[1], "--json"]):
        times = [seconds(arguments) for _ in range(REPEATS)]
        print(f"runner {' '.join(arguments)}: median {statistics.median(times):.2f} s, slowest {max(times):.2f} s")
