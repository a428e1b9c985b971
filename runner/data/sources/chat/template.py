"""From messages to tokens, by a model's own chat template and tokenizer, and which of those tokens are learned."""

import json
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from typing import ClassVar, NoReturn

import jinja2
import numpy as np
import tokenizers
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from runner.aliases import Array
from runner.data.sources.chat.packing import Example, common_length
from runner.data.sources.chat.records import ASSISTANT, USER, Conversation, Message
from runner.errors import DataError, first_lines
from runner.hub import language
from runner.hub.language import Files, json_in

_MARK = "\ue000reply\ue001"  # stands in for a reply, to see what the template writes around it
# For a model that has no template of its own. START and END become its tokens.
_PLAIN = (
    "START{% for message in messages %}{{ message.role | capitalize }}:\n{{ message.content }}"
    "{{ END if message.role == 'assistant' }}{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:\n{% endif %}"
)


class ChatTemplate:
    """Gives the tokens that Transformers' `apply_chat_template` does. Raises `ValueError` for unusable files.

    Args:
        files: The model's.
        day: What the template takes for today, so that a run's tokens never change.
    """

    def __init__(self, files: Files, day: date) -> None:
        tokenizer = tokenizers.Tokenizer.from_str(files[language.TOKENIZER].decode())
        tokenizer.padding = tokenizer.truncation = None
        self._tokenizer = tokenizer.compile()
        if self._tokenizer.get_vocab_size() > (known := language.architecture_in(files).vocabulary):
            raise ValueError(f"its tokenizer has more tokens than the {known:,} of its config")
        settings = json_in(files, language.TOKENIZER_CONFIG)
        self.names = _named_tokens(json_in(files, language.SPECIAL_TOKENS)) | _named_tokens(settings)
        self.ends = self._declared_ends(files)
        self._eos = self.names.setdefault("eos_token", self.decode(self.ends[:1], with_special=True))
        own = files[language.TEMPLATE].decode() if language.TEMPLATE in files else settings.get("chat_template")
        own = {each["name"]: each["template"] for each in own}["default"] if isinstance(own, list) else own
        self.is_own, self.source = bool(own), own or self._plain_source()
        try:
            self._template = _environment(day).from_string(self.source)
        except jinja2.TemplateError as error:
            raise ValueError(f"its chat template is not valid Jinja: {error}") from error
        self._closing = self._find_closing()

    def encode(self, text: str) -> Array:
        """Return a rendered text's tokens. The template has written any start token, so the tokenizer adds none."""
        return np.array(self._tokenizer.encode(text, add_special_tokens=False).ids, np.int32)

    def decode(self, tokens: Sequence[int] | Array, with_special: bool = False) -> str:
        """Return the text of some tokens."""
        return str(self._tokenizer.decode(list(map(int, tokens)), skip_special_tokens=not with_special))

    def prompt(self, conversation: Conversation) -> Array:
        """Return the tokens after which the assistant speaks."""
        try:
            return self.encode(self._render(conversation.messages, asks=True))
        except ValueError as error:
            raise DataError(f"{conversation.place}: {error}.") from error

    def example(self, conversation: Conversation) -> Example:
        """Return a conversation's tokens. Each reply is learned, with the token that ends it."""
        messages = conversation.messages
        try:
            text = self._render(messages)
            spans = [self._span(messages, index, text) for index, each in enumerate(messages) if each.is_learned]
        except ValueError as error:
            raise DataError(f"{conversation.place}: {error}.") from error
        if not self._closing and messages[-1].is_learned:  # or the model would never learn to stop
            text = text[: spans[-1][1]] + self._eos
            spans[-1] = spans[-1][0], len(text)
        tokens = self.encode(text)
        is_learned = np.zeros(len(tokens), bool)
        for start, end in spans:  # a token that straddles the start counts as the reply's
            first, last = common_length([tokens, self.encode(text[:start])]), len(self.encode(text[:end]))
            is_learned[max(first, 1) : last] = True
        return Example(tokens, is_learned)

    def marked(self, example: Example) -> str:
        """Return an example as text, with the learned tokens in double brackets."""
        edges = np.flatnonzero(np.diff(example.is_learned)) + 1
        parts = [self.decode(each, with_special=True) for each in np.split(example.tokens, edges)]
        return "".join(f"[[{part}]]" if index % 2 else part for index, part in enumerate(parts))

    def _span(self, messages: list[Message], index: int, text: str) -> tuple[int, int]:
        """Return where a reply starts and ends in the text. A template may trim it, or rewrite earlier turns."""
        marked = [*messages[:index], replace(messages[index], content=_MARK), *messages[index + 1 :]]
        before, mark, after = self._render(marked).partition(_MARK)
        prompt = self._render(messages[:index], asks=True) if index else before
        starts = [len(each) for each in (prompt, before) if text.startswith(each)]
        if not (mark and starts and text.endswith(after)):
            raise ValueError(f"the model's chat template leaves no telling where message {index + 1} stands")
        return starts[0], len(text) - len(after) + len(self._closing) * after.startswith(self._closing)

    def _render(self, messages: Sequence[Message], asks: bool = False) -> str:
        plain = [{"role": each.role, "content": each.content} for each in messages]
        try:
            return self._template.render(messages=plain, add_generation_prompt=asks, tools=None, **self.names)
        except Exception as error:  # a template can raise anything
            raise ValueError(f"the model's chat template refuses it: {first_lines(error).rstrip('.')}") from error

    def _declared_ends(self, files: Files) -> list[int]:
        """Return the tokens at which the model's files say that a text ends."""
        configs = (json_in(files, name) for name in (language.GENERATION_CONFIG, language.CONFIG))
        given = [
            self._tokenizer.token_to_id(self.names.get("eos_token", "")),
            *(c.get("eos_token_id") for c in configs),
        ]
        listed = (each for found in given for each in (found if isinstance(found, list) else [found]))
        if not (ends := [each for each in listed if each is not None and self._tokenizer.id_to_token(each)]):
            raise ValueError("it names no eos_token, so a reply could never end")
        return list(dict.fromkeys(ends))

    def _find_closing(self) -> str:
        """Return what the template writes after a reply, up to its first special token, which then ends replies too."""
        after = self._render([Message(USER, "?"), Message(ASSISTANT, _MARK)]).partition(_MARK)[2]
        special = {*self.ends, *(key for key, token in self._tokenizer.added_tokens.items() if token.special)}
        end = next((token for token in self.encode(after).tolist() if token in special), None)
        if end is None:
            return ""
        self.ends = list(dict.fromkeys([end, *self.ends]))
        return "".join(after.partition(self._tokenizer.id_to_token(end) or after)[:2])

    def _plain_source(self) -> str:
        bare, whole = self.encode("a").tolist(), self._tokenizer.encode("a").ids
        start = self.decode(whole[: whole.index(bare[0])], with_special=True)
        return _PLAIN.replace("START", f"{{{{ {start!r} }}}}" * bool(start)).replace("END", repr(self._eos))


def _named_tokens(settings: dict[str, object]) -> dict[str, str]:
    """Return `eos_token` and its kin, which templates use. Each is stored as text or as a record."""
    found = {key: value.get("content") if isinstance(value, dict) else value for key, value in settings.items()}
    return {key: value for key, value in found.items() if key.endswith("_token") and isinstance(value, str)}


class _Generation(Extension):
    """Passes over the tags by which some templates mark a reply. Many leave its end token outside them."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _environment(day: date) -> jinja2.Environment:
    """Return a sandbox, since a template comes from a hub or from someone's run."""

    def refuse(message: str) -> NoReturn:
        raise jinja2.TemplateError(message)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _Generation]
    )
    environment.globals |= {"raise_exception": refuse, "strftime_now": day.strftime}
    environment.filters["tojson"] = lambda value, **settings: json.dumps(value, **{"ensure_ascii": False} | settings)
    return environment
