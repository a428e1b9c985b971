"""Columns of categories, and which of their spellings are one."""

import json
import math
import shlex
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import ModuleType
from typing import Self

import numpy as np
import polars as pl

from runner.aliases import Array, Tensor
from runner.data.columns.base import ENOUGH_ROWS, ColumnEncoder, Drift, Values, is_surprising
from runner.data.columns.request import TableRequest
from runner.data.raw import Column
from runner.errors import closest
from runner.plugins.registry import register_column
from runner.tables.cells.categories import (
    differ_only_in_case,
    distinct,
    in_any_case,
    look_alikes,
    other_cases,
    renamed,
    respelled,
    truth_spellings,
    without_na,
)
from runner.tables.cells.numbers import CODE_OF
from runner.tables.cells.prose import is_free_text
from runner.tables.cells.spelling import Spelling
from runner.tables.cells.text import MISSING, by_distinct
from runner.tables.columns import Columns
from runner.tables.options import ReadOptions, Report, quote
from runner.tables.raw_table import column_key
from runner.tables.settings import Rules

FREE_TEXT = "free text"  # as a reason to leave a column out
MISSING_CATEGORY = ""

_MOST_CATEGORIES = 256
_FEW_CATEGORIES, _MANY_CATEGORIES = 20, 32
_SHARE_FOR_A_FLAG = 0.002  # of the rows, where the categories have effects
_RARE_BELOW = 3
_FEW_ROWS = 64  # for which calling Polars costs more than the work
_UNSEEN = "a category that training never saw"


