"""The page of `runner evaluate --html`."""

import base64
import io
from dataclasses import dataclass
from functools import partial

from markupsafe import Markup
from PIL import Image

from runner.aliases import Array
from runner.display import verdicts
from runner.display.html.pages import inline_svg, render_page
from runner.display.plots import evaluation as plots
from runner.display.terminal.evaluation import by_groups, commonest_confusions, shown_rows
from runner.results.evaluation import Breakdown, Diagnostics, Evaluation, WorstRows

_MOST_ROWS = 200
_MOST_CLASSES = 30  # in a confusion matrix
_MOST_CONFUSIONS = 25
_PICTURE_SIDE = 96


@dataclass(frozen=True)
class Chart:
    """A figure with a line on how to read it."""

    title: str
    svg: Markup
    caption: str


@dataclass(frozen=True)
class Section:
    """What the page shows of one target."""

    breakdown: Breakdown
    rows: dict[str, list[str]]
    charts: list[Chart]
    note: str
    matrix: list[list[tuple[int, float]]]  # each count, with its share of the actual class
    confusions: list[tuple[str, str, int]]  # in place of a matrix that would be too large
    worst: WorstRows | None
    pictures: list[str]


def evaluation_page(evaluation: Evaluation) -> bytes:
    """Return an evaluation's report: the scores and baselines, each target's curves and errors, and the importance."""
    importance, by = evaluation.importance, evaluation.by and by_groups(*evaluation.by)
    return render_page(
        "evaluation.html",
        title=f"{evaluation.run} {verdicts.subject(evaluation)}",
        evaluation=evaluation,
        verdicts=verdicts,
        sections=[_section(each, evaluation.diagnostics.get(each.target)) for each in evaluation.breakdowns],
        plots={title: inline_svg(drawing) for title, drawing in evaluation.plots.items()},
        by=by and (by, shown_rows(by, _MOST_ROWS)),
        dependences={each.column: inline_svg(partial(plots.draw_dependence, each)) for each in evaluation.dependences},
        shares=list(verdicts.shares(importance).items())[:_MOST_ROWS] if importance else [],
    )


def _section(breakdown: Breakdown, found: Diagnostics | None) -> Section:
    has_matrix = bool(breakdown.confusion) and len(breakdown.rows) <= _MOST_CLASSES
    return Section(
        breakdown,
        shown_rows(breakdown, _MOST_ROWS),
        _charts(found) if found else [],
        found.curves.selection if found and found.curves else "",
        _matrix(breakdown) if has_matrix else [],
        [] if has_matrix else commonest_confusions(breakdown, _MOST_CONFUSIONS),
        found.worst if found else None,
        [_data_url(each) for each in found.worst.pictures] if found else [],
    )


def _charts(found: Diagnostics) -> list[Chart]:
    drawings = []
    if (curves := found.curves) and curves.roc:
        drawings += [
            ("ROC", partial(plots.draw_roc, curves), "Towards the top left is better; the diagonal is chance."),
            (
                "Precision and recall",
                partial(plots.draw_precision_recall, curves),
                "Towards the top right is better. AP is the average precision.",
            ),
        ]
    if curves:
        drawings.append(
            (
                "Calibration",
                partial(plots.draw_calibration, curves),
                "Below the diagonal, the stated probability is too high.",
            )
        )
    for each in found.residuals:
        of = f": {each.name}" if each.name else ""
        sample = f" A sample of {len(each.actual):,} of {each.count:,} is shown." * (len(each.actual) < each.count)
        drawings += [
            (f"Actual and predicted{of}", partial(plots.draw_fit, each), f"A perfect model lies on the line.{sample}"),
            (
                f"Residuals{of}",
                partial(plots.draw_errors, each),
                "A bend shows a bias, and a funnel shows where the model is less sure.",
            ),
            (f"Errors{of}", partial(plots.draw_error_counts, each), "The outer bars also hold the most extreme 1%."),
        ]
    return [Chart(title, inline_svg(drawing), caption) for title, drawing, caption in drawings]


def _matrix(breakdown: Breakdown) -> list[list[tuple[int, float]]]:
    classes, confusion = range(len(breakdown.rows)), breakdown.confusion or {}
    counts = [[confusion.get((actual, predicted), 0) for predicted in classes] for actual in classes]
    return [[(count, count / max(1, sum(row))) for count in row] for row in counts]


def _data_url(pixels: Array) -> str:
    image, file = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels), io.BytesIO()
    image.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    image.save(file, "png")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
