"""Reports as one HTML file each, with no script and nothing to fetch."""

import functools
import re
import shlex
from pathlib import Path

import jinja2
from markupsafe import Markup

from runner.aliases import JsonObject
from runner.config import yaml_io
from runner.config.values import flatten, show
from runner.display import formats
from runner.display.console import safe
from runner.display.html.media import galleries
from runner.display.plots import canvas
from runner.display.plots.runs import draw_comparison, draw_run, draw_usage
from runner.display.plots.sweeps import draw_sweep
from runner.display.terminal import comparison as comparing
from runner.display.terminal import report, sweep
from runner.display.terminal.folds import folds_table
from runner.display.terminal.summary import headline, results
from runner.display.terminal.text_table import TableRow, TextTable
from runner.results.comparison import Comparison
from runner.results.summary import Summary
from runner.rundir.folder import RunFolder
from runner.rundir.media import MediaStore
from runner.version import __version__

_MOST_ROWS = 1000


def run_page(summary: Summary, folder: Path | None = None) -> bytes:
    """Return a run's report: its results, curves, events, history and config, and the media in its `folder`."""
    facts = [*results(summary).items(), *report.facts(summary).items()]
    facts += [("inexact", cause) for cause in summary["inexact"]]
    if summary["stop_reason"]:
        facts.insert(0, ("reason", summary["stop_reason"]))
    events = [TableRow([f"{step:,}", text]) for step, text in report.timeline(summary, _MOST_ROWS)]
    tables = {"Folds": folds_table(summary)} if "folds" in summary else {}
    return _page(
        lambda: draw_run(summary),
        title=headline(summary)[0].plain,
        galleries=galleries(MediaStore(RunFolder(folder))) if folder else [],
        facts=facts,
        machine=inline_svg(lambda: draw_usage(summary)) if summary["machine"] else "",
        tables=tables | {"Events": TextTable(["step", "event"], ("event",), [], events), "History": _history(summary)},
        sources={summary["name"]: _config_and_provenance(summary)},
    )


def sweep_page(summary: Summary) -> bytes:
    """Return a sweep's report: its ranking, plots and config."""
    return _page(
        lambda: draw_sweep(summary),
        title=sweep.headline(summary).plain,
        facts=[*sweep.facts(summary).items(), *sweep.failures(summary)],
        tables={"Ranking": sweep.ranking_table(summary, sweep.ranked(summary))} if summary["trials"] else {},
        sources={summary["name"]: _config_and_provenance(summary)},
    )


def comparison_page(comparison: Comparison) -> bytes:
    """Return a comparison's report: the ranking, the curves and each run's config."""
    warnings = [("warning", each) for each in comparison.warnings]
    return _page(
        lambda: draw_comparison(comparison),
        title=comparing.heading(comparison),
        facts=warnings + [("left out", each) for each in comparison.unreadable.values()],
        tables={"Ranking": comparing.ranking_table(comparison)},
        sources={str(run.path): _config_and_provenance(run.summary) for run in comparison.runs},
    )


def _page(drawing: canvas.Drawing, **content: object) -> bytes:
    return render_page("report.html", picture=inline_svg(drawing), **content)


def render_page(template: str, **content: object) -> bytes:
    """Fill in a template. All values are escaped, but for `Markup`."""
    return _environment().get_template(template).render(version=__version__, **content).encode(errors="replace")


@functools.cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("runner.display", "html"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else safe(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )


def inline_svg(drawing: canvas.Drawing) -> Markup:
    """Return a figure as SVG to embed in HTML, without its prologue and namespaces. matplotlib escapes its text."""
    svg = canvas.render(lambda: canvas.untitled(drawing()), "svg").decode()
    tag, _, rest = svg[svg.index("<svg") :].partition(">")
    return Markup(re.sub(r' xmlns(:\w+)?="[^"]*"', "", tag) + ">" + rest)


def _history(summary: Summary) -> TextTable:
    """Return the history as a table. A long one is thinned evenly, and keeps its best and last rows."""
    history, best_step = summary["history"], (summary["best"] or {}).get("step")
    names = list(dict.fromkeys(name for row in history for name in formats.metrics_of(row)))
    stride, rows = len(history) // _MOST_ROWS + 1, []
    for index, row in enumerate(history):
        if index % stride == 0 or row["step"] in (best_step, history[-1]["step"]):
            values = (formats.number(row.get(name)) for name in names)
            after = [formats.rate(row.get("learning_rate")), formats.duration(row.get("seconds") or 0)]
            cells = [str(row.get("epoch")), f"{row['step']:,}", *values, *after]
            rows.append(TableRow(cells, style="bold" if row["step"] == best_step else ""))
    return TextTable(["epoch", "step", *names, "rate", "time"], (), [], rows)


def _config_and_provenance(summary: Summary) -> JsonObject:
    origin = summary["provenance"] | {"command": shlex.join(summary["provenance"]["command"])}
    origin = {key: value for key, value in origin.items() if key not in ("data_fingerprint", "environment")}
    splits = summary["provenance"].get("data_fingerprint", {}).get("splits", {})
    facts = flatten(origin | {"data": {name: digest[:16] for name, digest in splits.items()}})
    facts |= {"weights_sha256": summary.get("weights_sha256")}
    shown = [(key, show(value)) for key, value in facts.items() if value not in (None, [], {}, "")]
    return {"config": yaml_io.dump(summary["config"]), "provenance": shown}
