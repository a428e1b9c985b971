"""The syntax of references in a config's values: `${a.b}`, `${env:NAME}` and `${env:NAME,default}`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from runner.secrets import map_texts

# In order: an escape; a reference, which may hold braces one level deep; a variable that isn't closed.
_TOKEN = re.compile(r"\$\$\{|\$\{((?:[^{}]|\{[^{}]*\})*+)\}|\$\{env:")
_VARIABLE = re.compile(r"env:\s*(\w+)\s*(?:,\s*(.*))?", re.DOTALL)


class Template(str):
    """Text that holds `${` and is still to be expanded.

    Expanding it leaves an ordinary value, so nothing is ever expanded twice.
    """


class TemplateError(ValueError):
    """A reference to an environment variable that is written wrongly."""


@dataclass(frozen=True)
class SettingReference:
    """`${key}`."""

    key: str
    written: str  # what stays in the text if the key names no setting


@dataclass(frozen=True)
class VariableReference:
    """`${env:name}` or `${env:name,default}`."""

    name: str
    default: str | None


Part = str | SettingReference | VariableReference


def split_template(text: str) -> list[Part]:
    """Split text into its literal pieces and its references, in order."""
    parts: list[Part] = []
    end = 0
    for token in _TOKEN.finditer(text):
        parts += [text[end : token.start()], _read_token(token)]
        end = token.end()
    return [part for part in (*parts, text[end:]) if part != ""]


def variable_names(text: str) -> Iterator[str]:
    """Yield the name of every environment variable that the text may read."""
    return (match[1] for match in re.finditer(r"\$\{\s*env:\s*(\w+)", text))


def escaped(text: str) -> str:
    """Return the template that expands to this text."""
    return text.replace("${", "$${")


def with_templates(value: object) -> object:
    """Return a copy of plain data in which each text that holds `${` is a `Template`."""
    return map_texts(value, lambda text: Template(text) if "${" in text else text)


def without_templates(value: object) -> object:
    """Return a copy of plain data in which each `Template` is ordinary text."""
    return map_texts(value, str)


def _read_token(token: re.Match[str]) -> Part:
    if token[0] == "$${":
        return "${"
    inside = (token[1] if token[1] is not None else "env:").strip()
    if not inside.startswith("env:"):
        return SettingReference(inside, token[0])
    if variable := _VARIABLE.fullmatch(inside):
        return VariableReference(variable[1], variable[2])
    raise TemplateError("write an environment variable as ${env:NAME} or ${env:NAME,default}.")
