"""Giving flags to a script's own parser, which then checks and converts them as if they had been typed."""

import argparse
import importlib
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from runner.internals.parsers import CLICK_MODULES, options_of
from runner.internals.patching import patched
from runner.plugins.user_code import is_user_file
from runner.script.flags import Flags

LIBRARIES = ("argparse", "click", "typer", "absl")


@contextmanager
def intercepting(flags: Flags, source: str) -> Iterator[None]:
    """Patch argparse during the block, and each other library that the `source` of the user's code names."""
    with ExitStack() as stack:
        _argparse(flags, stack)
        for name in CLICK_MODULES:
            if any(each in source for each in ("click", "typer")) and _is_installed(name):
                _click(flags, stack, importlib.import_module(name).Command)
        if "absl" in source:
            _absl(flags, stack)
        yield


def _is_installed(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except ImportError:
        return False


def _argparse(flags: Flags, stack: ExitStack) -> None:
    kind = argparse.ArgumentParser
    parse_known, parse_all = kind.parse_known_args, kind.parse_args

    def parse_known_args(parser: argparse.ArgumentParser, args: Any = None, namespace: Any = None) -> Any:
        typed, options = list(sys.argv[1:] if args is None else args), options_of(parser)
        keys = [(each, key) for each in options if (key := flags.key_for(each.dest, *each.option_strings))]
        for option, key in keys:
            _refuse_twice(flags, key, option.option_strings, typed)
        added = [token for option, key in keys for token in _tokens(flags, key, option)]
        # A list of values would swallow a positional argument that came after it.
        position = 0 if len(options) < len(options_of(parser, with_commands=True)) else [*typed, "--"].index("--")
        found, rest = parse_known(parser, [*typed[:position], *added, *typed[position:]], namespace)
        for option, key in keys:
            if option.nargs == 0 or flags.value(key) is None:
                setattr(found, option.dest, _set_directly(flags, key, option))
        flags.note((each.dest, getattr(found, each.dest)) for each in options if hasattr(found, each.dest))
        return found, rest

    def parse_args(*arguments: Any, **named: Any) -> Any:
        try:
            return parse_all(*arguments, **named)
        except SystemExit as end:  # a misspelt flag may be why one that is required is missing
            if end.code:
                flags.note((each.dest, each.default) for each in options_of(arguments[0]))
                flags.require_all_taken()
            raise

    stack.enter_context(patched(kind, "parse_known_args", parse_known_args))
    stack.enter_context(patched(kind, "parse_args", parse_args))


def _tokens(flags: Flags, key: str, option: argparse.Action) -> list[str]:
    value, name = flags.value(key), option.option_strings[0]
    if option.nargs == 0 or value is None:
        option.required = False
        return []
    if not isinstance(value, list):
        if option.type is bool:  # which takes any text but an empty one for true
            return [f"{name}={'1' * flags.switch(key)}"]
        return [f"{name}={flags.text(key)}"]
    if option.nargs not in (None, "?"):
        return [name, *map(str, value)]
    if "Append" not in type(option).__name__:
        raise flags.refusal(key, "takes one value. To try each of them, use `runner sweep`.")
    return [f"{name}={each}" for each in value]


def _set_directly(flags: Flags, key: str, option: argparse.Action) -> object:
    """Return the value of an option without an argument. By its own name, `--no-x` set to true turns `x` off."""
    if not isinstance(option.const, bool) and not isinstance(option, argparse.BooleanOptionalAction):
        return flags.value(key)
    is_by_dest = key.replace("-", "_").lower() == option.dest.lower()
    is_negative = option.const is False or (option.const is None and key.lower().startswith(("no-", "no_")))
    return flags.switch(key) != (is_negative and not is_by_dest)


def _refuse_twice(flags: Flags, key: str, names: Sequence[str], typed: Sequence[str]) -> None:
    if name := next((each for each in names if each in (token.partition("=")[0] for token in typed)), None):
        raise flags.refusal(key, f"the script's command line has {name} too. Give it once.")


def _click(flags: Flags, stack: ExitStack, kind: Any) -> None:
    parse = kind.parse_args

    def parse_args(command: Any, context: Any, typed: list[str]) -> Any:
        options = [each for each in command.params if each.param_type_name == "option" and each.expose_value]
        options = [each for each in options if not each.name.endswith("_completion")]  # typer's own
        defaults: dict[str, object] = {}
        for option in options:
            if key := flags.key_for(option.name, *option.opts):
                _refuse_twice(flags, key, [*option.opts, *option.secondary_opts], typed)
                value, option.envvar, option.prompt = flags.value(key), None, None
                is_text = not isinstance(value, list | None)
                defaults[option.name] = flags.text(key) if is_text else value
        context.default_map = {**(context.default_map or {}), **defaults}
        rest = parse(command, context, typed)
        flags.note((each.name, context.params.get(each.name)) for each in options)
        return rest

    stack.enter_context(patched(kind, "parse_args", parse_args))


def _absl(flags: Flags, stack: ExitStack) -> None:
    from absl.flags import FLAGS, FlagValues

    parse = FlagValues.__call__

    def own_flags(values: Any) -> list[Any]:
        by_module = values.flags_by_module_dict()
        files = {name: getattr(sys.modules.get(name), "__file__", None) or name for name in by_module}
        return [
            each for name in by_module if is_user_file(files[name]) and "." in files[name] for each in by_module[name]
        ]

    def call(values: Any, argv: Sequence[str], known_only: bool = False) -> Any:
        options, added = own_flags(values), []
        for option in options:
            if key := flags.key_for(option.name):
                _refuse_twice(flags, key, [f"--{option.name}", f"--no{option.name}"], argv)
                value = flags.value(key)
                added.append(
                    f"--{option.name}={','.join(map(str, value)) if isinstance(value, list) else flags.text(key)}"
                )
        rest = parse(values, [*argv[:1], *added, *argv[1:]], known_only)
        flags.note((each.name, each.value) for each in options)
        return rest

    def forget() -> None:
        """Let the next trial in this process define them again."""
        FLAGS.remove_flag_values([name for name in FLAGS if FLAGS[name] in own_flags(FLAGS)])
        FLAGS.unparse_flags()

    stack.callback(forget)
    stack.enter_context(patched(FlagValues, "__call__", call))
