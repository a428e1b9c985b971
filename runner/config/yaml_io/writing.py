"""Writing YAML that reads back as the same values."""

import math

import yaml

from runner.config.references.templates import Template
from runner.config.yaml_io.reading import read_scalar

_CORE = "tag:yaml.org,2002:"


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
