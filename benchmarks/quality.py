"""How good the configs that `runner init` writes are, on public data in a folder of yours.

Each kind of data is a module in jobs/, with `add_arguments(parser)` and `main(arguments, work)`.
"""

import argparse
import tempfile
from pathlib import Path

from jobs import competitions, images, series, tables, text

JOBS = {"tables": tables, "text": text, "series": series, "competitions": competitions, "images": images}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="job", required=True)
    for name, job in JOBS.items():
        command = commands.add_parser(name, help=job.__doc__.splitlines()[0], description=job.__doc__)
        command.add_argument("folder", type=lambda text: Path(text).absolute(), help="where the data files are")
        command.add_argument("--work", type=Path, help="a new folder in which to keep the splits, configs and runs")
        job.add_arguments(command)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        JOBS[arguments.job].main(arguments, (arguments.work or Path(temporary)).absolute())


if __name__ == "__main__":
    main()
