"""An evaluation in words and cells, which the terminal and the page both show."""

import math
from dataclasses import dataclass

from runner.display import formats
from runner.results.evaluation import CONFIDENCE, Baseline, Evaluation, Importance, Verdict

_TITLES = {"linear": "the linear baseline", "trees": "the boosted-tree baseline", "untuned": "the untuned one"}
_MARKS = {"better": "▲ ", "level": "≈ "}


@dataclass(frozen=True)
class Score:
    """A cell of the table of scores."""

    text: str
    verdict: Verdict | None = None


def subject(evaluation: Evaluation) -> str:
    """Return what was scored on what, to follow the run's name."""
    size = f", {formats.count(evaluation.examples, 'example')}" if evaluation.examples else ""
    return f"{evaluation.weights}, on {evaluation.data}{size}"


def score_table(evaluation: Evaluation) -> tuple[list[str], dict[str, list[Score]]]:
    """Return the columns' titles, and each metric's cells: the model's value, its interval, and the baselines'."""
    constant = {name: value for each in evaluation.breakdowns for name, value in each.baseline.items()}
    columns = [("model", {name: Score(formats.number(value)) for name, value in evaluation.metrics.items()})]
    ranges = {
        name: Score(" to ".join(map(formats.number, each))) for name, each in (evaluation.intervals or {}).items()
    }
    columns.append((f"{CONFIDENCE:.0%} interval", ranges))
    columns.append(("constant", {name: Score(formats.number(value)) for name, value in constant.items()}))
    for each in evaluation.baselines or ():
        columns.append((each.name.replace("_", " "), {name: _score(each, name) for name in each.metrics}))
    shown = [(title, cells) for title, cells in columns if cells or title == "model"]
    rows = {name: [cells.get(name, Score("")) for _, cells in shown] for name in evaluation.metrics | constant}
    return [title for title, _ in shown], rows


def footnotes(evaluation: Evaluation) -> list[str]:
    """Return the lines that explain the table of scores."""
    lines = [
        f"{f'For {each.target}, the' if each.target else 'The'} constant baseline always guesses {each.guess}."
        for each in evaluation.breakdowns
    ]
    found = {verdict for each in evaluation.baselines or () for verdict in each.verdicts.values()}
    meanings = {"better": "is better than the model", "level": "is within noise of the model"}
    if legend := [_MARKS[verdict] + meaning for verdict, meaning in meanings.items() if verdict in found]:
        lines.append("; ".join(legend) + ".")
    return [*lines, *evaluation.caveats]


def sentences(evaluation: Evaluation) -> list[tuple[Verdict | None, str]]:
    """Say how each baseline did against the model. Beside each sentence stands the baseline's best verdict."""
    found: list[tuple[Verdict | None, str]] = []
    for each in evaluation.baselines or ():
        title = _TITLES.get(each.name, f"the {each.name.replace('_', ' ')} baseline")
        better, worse, level = (
            _listed([name for name, verdict in each.verdicts.items() if verdict == wanted])
            for wanted in ("better", "worse", "level")
        )
        rest = f" In {level}, the difference is within noise." if level else ""
        if better:
            loses = f", but loses in {worse}" if worse else ""
            found.append(("better", f"{_capital(title)} beats the model in {better}{loses}.{rest}"))
        elif worse:
            found.append(("worse", f"The model beats {title} in {worse}.{rest}"))
        elif level:
            found.append(("level", f"{_capital(title)} is level with the model: every difference is within noise."))
        else:
            found.append((None, f"Without intervals, there is no telling whether {title} differs by more than noise."))
    return found


def shares(importance: Importance) -> dict[str, float]:
    """Return each column's rise as a share of the largest, for a bar."""
    most = _largest(importance)
    return {name: value / most if 0 < value <= most else 0.0 for name, value in importance.rises.items()}


def rise(importance: Importance, value: float) -> str:
    """Format a rise with the decimals that suit the largest, so that noise reads as about 0."""
    decimals = max(0, 3 - math.floor(math.log10(_largest(importance))))
    return f"{value:z,.{min(decimals, 8)}f}"


def importance_note(importance: Importance) -> str:
    """Return how the importance was found, and how to read it."""
    return (
        f"Each column was shuffled {importance.shuffles} times among {importance.rows:,} rows. This is what the model "
        "relies on, not what causes the target; columns that say the same share their importance."
    )


def _largest(importance: Importance) -> float:
    return max((abs(each) for each in importance.rises.values() if math.isfinite(each)), default=0.0) or 1.0


def _score(baseline: Baseline, metric: str) -> Score:
    verdict = baseline.verdicts.get(metric)
    return Score(_MARKS.get(verdict or "", "") + formats.number(baseline.metrics[metric]), verdict)


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]
