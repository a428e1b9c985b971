"""Reading and writing the YAML of configs, with the values that people mean and the line of each.

PyYAML parses; the values are built here. Its own constructors take `1e-3` for text, `no` for false and `012` for ten,
let a repeated key win silently, and forget the line numbers.
"""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from typing import cast

import yaml

from runner.config.document import Place
from runner.config.references.templates import Template, with_templates
from runner.errors import ConfigError, KeyPath

MAX_DEPTH = 50
MAX_VALUES = 100_000

_PLAIN = "?"  # our tag for a scalar with neither quotes nor a tag
_QUOTED = "?quoted"  # and for one in quotes or in a block, with no tag
_CORE = "tag:yaml.org,2002:"
_TAGGED_TYPES = {"int": int, "float": float, "bool": bool, "null": type(None)}
_DIGITS = r"(0|[1-9](_?\d)*)"
_INTEGER = re.compile(rf"[-+]?{_DIGITS}", re.ASCII)
_FLOAT = re.compile(rf"[-+]?({_DIGITS}(\.(\d(_?\d)*)?)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_KEYWORDS: dict[str, object] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL", "None")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    ".inf": float("inf"),
    "-.inf": float("-inf"),
    ".nan": float("nan"),
}


def read_scalar(text: str) -> object:
    """Return the value of an unquoted scalar. Whatever isn't plainly a number, a boolean or null stays text."""
    if text in _KEYWORDS:
        return _KEYWORDS[text]
    if len(text) > 100:
        return text
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text


def parse(text: str, place_of_line: Callable[[int], Place]) -> tuple[object, dict[KeyPath, Place]]:
    """Return the value of a YAML text, and the place of every key and list item in it.

    Text that holds `${` comes as a `Template`, unless it is tagged `!!str`.

    Args:
        text: One YAML document.
        place_of_line: Gives the `Place` for a line's number, counted from 1.
    """
    # Text pasted from a web page is often indented with no-break spaces, which YAML would take for part of the key.
    text = re.sub(r"(?m)^[- \u00a0]*([\w.-]+:\u00a0+)?", lambda start: start[0].replace("\u00a0", " "), text)
    text = re.sub(r"(?m)[ \t\u00a0]+$", "", text)
    builder = _Builder(place_of_line)
    try:
        nodes = [node for node in yaml.compose_all(text, _Loader) if (node.tag, node.value) != (_PLAIN, "")]
        if len(nodes) > 1:
            raise _problem(nodes[1], "a second document starts here, but a config is one. Remove the '---' above")
        return builder.build(nodes[0], ()) if nodes else None, builder.places
    except yaml.MarkedYAMLError as error:
        line, cause = _explain(error, text)
        raise ConfigError(f"{place_of_line(line).label}: {cause}") from None
    except yaml.reader.ReaderError as error:
        label = place_of_line(text.count("\n", 0, error.position) + 1).label
        raise ConfigError(f"{label}: holds a control character. Is this a YAML text file?") from None


def _problem(where: yaml.Node | yaml.Event, cause: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=cause, problem_mark=cast(yaml.Mark, where.start_mark))


def _explain(error: yaml.MarkedYAMLError, text: str) -> tuple[int, str]:
    """Return the line to look at, and PyYAML's message with the likely fix."""
    problem, context = str(error.problem), error.context or ""
    mark, advice = error.problem_mark, ""
    if "'\\t'" in problem:
        problem, advice = "a tab is not allowed here", "Use spaces."
    elif "'`'" in problem:
        problem, advice = "a backtick can't start a value", "Remove it, or put the value in quotes."
    elif "flow" in context:
        mark, advice = error.context_mark, "Is a bracket opened on this line left unclosed, or a comma missing?"
    elif "escape" in problem:
        advice = "Put text with backslashes in single quotes."
    elif "quoted scalar" in context:
        mark, advice = error.context_mark, "A quote opened on this line is never closed."
    elif "simple key" in context:
        mark, advice = error.context_mark, "Write `key: value`, with a space after the colon."
    elif "mapping values" in problem or "block" in context:
        advice = "Check the indentation here, and that this line and the one above read `key: value`."
    if "flow" in context and error.problem_mark and text[: error.problem_mark.index].endswith("$"):
        mark, advice = error.problem_mark, 'Inside brackets or braces, put a reference in quotes: "${a.b}".'
    line = min(mark.line + 1 if mark else 1, text.count("\n") + 1)
    return line, f"{problem}. {advice}".strip()


