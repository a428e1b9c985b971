"""What `runner find-lr` prints."""

import shlex
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from runner.aliases import JsonObject
from runner.display import formats
from runner.display.console import safe
from runner.display.live.reporter import fact_line
from runner.display.terminal import curves

_CHART_HEIGHT = 12


def print_range_test(console: Console, test: JsonObject, arguments: Sequence[str]) -> None:
    """Print the loss curve, the suggested rate, and the command that trains with it. `arguments` are find-lr's."""
    if test["curve"]:
        ceiling = loss_ceiling(test)
        found = [(each["learning_rate"], min(each["smoothed"], ceiling)) for each in test["curve"]]
        series = {"loss, smoothed": (found, curves.TRAINING_STYLE)}
        if rate := test["suggested"]:
            series["suggested"] = ([(rate, min(y for _, y in found)), (rate, max(y for _, y in found))], "green")
        console.print(curves.chart(series, max(24, min(console.width, 120)), _CHART_HEIGHT, over_rates=True))
        console.print()
    if test["suggested"] is None:
        return
    overrides = formats.rate_overrides(test["section"], test["configured"] is None, f"{test['suggested']:g}")
    command = shlex.join(["runner", "train", *arguments, *overrides])
    basis = f"for {test['optimizer']}; the loss was lowest at {test['lowest_at']:.2g}"
    for label, value in (
        ("suggested", Text.assemble((formats.rate(test["suggested"]), "bold green"), f" {basis}")),
        ("config", formats.rate(test["configured"]) if test["configured"] else "a schedule gives the rate"),
        ("train", Text(safe(command), "cyan")),
    ):
        console.print(fact_line(label, value), soft_wrap=True)


def loss_ceiling(test: JsonObject) -> float:
    """Return the highest loss to draw. The explosion at the end would otherwise flatten the fall before it."""
    smoothed = [each["smoothed"] for each in test["curve"]]
    fall = smoothed[0] - min(smoothed)
    return float(smoothed[0] + fall / 2 if test["suggested"] else max(smoothed))
