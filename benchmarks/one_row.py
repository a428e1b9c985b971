"""How long `Run.predict` takes on one row of a table, once the model is loaded. Give it a run and a CSV file."""

import sys
import time

import pandas as pd
import polars as pl
from measuring import print_table, spread

import runner

CALLS = 200


def milliseconds(run: runner.Run, rows: object) -> float:
    started = time.perf_counter()
    run.predict(rows)
    return 1000 * (time.perf_counter() - started)


def main(folder: str, file: str) -> None:
    run, table = runner.load_run(folder), pl.read_csv(file).head(CALLS)
    frame = pd.DataFrame(table.to_dicts())
    kinds = {
        "a list of one dict": [[row] for row in table.to_dicts()],
        "a Polars frame": list(table.iter_slices(1)),
        "a pandas frame": [frame.iloc[[row]] for row in range(len(frame))],
    }
    rows = [["input", "ms a call"], ["the first call", f"{milliseconds(run, table.head(1)):,.0f}"]]
    print_table([*rows, *([name, spread([milliseconds(run, row) for row in each], 1)] for name, each in kinds.items())])


if __name__ == "__main__":
    main(*sys.argv[1:])
