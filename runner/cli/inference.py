"""`runner evaluate`, `runner predict` and `runner export`."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from runner.cli.common import RunArgument, Trust, admit, locate, path_and_overrides
from runner.cli.outputs import Html, check_files, print_json, showing_progress, write_file
from runner.errors import UsageError
from runner.extras import require_extra

if TYPE_CHECKING:
    from runner.display.live.reporter import Reporter
    from runner.inference.predictor import Predictor

Checkpoint = Annotated[
    str, typer.Option(metavar="C", help="Which checkpoint: best, best-train, last or a step number.")
]
Dialect = Annotated[
    list[str] | None, typer.Argument(metavar="KEY=VALUE", help="How a table is written, such as data.day_first=true.")
]


def evaluate_command(
    given: RunArgument,
    source: Annotated[
        str | None, typer.Argument(metavar="INPUT", help="New labelled data, in place of a split.")
    ] = None,
    overrides: Dialect = None,
    split: Annotated[str | None, typer.Option(help="test (the default, if there is one), validation or train.")] = None,
    checkpoint: Checkpoint = "best",
    baselines: Annotated[
        bool, typer.Option("--baselines", help="Compare with a linear model and boosted trees.")
    ] = False,
    importance: Annotated[bool, typer.Option("--importance", help="Rank the columns by shuffling each.")] = False,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help="Score each value or range of a column.")] = None,
    html: Html = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the metrics as JSON.")] = False,
    intervals: Annotated[
        bool, typer.Option("--intervals", help="Put the bootstrap intervals into the JSON too.")
    ] = False,
    trust: Trust = False,
) -> None:
    """Score a run on a split, or on new labelled data."""
    from runner.display.console import results_console
    from runner.display.terminal.evaluation import print_evaluation
    from runner.inference.evaluate import Extras, evaluate

    run = locate(given, checkpoint)
    path, settings = path_and_overrides(source, overrides)
    check_files(None, html, [run], [path] if path else [])
    admit(run, trust)
    extras = Extras(intervals or bool(html) or not as_json, baselines, importance, diagnostics=bool(html), by=by)
    with _opened(run, checkpoint, with_optimizer=True) as (predictor, reporter):
        evaluation = evaluate(predictor, path, split, settings, reporter, extras)
        reporter.tell(evaluation.caveats if as_json else (), ())
    if as_json:
        print_json(evaluation.to_json(intervals, baselines))
    else:
        print_evaluation(results_console(), evaluation)
    if html:
        from runner.display.html.evaluation import evaluation_page

        write_file(html, evaluation_page(evaluation))


def predict_command(
    given: RunArgument,
    source: Annotated[
        Path, typer.Argument(metavar="INPUT", help="A file or folder of the kind that the run was trained on.")
    ],
    overrides: Dialect = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="A .csv, .tsv, .jsonl, .parquet or .npz. Default: print CSV."
        ),
    ] = None,
    keep: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Copy this column too; repeatable.")] = None,
    interval: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Add bounds that hold this share of the values, such as 0.9.")
    ] = None,
    quantiles: Annotated[
        list[str] | None,
        typer.Option(metavar="SHARES", help="Add the values below which these shares lie, such as 0.1,0.5,0.9."),
    ] = None,
    max_tokens: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="A language model's longest reply. Default: 256.")
    ] = None,
    temperature: Annotated[
        float | None,
        typer.Option(metavar="T", min=0, help="Draw a reply's tokens at random. Default: 0, the likeliest."),
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", min=0, help="For those draws. Default: 0.")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Add how much each column adds to a prediction.")] = False,
    checkpoint: Checkpoint = "best",
    trust: Trust = False,
) -> None:
    """Predict on new data, with one output row for each input row."""
    from runner.display.console import results_stream
    from runner.display.live.reporter import PlainReporter
    from runner.inference.chat import sampling_for
    from runner.inference.inputs import read_blocks
    from runner.inference.predict import BlockPredictor
    from runner.inference.prediction_files import require_known_format, write_csv, write_frame, write_predictions
    from runner.rundir.ownership import require_replaceable

    levels = _levels(quantiles or ())
    run = locate(given, checkpoint)
    if output:
        require_replaceable(output, [run], [source])
        require_known_format(output)
    admit(run, trust)
    results = results_stream()
    with _opened(run, checkpoint) as (predictor, reporter):
        # A live view would draw over predictions that go to the terminal.
        shown = reporter if output or not results.isatty() else PlainReporter(reporter.console)
        sampling = sampling_for(
            predictor, [interval, explain, *levels], max_tokens=max_tokens, temperature=temperature, seed=seed
        )
        if sampling:
            from runner.inference.chat.replies import Replier
            from runner.inference.chat.tuned import TunedModel

            frame = Replier(TunedModel(predictor, shown)).frame(source, keep or (), overrides or (), sampling)
            if output:
                reporter.note(f"Wrote {write_frame(frame, output):,} replies to {output}.")
            else:
                write_csv([frame], results)
            return
        blocks = read_blocks(source, predictor, keep or (), overrides or (), shown)
        blocks = itertools.chain([next(blocks)], blocks)  # bad input is reported before anything is written
        block_predictor = BlockPredictor(predictor, interval, shown.warn, levels)
        block_predictor = block_predictor.explaining(shown.progress) if explain else block_predictor
        if output:
            reporter.stage("Predicting")
            reporter.note(f"Wrote {write_predictions(block_predictor, blocks, output):,} predictions to {output}.")
        else:
            write_csv(block_predictor.frames(blocks), results)


def export_command(
    given: RunArgument,
    output: Annotated[
        Path, typer.Argument(metavar="OUTPUT", help="NAME.onnx, NAME.tflite, NAME.keras, or a folder for a SavedModel.")
    ],
    part: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this layer or sub-model, such as an encoder.")
    ] = None,
    form: Annotated[
        Literal["transformers", "peft"] | None,
        typer.Option("--format", help="A language model's folder: merged (the default), or the adapter alone."),
    ] = None,
    checkpoint: Checkpoint = "best",
    trust: Trust = False,
) -> None:
    """Write a model that runs without runner, and check it against the run."""
    from runner.display.console import results_console, say
    from runner.inference.chat import is_chat
    from runner.rundir.ownership import require_replaceable

    run = locate(given, checkpoint)
    require_replaceable(output, [run])
    admit(run, trust)
    _check_export_name(output)
    with _opened(run, checkpoint) as (predictor, reporter):
        reporter.stage("Exporting")
        if is_chat(predictor):
            from runner.inference.chat.export import export_chat

            description = export_chat(predictor, output, form == "peft", part, reporter)
        elif form:
            raise UsageError(f"--format {form} is for language models. Here, the name of OUTPUT tells the format.")
        else:
            description = _export(predictor, output, part, reporter)
    say(results_console(), description)


def _export(predictor: Predictor, output: Path, part: str | None, reporter: Reporter) -> str:
    predictor.model  # noqa: B018  (loads TensorFlow quietly, before the import below would)
    from runner.inference.export import export

    exported = export(predictor, output, reporter.warn, part)
    if cause := exported.agreement.unchecked:
        reporter.warn(f"{output} loads, but its values can't be compared with the run's: {cause}.")
    return exported.describe(output, predictor.describe_checkpoint())


def _levels(given: Sequence[str]) -> list[float]:
    try:
        return [float(level) for text in given for level in text.split(",")]
    except ValueError:
        raise UsageError(
            f"--quantiles takes shares between commas, as in 0.1,0.5,0.9, and not {','.join(given)!r}."
        ) from None


def _check_export_name(output: Path) -> None:
    suffix = output.suffix.lower()
    is_file = suffix in (".keras", ".onnx", ".tflite")
    if os.path.lexists(output) and not (output.is_dir() and not is_file and not any(output.iterdir())):
        raise UsageError(f"{output} already exists, and is left as it is. Choose another name.")
    if suffix in (".h5", ".hdf5", ".pb", ".pt"):
        raise UsageError(
            f"{output}: the formats are NAME.onnx, NAME.tflite, NAME.keras, and a folder for a SavedModel."
        )
    if suffix == ".keras" != output.suffix:
        raise UsageError(f"{output}: Keras loads a file only if its name ends in .keras, in lower case.")
    if suffix == ".onnx":
        require_extra("onnx", "Exporting to ONNX")


@contextmanager
def _opened(run: Path, checkpoint: str, with_optimizer: bool = False) -> Iterator[tuple[Predictor, Reporter]]:
    from runner.inference.blend import load_predictor
    from runner.rundir.folder import RunFolder

    with showing_progress() as reporter:
        yield load_predictor(RunFolder(run), checkpoint, with_optimizer), reporter
