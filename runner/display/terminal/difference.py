"""What `runner diff` and `runner reproduce` print."""

from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from runner.config.values import show
from runner.display import formats
from runner.display.console import safe
from runner.display.live.reporter import fact_line
from runner.results.difference import Difference, Pairs

_MOST_KEYS = 12
_MOST_CODE_LINES = 30
_DIGEST_DIGITS = 12
_STYLES = {"+++": "bold", "---": "bold", "+": "green", "-": "red", "@": "cyan"}
_PARTS = ("settings", "flags", "code", "data", "packages", "machine")


def print_difference(console: Console, found: Difference, names: tuple[str, str], whole: bool = False) -> None:
    """Print what differs, with the first run in red and the second in green. Long parts are cut unless `whole`."""
    lines = [Text.assemble((safe(names[0]), "bold red"), " → ", (safe(names[1]), "bold green"))]
    for part in _PARTS:
        own = list(_code_lines(found.code) if part == "code" else _pair_lines(getattr(found, part), part == "data"))
        most = len(own) if whole else _MOST_CODE_LINES if part == "code" else _MOST_KEYS
        own[most:] = [Text(f"and {len(own) - most:,} more lines, which `runner diff --all` shows", "dim")] * (
            len(own) > most
        )
        lines += [fact_line("" if index else part, line) for index, line in enumerate(own)]
    if same := [part for part in _PARTS if not getattr(found, part)]:
        lines.append(fact_line("the same", Text(", ".join(same), "dim")))
    lines += [fact_line("" if index else "curves", line) for index, line in enumerate(_curve_lines(found))]
    steps = " and ".join(dict.fromkeys(f"{step:,}" for step in found.steps))
    lines.append(fact_line("weights", f"{'the same' if found.same_weights else 'not the same'}, at step {steps}"))
    lines += [fact_line("inexact", Text(safe(cause), "yellow")) for cause in found.inexact]
    for line in lines:
        console.print(line, soft_wrap=True)


def _pair_lines(pairs: Pairs, are_digests: bool = False) -> Iterator[Text]:
    width = max((len(safe(key)) for key in pairs), default=0)
    for key, pair in pairs.items():
        old, new = (_value(each, are_digests) for each in pair)
        if key == "files" and are_digests:
            before, after = (str(each or "").split() for each in pair)
            yield Text(f"{key:<{width}}  {len(set(after) - set(before)):,} of {len(after):,} changed or new")
        else:
            yield Text.assemble(f"{safe(key):<{width}}  ", (old, "red"), " → ", (new, "green"))


def _value(value: object, is_digest: bool) -> str:
    text = "-" if value is None else safe(show(value)).replace("\n", "\\n")
    return text[:_DIGEST_DIGITS] if is_digest else text


def _code_lines(code: dict[str, str]) -> Iterator[Text]:
    for line in (line for text in code.values() for line in text.split("\n")):
        yield Text(safe(line), next((style for start, style in _STYLES.items() if line.startswith(start)), ""))


def _curve_lines(found: Difference) -> Iterator[Text]:
    if (parting := found.parting) is None:
        shared = formats.count(found.shared_steps, "step")
        yield Text(f"the same at the {shared} that both have logged" if found.shared_steps else "share no logged step")
        return
    before = "the first that both have logged" if parting.same_until is None else f"the same at {parting.same_until:,}"
    where = f" of {safe(parting.member)}" if parting.member else ""
    yield Text.assemble((f"part at step {parting.step:,}{where}", "bold"), f" ({before})")
    yield from list(_pair_lines(parting.values))[:3]
