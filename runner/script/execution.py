"""Running a stored script as Python would run it, but so that it draws the same numbers at each start."""

import ast
import builtins
import inspect
import os
import random
import sys
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, chdir, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from runner import runtime
from runner.aliases import Note
from runner.config.script import ScriptConfig
from runner.data.generators import restoring
from runner.errors import RunnerError, UsageError
from runner.internals.patching import patched
from runner.plugins.loading import load_plugins, shown_name
from runner.script import parsers
from runner.script.flags import Flags

Routing = Callable[[], AbstractContextManager[object]]


def load_code(config: ScriptConfig) -> None:
    """Import the plugins, and make the script's own modules importable from their copies."""
    runtime.choose_onednn(config.training.onednn)
    if len(config.code.entries) > 1:
        runtime.import_tensorflow()
    load_plugins(config.code, but=config.code.entries[-1])


def source_of(config: ScriptConfig) -> str:
    """Return the text of all the user's code."""
    return "\n".join(module.source.decode(errors="replace") for module in config.code.modules.values())


def parse(config: ScriptConfig, flags: Flags) -> ast.Module:
    """Return the script with its constants set. One without a parser can have no other flag."""
    module = config.script
    tree = ast.parse(module.source, shown_name(module))
    flags.set_in(tree)
    if not any(name in source_of(config) for name in (*parsers.LIBRARIES, "Parser")):
        flags.require_all_taken()
    return tree


def execute(config: ScriptConfig, flags: Flags, where: tuple[Path, Path], routing: Routing, warn: Note) -> None:
    """Run the script.

    Args:
        config: It names the script, and gives its arguments and its seed.
        flags: They are set as the script comes to them.
        where: Its working directory, and its `__file__`.
        routing: Gives the block to be in once Keras is imported.
        warn: Shows a warning.
    """
    module, (directory, file) = config.script, where
    code = compile(parse(config, flags), shown_name(module), "exec", dont_inherit=True)
    main = ModuleType("__main__")
    main.__file__ = str(file)
    with ExitStack() as stack:
        stack.enter_context(chdir(directory))
        stack.enter_context(_as_main(main, config.args, module.original.parent))
        stack.enter_context(_seeded(config.seed))
        stack.enter_context(parsers.intercepting(flags, source_of(config)))
        stack.enter_context(_on_first_import(lambda: _start_keras(config, stack, routing, warn)))
        try:
            exec(code, vars(main))
        except SystemExit as end:
            if end.code:
                kind = UsageError if end.code == 2 else RunnerError  # as a parser ends
                how = f"with code {end.code}" if isinstance(end.code, int) else f"with: {end.code}"
                raise kind(f"{file.name} exited {how}") from None


@contextmanager
def _as_main(main: ModuleType, arguments: list[str], folder: Path) -> Iterator[None]:
    """Give the script what a process of its own would have, and the next trial in this one none of its changes."""
    outer, variables = sys.modules["__main__"], dict(os.environ)
    sys.modules["__main__"] = main
    argv = [os.path.relpath(str(main.__file__)), *arguments]
    try:
        with patched(sys, "argv", argv), patched(sys, "path", [str(folder), *sys.path]):
            yield
    finally:
        sys.modules["__main__"] = outer
        for name in os.environ.keys() - variables.keys():
            del os.environ[name]
        os.environ.update(variables)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed Python and NumPy, and each generator that the script makes without a seed.

    Each module counts its own, since libraries make some on import, which a worker process has done already.
    """
    default_rng, made, base = np.random.default_rng, Counter[str](), seed

    def seeded_rng(seed: Any = None) -> np.random.Generator:
        if seed is not None:
            return default_rng(seed)
        frame = inspect.currentframe()
        module = str(frame and frame.f_back and frame.f_back.f_globals.get("__name__"))
        made[module] += 1
        return default_rng([base, zlib.crc32(module.encode()), made[module]])

    with restoring(), patched(np.random, "default_rng", seeded_rng):
        random.seed(seed)
        np.random.seed(seed)
        yield


@contextmanager
def _on_first_import(action: Callable[[], None]) -> Iterator[None]:
    """Call `action` just before Keras or TensorFlow is imported, since the script may first set up the environment."""
    own, is_due = builtins.__import__, "keras" not in sys.modules

    def importing(name: str, *arguments: Any, **named: Any) -> ModuleType:
        nonlocal is_due
        level = arguments[3] if len(arguments) > 3 else named.get("level", 0)
        if is_due and not level and name.partition(".")[0] in ("keras", "tensorflow"):
            is_due, builtins.__import__ = False, own
            action()
        return own(name, *arguments, **named)

    if not is_due:
        action()
    with patched(builtins, "__import__", importing if is_due else own):
        yield


def _start_keras(config: ScriptConfig, stack: ExitStack, routing: Routing, warn: Note) -> None:
    """Give Keras the state of a new process, with the run's seed. The script's generators aren't touched."""
    if (backend := os.environ.get("KERAS_BACKEND", "tensorflow")) != "tensorflow":
        warn(f"KERAS_BACKEND is {backend}, but runner trains with TensorFlow.")
    with restoring():
        runtime.import_tensorflow()
        runtime.set_threads(config.training.threads)
        from runner.internals.seeds import fresh_keras

        stack.enter_context(fresh_keras(config.seed))
    stack.enter_context(routing())
