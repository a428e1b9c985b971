"""What all plots share: their style, their axes and their files."""

import io
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from runner.display.console import safe
from runner.display.terminal import curves

Drawing = Callable[[], Figure]

# Okabe and Ito's colours, which stay apart for the colour-blind.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
GREY = "#9a9a9a"
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a name with two dollar signs is no formula
    "svg.fonttype": "none",
    "svg.hashsalt": "runner",
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlelocation": "left",
    "axes.titlesize": 10.5,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "lines.linewidth": 1.5,
    "savefig.dpi": 140,
}
_NO_METADATA = {"svg": dict.fromkeys(("Creator", "Date", "Format", "Type")), "pdf": {"CreationDate": None}}


def render(drawing: Drawing, kind: str) -> bytes:
    """Draw a figure, and return it as a file of this `kind`: png, svg or pdf.

    The user's own matplotlib settings don't apply, since they might send text through TeX.
    """
    content = io.BytesIO()
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        drawing().savefig(content, format=kind, metadata=_NO_METADATA.get(kind))
    return content.getvalue()


def panels(title: str, count: int, height: float = 3.0) -> tuple[Figure, list[Axes]]:
    """Return a titled figure with a grid of `count` axes, each `height` inches high."""
    across = 2 if count == 4 else min(count, 3)
    down = math.ceil(count / across)
    figure = Figure(figsize=(8 if across == 1 else 11, height * down + 0.9), layout="constrained")
    figure.suptitle(text(title, 110), x=0.008, ha="left", fontweight="bold")
    return figure, [figure.add_subplot(down, across, index + 1) for index in range(count)]


def untitled(figure: Figure) -> Figure:
    """Return the figure without its title, for a page that has the same heading."""
    figure.suptitle("")
    return figure


def text(value: object, most: int = 60) -> str:
    """Return a value as a label: one printable line of at most `most` characters."""
    shown = safe(value).replace("\n", " ").replace("\t", " ").encode(errors="replace").decode()
    return shown if len(shown) <= most else f"{shown[: most - 1]}…"


def legend(figure: Figure, entries: dict[str, Artist], across: int = 6) -> None:
    """Put a legend below the figure, in `across` columns.

    The entries are passed explicitly, since matplotlib's own search skips labels that start with an underscore.
    """
    if entries:
        labels = [text(label, 70) for label in entries]
        figure.legend(list(entries.values()), labels, loc="outside lower center", ncols=across)


def line(axes: Axes, points: curves.Points, **style: Any) -> Artist:
    """Draw a line through the points, or a dot if there is only one. `style` goes to `Axes.plot`."""
    marker = "o" if len(points) == 1 else None
    return axes.plot([x for x, _ in points], [y for _, y in points], marker=marker, markersize=4, **style)[0]


def scale_y(axes: Axes, values: Sequence[float]) -> None:
    """Give the vertical axis a log scale if the values call for one."""
    if values and curves.wants_log(values):
        axes.set_yscale("log")
        label_log_axis(axes.yaxis, values)


def label_log_axis(axis: Axis, values: Sequence[float]) -> None:
    """Label a log axis with plain numbers. matplotlib's own labels are formulas, which are turned off."""
    decades = math.log10(max(values) / min(values))
    axis.set_major_locator(LogLocator(subs=(1,) if decades > 2.5 else (1, 2, 5)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def label_steps(axes: Axes) -> None:
    """Label the horizontal axis with steps."""
    axes.set_xlabel("step")
    axes.locator_params(axis="x", nbins=6, integer=True)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