@register_column("category")
@dataclass(frozen=True)
class CategoryEncoder(ColumnEncoder):
    """Gives an input for each common category. A rare or unseen one is none of them, but may have an effect."""

    title = "Categories"
    cells = "category"

    categories: tuple[str, ...] = ()
    signs: tuple[str, ...] = ()  # marks such as `-` that are categories here, and not missing cells
    aliases: dict[str, str] = field(default_factory=dict)  # other spellings of categories, such as 1 for True
    folds_case: bool = False  # whether a category is the same in capitals
    truth_values: bool = True  # as in `Rules`
    currency_of: str | None = None  # the column of amounts whose currencies this one holds
    has_effects: bool = False  # before the fit: whether it may
    flags: int | None = None  # how many of the categories have an input of their own; None: all

    @classmethod
    def start(cls, name: str, columns: Columns) -> tuple[Self, pl.Series]:
        rules = columns.options.rules
        encoder = cls(name, signs=columns.signs(name), truth_values=rules.truth_values)
        return encoder, without_na(encoder.read(columns), rules.folds_case)

    def looks_like_id(self, values: pl.Series, columns: Columns) -> str | None:
        is_unique = len(distinct(values)) > max(ENOUGH_ROWS, 0.95 * values.count())
        return "like an ID" if is_unique and not is_free_text(values) else None

    def reason_to_leave_out(self, values: pl.Series, rules: Rules) -> str | None:
        if len(distinct(values)) > max(ENOUGH_ROWS, values.count() / 2):
            return FREE_TEXT if is_free_text(values) else "too many different values"
        return super().reason_to_leave_out(values, rules)

    def note_doubts(self, values: pl.Series, columns: Columns) -> None:
        words, number_count = columns.words(self.column)
        if 0 < len(words) < number_count:
            mixture = f"mixes numbers with text such as {quote(words[0])}"
            columns.options.report.note(f"The column {quote(self.column)} {mixture}: read as categories.")

    def configured(self, values: pl.Series, columns: Columns, request: TableRequest) -> Self:
        if self.currency_of:
            return self
        aliases = request.spellings(columns.table, self.column)
        meanings = {(Spelling().fold(other), usual) for other, usual in aliases.items()}
        maps_by_case = len(dict(meanings)) < len(meanings)  # as in {M: mega, m: milli}
        is_folded = not maps_by_case and folds_case(renamed(values, aliases), columns, request)
        encoder = replace(self, aliases=aliases, folds_case=is_folded, has_effects=request.learns_effects)
        encoder.note_look_alikes(encoder.merged(values), columns.options.report)
        return encoder

    def note_look_alikes(self, values: pl.Series, report: Report) -> None:
        """Point out two categories that may be one."""
        name, found = self.column, distinct(values).to_list()
        if not (self.truth_values and truth_spellings(found)) and (alike := look_alikes(found, self.folds_case)):
            usual, other = sorted(alike, key=lambda category: -int((values == category).sum()))
            example = json.dumps({name: {other: usual}}, ensure_ascii=False)[:200]
            fix = f"If they are one, set data.category_map to {example}"
            report.note(f"{name}: {quote(alike[0])} and {quote(alike[1])} count as two categories. {fix}")

    @property
    def source(self) -> str:
        return self.currency_of or self.column

    def read(self, columns: Columns) -> pl.Series:
        name = columns.table.find(self.source) or self.source
        if self.currency_of:
            return columns.read_currency(columns.read(name, "number"))
        return columns.read(name, "category", self.signs)

    def fit(self, values: pl.Series) -> Self:
        values = self.merged(values)
        counts = _counts(values)
        truths = truth_spellings([each for each in counts if each]) if self.truth_values else {}
        if truths:
            counts = _counts(renamed(values, truths))
        aliases = truths | {other: truths.get(usual, usual) for other, usual in self.aliases.items()}
        common = _common(counts)
        # As many new rows have an unseen category as training rows have one to themselves (Good and Turing).
        seen = replace(self.seen, rare=sum(count == 1 for count in counts.values()) / len(values))
        if not self.has_effects or len(counts) <= _MANY_CATEGORIES:
            rare = max(seen.rare, 1 - sum(counts[each] for each in common) / len(values))
            return replace(self, categories=common, aliases=aliases, seen=replace(seen, rare=rare), has_effects=False)
        flags = sum(counts[each] >= _SHARE_FOR_A_FLAG * len(values) for each in common)
        ranked = tuple(sorted(counts, key=lambda each: -counts[each]))
        return replace(self, categories=ranked, aliases=aliases, seen=seen, flags=flags)

    def merged(self, values: pl.Series) -> pl.Series:
        """Return a column of categories with one spelling for each."""
        values = respelled(values, self.aliases, self.folds_case)
        return renamed(values, other_cases(values)) if self.folds_case else values

    @cached_property
    def positions(self) -> dict[str, int]:
        """The position of the category that each known spelling stands for, by its key."""
        fold, aliases = Spelling(self.folds_case).fold, {"NA": MISSING_CATEGORY} | self.aliases
        positions = {fold(category): position for position, category in enumerate(self.categories)}
        others = {fold(alias): positions[fold(usual)] for alias, usual in aliases.items() if fold(usual) in positions}
        return others | positions

    def to_array(self, values: pl.Series) -> Array:
        """Return each category's position, and -1 for an unknown one."""
        spelling, positions = Spelling(self.folds_case), self.positions

        def one_by_one(texts: pl.Series) -> Array:
            keys = (spelling.fold(each or MISSING_CATEGORY) for each in texts.to_list())
            return np.array([positions.get(key, -1) for key in keys], np.int32)

        def find(texts: pl.Series) -> pl.Series:
            if len(texts) <= _FEW_ROWS:
                return pl.Series(one_by_one(texts))
            return spelling.fold_all(texts).replace_strict(positions, default=-1, return_dtype=pl.Int32)

        if len(values) <= _FEW_ROWS:
            return one_by_one(values)
        return by_distinct(values, find).fill_null(positions.get(MISSING_CATEGORY, -1)).to_numpy()

    def encode(self, values: Values, ops: ModuleType) -> list[Values]:
        count = len(self.categories) if self.flags is None else self.flags
        if ops is np:  # four times as quick. The position -1 takes the last row, which is empty
            return [np.eye(count + 1, count, dtype=bool).take(np.minimum(values, count), axis=0)]
        return [ops.equal(ops.expand_dims(values, -1), np.arange(count, dtype="int16"))] if count else []

    def layout(self) -> object:
        return self.categories[: self.flags]

    def comparable(self, values: pl.Series) -> pl.Series:
        return by_distinct(values, lambda each: Spelling(self.folds_case).fold_all(each).hash() // 2**11).fill_null(0)

    def as_column(self, values: pl.Series) -> Column:
        return super().as_column(self.merged(values) if self.folds_case else values)

    def sort_keys(self, values: pl.Series) -> Array:
        return self.to_array(values).astype(float)

    def cell(self, key: float) -> str | None:
        return (self.categories[int(key)] or None) if key >= 0 else None

    def bins(self, values: pl.Series) -> Array:
        """Return a bin for each of the commonest categories, and one for all the others."""
        positions = self.to_array(values)
        return np.where(positions < 0, _FEW_CATEGORIES, np.minimum(positions, _FEW_CATEGORIES))

    def count_drift(self, values: pl.Series, drift: Drift) -> None:
        if (is_unknown := self.to_array(values) < 0).any():
            unknown = values.filter(is_unknown).drop_nulls()
            drift.outside += len(unknown)
            drift.examples = drift.examples or unknown.cast(pl.String).mode().sort().head(1).to_list()

    def report_drift(self, drift: Drift, report: Report) -> None:
        if not drift.outside or not is_surprising(drift.outside, drift.rows, self.seen):
            return
        share, example = drift.outside / drift.filled, drift.examples[0]
        found = (
            f"{drift.outside:,} of {drift.rows:,} rows have a category that is rare or new, such as {quote(example)}"
        )
        usual = closest(example, self.categories[:_MOST_CATEGORIES])
        spelling = json.dumps({self.column: {example: usual}}, ensure_ascii=False)
        fix = f" If that is {quote(usual)}, add {shlex.quote(f'data.category_map={spelling}')}" if usual else ""
        is_much = share > max(0.1 if drift.rows >= ENOUGH_ROWS else 0.5, 2 * self.seen.rare)
        (report.warn if is_much else report.note)(f"{self.column}: {found}.{fix}")

    def describe_shift(self, shares: Array, drift: Drift) -> str:
        changes = np.abs(shares - self.seen.shares)
        named = changes[: min(len(self.categories), _FEW_CATEGORIES)]
        at = int(named.argmax()) if len(named) and named.max() >= changes.max() / 2 else _FEW_CATEGORIES
        name = quote(self.categories[at] or "(empty)") if at < _FEW_CATEGORIES else "a rare category"
        return f"{shares[at]:.0%} of the rows have {name}, and in training {self.seen.shares[at]:.0%} did"

    @classmethod
    def keras_parsers(
        cls, encoders: Mapping[str, Self], inputs: Mapping[str, Tensor], options: ReadOptions
    ) -> dict[str, Tensor]:
        """Return each text's key. That takes many layers, so all the columns of one spelling share them."""
        keys: dict[str, Tensor] = {}
        for is_folded in (True, False):
            if alike := {name: each for name, each in encoders.items() if each.folds_case == is_folded}:
                known = [key for each in alike.values() for key in each.exported_positions(options)]
                keys |= _shared_keys({name: inputs[name] for name in alike}, known, Spelling(is_folded))
        return keys

    def graph_parser(self, x: Tensor, options: ReadOptions) -> Tensor:
        from runner.data.columns.keys import keys_by_patterns

        return keys_by_patterns(x, list(self.exported_positions(options)), Spelling(self.folds_case))

    def layers(self, x: Tensor, options: ReadOptions) -> Tensor:
        from keras import layers, ops

        positions = self.exported_positions(options)
        found = layers.StringLookup(vocabulary=list(positions))(x)  # 0 for a key that it doesn't know
        if self.currency_of:  # `predict` refuses another currency. An index out of range stops every runtime
            found = ops.where(found > 0, found, len(positions) + 1)
        return ops.take(np.array([-1, *positions.values()]), found)

    def exported_positions(self, options: ReadOptions) -> dict[str, int]:
        """Return the position for the key of each text that means something in this column."""
        spelling, positions = Spelling(self.folds_case), self.positions
        missing = positions.get(MISSING_CATEGORY, -1)
        if self.currency_of:  # those that the training split lacks are known too, but have no input
            codes = filter(None, options.conventions.currencies[column_key(self.currency_of)])
            positions = dict.fromkeys(map(spelling.key, codes), -1) | positions
            names = {spelling.key(name): spelling.key(code) for name, code in CODE_OF.items()}
            positions |= {name: positions[code] for name, code in names.items() if code in positions}
        marks = self.marks(options, [mark for mark in MISSING if mark not in self.signs])
        reachable = {key: position for key, position in positions.items() if spelling.key(key) == key}
        return reachable | dict.fromkeys(map(spelling.key, ["", *marks, *in_any_case(marks), "NaN"]), missing)

    def examples(self) -> Sequence[str | None]:
        known = [each for each in self.categories if each != MISSING_CATEGORY]
        unseen = [] if self.currency_of else [_UNSEEN]  # another currency is refused
        whole = [f"{each}.0" for each in known if each.isdecimal()]
        accented = [unicodedata.normalize("NFD", each) for each in known if each.isalpha() and not each.isascii()]
        others = [*whole[:2], *accented[:2], *(f" {each.swapcase()}" for each in known[:2])]
        return [*known[:1], *unseen, None, *(f"{each} " for each in known[:2]), *others, "N/A ", *known[1:]]


def folds_case(values: pl.Series, columns: Columns, request: TableRequest) -> bool:
    """Whether a column's categories are the same in capitals. If that makes one of two, say so."""
    if not columns.options.rules.folds_case or request.is_case_sensitive(columns.table, values.name):
        return False
    if differ_only_in_case(values):
        return False
    for other, usual in list(other_cases(values).items())[:1]:
        fix = "If they differ, list the column in data.case_sensitive"
        columns.options.report.note(f"{values.name}: {quote(other)} is read as {quote(usual)}. {fix}.")
    return True


def _shared_keys(inputs: Mapping[str, Tensor], known: list[str], spelling: Spelling) -> dict[str, Tensor]:
    """Put the cells of several inputs through one set of layers, and give each input its own keys back."""
    from keras import ops

    from runner.data.columns.keys import keys_by_characters

    widths = [math.prod(x.shape[1:]) for x in inputs.values()]
    cells = [ops.reshape(x, (-1, width)) for x, width in zip(inputs.values(), widths, strict=True)]
    keys = keys_by_characters(ops.reshape(ops.concatenate(cells, axis=1), (-1,)), known, spelling)
    keys, ends = ops.reshape(keys, (-1, sum(widths))), np.cumsum(widths).tolist()
    return {
        name: ops.reshape(keys[:, end - width : end], (-1, *x.shape[1:]))
        for (name, x), width, end in zip(inputs.items(), widths, ends, strict=True)
    }


def _counts(values: pl.Series) -> dict[str, int]:
    """Count each category, in the order of first appearance."""
    categories = values.unique(maintain_order=True).cast(pl.String).fill_null(MISSING_CATEGORY)
    return dict(zip(categories, values.to_physical().unique_counts(), strict=True))


def _common(counts: dict[str, int]) -> tuple[str, ...]:
    """Return the categories that get an input, by frequency and then first appearance, whatever their spelling."""
    ranked = sorted(counts.items(), key=lambda each: -each[1])
    least = 1 if len(ranked) <= _FEW_CATEGORIES else min(_RARE_BELOW, ranked[0][1])
    return tuple(category for category, count in ranked[:_MOST_CATEGORIES] if count >= least)