class _Loader(yaml.SafeLoader):
    """Parses text into nodes, leaves plain scalars untyped, and enforces the limits without expanding any alias."""

    def __init__(self, stream: str) -> None:
        super().__init__(stream)
        self.depth = 0
        self.count = 0  # of the values so far, with each alias standing for all of its own
        self.sizes: dict[int, int] = {}  # the number of values in each finished node, by its id

    def resolve(self, kind: type[yaml.Node], value: str | None, implicit: tuple[bool, bool]) -> str:
        if kind is yaml.ScalarNode:
            return _PLAIN if implicit[0] else _QUOTED
        return _CORE + ("map" if kind is yaml.MappingNode else "seq")

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        before, start = self.count, self.peek_event()  # type: ignore[no-untyped-call]
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise _problem(start, f"nested more than {MAX_DEPTH} levels deep")
        node = super().compose_node(parent, index)
        self.depth -= 1
        if not isinstance(start, yaml.AliasEvent):
            self.sizes[id(node)] = 1 + self.count - before
        elif id(node) not in self.sizes:
            raise _problem(start, "an alias can't refer to itself, or to what contains it")
        self.count = before + self.sizes[id(node)]
        if self.count > MAX_VALUES:
            raise _problem(start, f"the config has more than {MAX_VALUES:,} values once its aliases are expanded")
        return node


class _Builder:
    """Turns nodes into values, and records the place of each."""

    def __init__(self, place_of_line: Callable[[int], Place]) -> None:
        self.place_of_line = place_of_line
        self.places: dict[KeyPath, Place] = {}

    def build(self, node: yaml.Node, path: KeyPath, key: yaml.Node | None = None) -> object:
        self._check_depth(node, len(path))
        place = self.place_of_line((key or node).start_mark.line + 1)
        if isinstance(node, yaml.ScalarNode):
            self.places[path] = replace(place, text=node.value)
            return self._scalar(node)
        self.places[path] = place
        if node.tag == _CORE + "seq":
            return [self.build(item, (*path, index)) for index, item in enumerate(node.value)]
        if node.tag == _CORE + "map":
            entries = self._entries(node, len(path))
            return {name: self.build(value, (*path, name), key) for name, (key, value) in entries.items()}
        raise self._refuse_tag(node)

    @staticmethod
    def _check_depth(node: yaml.Node, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise _problem(node, f"nested more than {MAX_DEPTH} levels deep once its aliases are expanded")

    def _scalar(self, node: yaml.Node) -> object:
        if node.tag == _CORE + "str":
            return node.value
        if node.tag == _QUOTED:
            return with_templates(node.value)
        value = with_templates(read_scalar(node.value))
        wanted = _TAGGED_TYPES.get(node.tag.removeprefix(_CORE))
        if node.tag == _PLAIN or type(value) is wanted:
            return value
        if wanted is float and isinstance(value, int):
            return float(value)
        raise self._refuse_tag(node)

    def _entries(self, node: yaml.Node, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """Return a mapping's key and value nodes by the key's text, with `<<` merges applied."""
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            self._check_depth(key, depth)
            if not isinstance(key, yaml.ScalarNode):
                raise _problem(key, "a key must be text, not a list or a mapping")
            if key.value == "<<" and key.tag == _PLAIN:
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(source, yaml.MappingNode):
                        raise _problem(key, "'<<' takes a mapping, or a list of mappings")
                    merged = self._entries(source, depth + 1) | merged
            elif key.value in own:
                first = own[key.value][0].start_mark.line + 1
                raise _problem(key, f"{key.value!r} is given twice, here and on line {first}. Keep one")
            else:
                own[key.value] = (key, value)
        return merged | own

    @staticmethod
    def _refuse_tag(node: yaml.Node) -> yaml.MarkedYAMLError:
        return _problem(node, f"the tag {node.tag.replace(_CORE, '!!')} is not allowed here: a config holds data only")


def dump_inline(value: object) -> str:
    """Return a value as one line of YAML, usable as a key or a value."""
    return _dump([value], _Dumper, inline=True).strip()[1:-1]


def dump(values: object) -> str:
    """Return plain data as YAML that reads back the same, with only a `Template` as a reference."""
    return _dump(values, _LiteralDumper, inline=False)


def _dump(values: object, dumper: type[yaml.SafeDumper], inline: bool) -> str:
    width = math.inf if inline else 120
    text = yaml.dump(values, Dumper=dumper, sort_keys=False, allow_unicode=True, width=width, default_flow_style=inline)
    return text.replace("\u00a0", "\\_")  # only ever inside double quotes, and `parse` might take it for a space


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


class _LiteralDumper(_Dumper):
    """Tags ordinary text that holds `${` as `!!str`, so that it doesn't read back as a reference."""

    def resolve(self, kind: type[yaml.Node], value: object, implicit: tuple[bool, bool]) -> str:
        if type(value) is str and "${" in value:
            return "?"  # PyYAML writes a node's tag when it differs from this one
        return str(super().resolve(kind, value, implicit))  # type: ignore[no-untyped-call]


def _represent_text(dumper: _Dumper, text: str) -> yaml.Node:
    needs_escapes = not text.isprintable()
    style = '"' if needs_escapes else None if read_scalar(text) == text else "'"
    return dumper.represent_scalar(_CORE + "str", text, style=style)


def _represent_list(dumper: _Dumper, items: list[object]) -> yaml.Node:
    flat = not any(isinstance(item, dict) for item in items)
    return dumper.represent_sequence(_CORE + "seq", items, flow_style=flat or None)


_Dumper.add_representer(str, _represent_text)
_Dumper.add_representer(Template, _represent_text)
_Dumper.add_representer(list, _represent_list)
