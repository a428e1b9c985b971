"""The live view of a run in a notebook: one output that is redrawn in place."""

import sys
import time
from collections.abc import Sequence

from rich.console import Console

from runner.display import formats
from runner.display.live.reporter import PlainReporter, Plan, Position, Row
from runner.results.summary import Summary

_REFRESH_SECONDS = 1.0


def in_notebook() -> bool:
    """Whether this code runs in a Jupyter kernel, as in JupyterLab, VS Code or Colab."""
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


class NotebookReporter(PlainReporter):
    """Shows a progress bar, the latest metrics and their curves as HTML."""

    def __init__(self, console: Console) -> None:
        from IPython.display import DisplayHandle

        super().__init__(console)
        self._output = DisplayHandle()
        self._plan: Plan | None = None
        self._position: Position | None = None
        self._history: list[Row] = []
        self._folds: Sequence[Summary | None] = ()
        self._drawn_at = 0.0

    def begin(self, plan: Plan, best: Row | None) -> None:
        super().begin(plan, best)
        self._plan, self._history = plan, [*plan.log.get("validation", [])]
        self._output.display(self._content(plan), raw=True)

    def wants_position(self) -> bool:
        return time.monotonic() - self._drawn_at >= _REFRESH_SECONDS

    def advance(self, position: Position) -> None:
        self._position = position
        self._draw()

    def validated(self, row: Row, best: Row | None) -> None:
        self._history.append(row)

    def rewind(self, step: int) -> None:
        self._history = [row for row in self._history if row["step"] <= step]

    def show_folds(self, folds: Sequence[Summary | None]) -> None:
        self._folds = folds
        if self.wants_position():
            self._draw()

    def fold_ended(self, number: int, fold: Summary) -> None:
        """Leave it to the view."""

    def close(self) -> None:
        self._draw()

    def _draw(self) -> None:
        if self._plan:
            self._output.update(self._content(self._plan), raw=True)
        self._drawn_at = time.monotonic()

    def _content(self, plan: Plan) -> dict[str, str]:
        from runner.display.html import notebook

        if self._folds:
            html = notebook.folds_view(plan, self._folds)
        else:
            html = notebook.training_view(plan, self._position, self._history)
        latest = formats.listing(formats.metrics_of(self._history[-1])) if self._history else "training"
        return {"text/html": html, "text/plain": latest}
