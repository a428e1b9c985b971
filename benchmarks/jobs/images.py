"""`init`, `train` and `predict` on a folder of photos, from a pretrained model and from scratch.

The folder has train/ and test/, each with a folder for each class.
"""

import argparse
from pathlib import Path

import polars as pl
from measuring import RUNNER, print_table, run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--name", default="ants_bees", help="the photos' folder within FOLDER")
    parser.add_argument("--only", nargs="+", choices=("pretrained", "cnn"), help="some of the models")


def main(arguments: argparse.Namespace, work: Path) -> None:
    photos, rows = arguments.folder / arguments.name, [["data", "model", "accuracy", "seconds"]]
    for model in arguments.only or ("pretrained", "cnn"):
        (folder := work / model).mkdir(parents=True)
        commands = (
            ["init", photos, f"model={model}"],
            ["train", "config.yaml", "--run-dir", "run"],
            ["predict", "run", photos / "test", "--output", "runner.csv"],
        )
        seconds = sum(run([RUNNER, *command], folder).seconds for command in commands)
        found = pl.read_csv(folder / "runner.csv", infer_schema=False).select("file", "prediction").rows()
        accuracy = sum(Path(file).parent.name == label for file, label in found) / len(found)
        rows.append([photos.name, model, f"{accuracy:.3f}", f"{seconds:.0f}"])
    print_table(rows)
