"""The folds of a cross-validation, as lines and as a table."""

from runner.display import formats
from runner.display.terminal.text_table import TableRow, TextTable
from runner.results.summary import Summary


def fold_line(number: int, fold: Summary) -> str:
    """Return where a fold stands, on one line."""
    line = f"fold {number}  {fold['status']}  step {fold['step']}  {formats.duration(fold['seconds'] or 0)}"
    if best := fold["best"]:
        line += f"  best {fold['monitor']} {formats.number(best['value'])} at epoch {best['epoch']}"
    return line


def spread_of_folds(summary: Summary) -> str:
    """Return the mean and the standard deviation of each validation metric over the folds."""
    spreads = formats.metrics_of(summary["cross_validation"])
    return "  ".join(f"{name} {formats.with_spread(each['mean'], each['std'])}" for name, each in spreads.items())


def folds_table(summary: Summary) -> TextTable:
    """Return a row for each fold, with its validation metrics at its best checkpoint."""
    names = list(formats.metrics_of(summary["cross_validation"]))
    rows = []
    for number, fold in enumerate(summary["folds"], start=1):
        position = [str(number), fold["status"], f"{fold['step']:,}", str((fold["best"] or {}).get("epoch", ""))]
        rows.append(TableRow([*position, *(formats.number(fold.get(name)) for name in names)]))
    return TextTable(["fold", "status", "steps", "best epoch", *names], ("status",), [], rows)


def blend_table(summary: Summary) -> TextTable:
    """Return a row for each member of a blend, with its score on the held-out rows, and one for the whole."""
    whole = summary["blend_score"]
    members = summary["blend"] | {"blend": {"weight": 1.0, "score": whole["score"]}}
    rows = [TableRow([name, f"{each['weight']:.2f}", formats.number(each["score"])]) for name, each in members.items()]
    return TextTable(["member", "weight", f"held-out {whole['metric']}"], ("member",), [], rows)
