"""Conversations from a file, in any of the four usual layouts."""

import ast
import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass

from runner.errors import DataError, suggest
from runner.tables.options import ReadOptions, quote
from runner.tables.raw_table import RawTable
from runner.tables.settings import Dialect, Rules

USER, ASSISTANT, SYSTEM = "user", "assistant", "system"

# The column that tells each layout, and the one with its reply if that stands apart.
_LAYOUTS = {"messages": None, "conversations": None, "prompt": "completion", "instruction": "output"}
_COLUMNS = [*_LAYOUTS, *filter(None, _LAYOUTS.values())]
_ROLES = {"system": SYSTEM, "developer": SYSTEM, "user": USER, "human": USER, "assistant": ASSISTANT, "gpt": ASSISTANT}
_NO_TOOLS = "tool calls are not supported"

Record = Mapping[str, str | None]


@dataclass(frozen=True)
class Message:
    """One turn. An assistant's is learned, unless it is part of the prompt or has a weight of 0."""

    role: str
    content: str
    is_learned: bool = False


@dataclass(frozen=True)
class Conversation:
    """Its messages, and where it stands in its file."""

    place: str
    messages: list[Message]

    def without_reply(self) -> "Conversation":
        """Return the messages that the last reply answers, or all of them if they end in a question."""
        last = max(index for index, each in enumerate(self.messages) if each.role == USER)
        return Conversation(self.place, self.messages[: last + 1])


def read_options(dialect: Dialect) -> ReadOptions:
    """Return how to read a file: every cell as text, so that a reply of `3.0` or `007` stays as it is written."""
    return ReadOptions(dialect, Rules(typed_cells=False), _COLUMNS, may_have_totals=False)


def holds_conversations(table: RawTable) -> bool:
    """Whether a table has the columns of a layout, replies included."""
    return any(table.find(asks) and table.find(reply or asks) for asks, reply in _LAYOUTS.items())


def conversations_in(table: RawTable, with_replies: bool) -> list[Conversation]:
    """Return each row's conversation, or refuse the first bad one. Without replies, each ends in a question."""
    keys = [*_COLUMNS, "input", "system", "tools"]
    columns = {key: table.cells[name].to_list() for key in keys if (name := table.find(key))}
    if not (holds_conversations(table) if with_replies else columns.keys() & _LAYOUTS):
        wanted = [f"{asks} and {reply}" if reply and with_replies else asks for asks, reply in _LAYOUTS.items()]
        raise DataError(f"{table.path} needs one of: {'; '.join(wanted)}. It has: {table.listed_columns()}.")
    found, faults = [], []
    for row in range(len(table)):
        try:
            messages = _messages_of({key: cells[row] for key, cells in columns.items()}, with_replies)
            found.append(Conversation(table.place(row), messages))
        except ValueError as error:
            faults.append(f"{table.place(row)}: {str(error).rstrip('.?')}{'?' if str(error).endswith('?') else '.'}")
    if faults:
        raise DataError(faults[0] + (f" It is the first of {len(faults):,} bad records." if faults[1:] else ""))
    return found if with_replies else [each.without_reply() for each in found]


def _messages_of(record: Record, with_replies: bool) -> list[Message]:
    present = [each for each in _LAYOUTS if each in record]
    layout = next((each for each in present if record[each] is not None), present[0])
    if _parsed(record.get("tools")):
        raise ValueError(f"it has tools, and {_NO_TOOLS}")
    if reply := _LAYOUTS[layout]:
        messages = [Message(each.role, each.content) for each in _turns(record, layout, USER)]
        if layout == "instruction" and (more := record.get("input") or "").strip():
            messages[-1] = Message(USER, f"{messages[-1].content}\n\n{more}")
        messages += _turns(record, reply, ASSISTANT) if with_replies else []
    else:
        messages = _turns(record, layout, None)
    if (system := record.get("system") or "").strip() and messages[0].role != SYSTEM:
        messages.insert(0, Message(SYSTEM, system))
    if not any(each.role == USER for each in messages):
        raise ValueError("it has no message from the user")
    if with_replies and not any(each.is_learned for each in messages):
        raise ValueError("it has no message from the assistant to learn")
    return messages if not with_replies else _with_text(messages)


def _with_text(messages: list[Message]) -> list[Message]:
    for number, each in enumerate(messages, 1):
        if each.is_learned and not each.content.strip():
            raise ValueError(f"message {number}, the assistant's, is empty")
    return messages


def _turns(record: Record, key: str, role: str | None) -> list[Message]:
    """Return the messages in a cell. With a `role`, the cell may also be that role's plain text."""
    cell = record.get(key)
    if cell is None or not cell.strip():
        raise ValueError(f"{key!r} is missing or empty")
    listed = _parsed(cell)
    if role and not (listed and all(isinstance(each, dict) and {"role", "content"} <= each.keys() for each in listed)):
        return [Message(role, cell, role == ASSISTANT)]
    if not listed:
        raise ValueError(f"{key!r} should be a list of messages, not {quote(cell)}")
    return [_message(each, f"message {number} of {key!r}") for number, each in enumerate(listed, 1)]


def _parsed(cell: str | None) -> list[object] | None:
    """Return the list that a cell holds as JSON or, as pandas writes it, as Python."""
    for parse in (json.loads, ast.literal_eval) if cell and cell.lstrip().startswith("[") else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return found if isinstance(found := parse(str(cell).strip()), list) else None
    return None


def _message(given: object, subject: str) -> Message:
    if not isinstance(given, dict):
        raise ValueError(f"{subject} should have a role and a content, but is {quote(given)}")
    role, content = _first(given, ("role", "from")), _first(given, ("content", "value"))
    if given.get("tool_calls") or given.get("function_call") or role in ("tool", "function", "function_call"):
        raise ValueError(f"{subject} is about a tool, and {_NO_TOOLS}")
    if role is None or content is None:
        raise ValueError(f"{subject} has no {'role' if role is None else 'content'}")
    if (known := _ROLES.get(str(role).strip().lower())) is None:
        raise ValueError(f"{subject} has the role {quote(role)}. {suggest(str(role), (SYSTEM, USER, ASSISTANT))}")
    if isinstance(content, list) and all(isinstance(each, dict) and each.get("text") is not None for each in content):
        content = "".join(str(each["text"]) for each in content)
    if not isinstance(content, str) or any("\ud800" <= each <= "\udfff" for each in content if not content.isascii()):
        raise ValueError(f"the content of {subject} should be text, not {quote(ascii(content))}")
    if (weight := str(given.get("weight"))) not in ("None", "0", "0.0", "1", "1.0"):
        raise ValueError(f"the weight of {subject} should be 0 or 1, not {weight}")
    return Message(known, content, known == ASSISTANT and not weight.startswith("0"))


def _first(given: Mapping[str, object], keys: Collection[str]) -> object:
    return next((given[key] for key in keys if given.get(key) is not None), None)
