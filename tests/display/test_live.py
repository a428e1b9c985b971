import io

import pytest
from rich.console import Console

from runner.config.compose import compose
from runner.display.live.panel import LiveReporter, _Series
from runner.display.terminal import curves
from runner.training import start
from runner.training.launch import Launch
from tests.helpers import STATEFUL


@pytest.mark.parametrize("width", [80, 120])
def test_the_panel_shows_everything_within_the_width(width):
    reporter = LiveReporter(Console(file=io.StringIO(), force_terminal=True, width=width))
    start.train(compose(STATEFUL, ["name='[red]x[/]'"]), None, Launch(reporter, []))
    screen = Console(file=io.StringIO(), width=width)
    screen.print(reporter.render())
    reporter.close()
    text = screen.file.getvalue()
    for part in (
        "[red]x[/]",
        "examples/s",
        "at best (epoch",
        "accuracy",
        "█",
        "patience ●●●●● 5/5",
        "learning rate 0.0",
    ):
        assert part in text
    assert {len(line) for line in text.splitlines()} == {width - 2}
    assert "…" not in text


def test_a_curve_keeps_its_shape_and_its_end_in_bounded_memory():
    series = _Series()
    for step in range(1, 10_001):
        series.add(step, step)
    steps = [step for step, _ in series.points]
    assert len(steps) <= 512
    assert steps[-1] == 10_000
    assert steps[len(steps) // 2] == pytest.approx(5000, rel=0.02)


@pytest.mark.parametrize("points", [[(1, 0.5)], [(1, 2.0), (2, 2.0)], [(step, 1 / step) for step in range(1, 5000)]])
def test_a_chart_has_its_size_whatever_the_points(points):
    lines = curves.chart({"loss": (points, "cyan")}, 40, 8).plain.splitlines()
    assert (len(lines), max(map(len, lines))) == (10, 40)
    assert any("\u2801" <= character <= "\u28ff" for character in "".join(lines))
