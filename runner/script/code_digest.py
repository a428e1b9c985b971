"""Hashing the user's own code, so that an edit to a layer, a loss or a `train_step` is noticed."""

import dis
import hashlib
import inspect
import json
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType

import numpy as np
import tensorflow as tf

from runner.data.fingerprint import hash_arrays
from runner.plugins.user_code import is_user_file

_LIBRARIES = ("keras", "tensorflow", "runner")  # whose objects hold the state of training, not options


def digest(value: object) -> str:
    """Return a short hash of plain data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def user_methods(kind: type) -> list[FunctionType]:
    """Return the methods of a class and its parents that the user has written."""
    members = (
        inspect.unwrap(each) if callable(each) else each for owner in kind.__mro__ for each in vars(owner).values()
    )
    return [each for each in members if isinstance(each, FunctionType) and is_user_function(each)]


def is_user_function(value: object) -> bool:
    """Whether a value is a function that was written in a script, a local module or a notebook."""
    if not isinstance(value, FunctionType):
        return False
    return value.__module__ == "__main__" or is_user_file(value.__code__.co_filename)


def is_numeric(value: object) -> bool:
    """Whether a value is a number, or an array, a constant tensor or a list of numbers."""
    if isinstance(value, list | tuple):
        return bool(value) and all(isinstance(each, int | float | np.number) for each in value)
    is_candidate = isinstance(value, int | float | np.generic | np.ndarray | tf.Tensor)
    return is_candidate and not tf.is_symbolic_tensor(value) and np.asarray(value).dtype.kind in "biuf"


def code_digest(functions: list[FunctionType]) -> str:
    """Hash what the functions do: their bytecode, and the numbers and the user's functions that they refer to.

    Comments, docstrings and line numbers don't count.
    """
    parts, seen, pending = list[object](), set[int](), list(functions)
    while pending:
        function = pending.pop()
        if id(function) in seen:
            continue
        seen.add(id(function))
        codes = list(_nested_code(function.__code__))
        parts += [_instructions(code) for code in codes]
        for value in _referred_values(function, codes):
            if is_numeric(value):
                parts.append(hash_arrays([np.asarray(value)]))
            elif isinstance(value, FunctionType) and is_user_function(value):
                pending.append(value)
    return digest(parts)


def referred_settings(functions: list[FunctionType]) -> list[object]:
    """Return the numbers that the functions read from dicts and objects outside themselves.

    That is where a script keeps its options, as in `args.decay` or `CONFIG["decay"]`.
    """
    found, seen, pending = list[object](), set[int](), list(functions)
    while pending:
        function = pending.pop()
        codes = [] if id(function) in seen else list(_nested_code(function.__code__))
        seen.add(id(function))
        words = {each for code in codes for each in (*code.co_names, *code.co_consts) if isinstance(each, str)}
        for value in _referred_values(function, codes) if codes else ():
            if isinstance(value, FunctionType):
                pending += [value] if is_user_function(value) else []
            else:
                found += _named_in(value, sorted(words), depth=3)
    return found


def _named_in(holder: object, words: list[str], depth: int) -> Iterator[object]:
    is_plain = not isinstance(holder, ModuleType | type) and not type(holder).__module__.startswith(_LIBRARIES)
    members = holder if isinstance(holder, dict) else getattr(holder, "__dict__", {}) if is_plain else {}
    for word in (each for each in words if each in members and depth):
        if is_numeric(members[word]):
            yield [word, hash_arrays([np.asarray(members[word])])]
        else:
            yield from _named_in(members[word], words, depth - 1)


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested_code(constant)


def _instructions(code: CodeType) -> list[str]:
    listed = []
    for each in dis.get_instructions(code):
        argument = sorted(map(repr, each.argval)) if isinstance(each.argval, frozenset) else each.argval
        if each.opname != "NOP":
            listed.append(f"{each.opname} {'' if isinstance(argument, CodeType) else repr(argument)}")
    return listed


def _referred_values(function: FunctionType, codes: list[CodeType]) -> Iterator[object]:
    yield from function.__defaults__ or ()
    steps = (each for code in codes for each in dis.get_instructions(code))
    yield from (function.__globals__.get(each.argval) for each in steps if each.opname == "LOAD_GLOBAL")
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            yield cell.cell_contents
