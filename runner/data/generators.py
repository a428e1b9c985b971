"""Saving, seeding and restoring the random generators of Python and NumPy."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

Generator = random.Random | np.random.RandomState | np.random.Generator
GeneratorState = Any  # each kind has its own

# Behind `random.shuffle`, `np.random.normal` and their kin, which are methods of these two.
GLOBAL_GENERATORS: tuple[Generator, ...] = (random.getstate.__self__, np.random.get_state.__self__)  # type: ignore[attr-defined]


def get_state(generator: Generator) -> GeneratorState:
    """Return all that decides a generator's next numbers."""
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state(legacy=False)


def set_state(generator: Generator, state: GeneratorState) -> None:
    """Assign what `get_state` returned."""
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)


def reseed(generators: Sequence[Generator], *key: int) -> None:
    """Give each generator a state of its own that follows from `key` alone."""
    for position, generator in enumerate(generators):
        seed = [position, len(key), *key]
        if isinstance(generator, np.random.Generator):
            set_state(generator, type(generator.bit_generator)(seed).state)
        elif isinstance(generator, random.Random):
            generator.seed(repr(seed))
        else:
            generator.seed(seed)


@contextmanager
def restoring(generators: Sequence[Generator] = GLOBAL_GENERATORS) -> Iterator[None]:
    """Put the generators back as they were when the block ends."""
    states = [get_state(generator) for generator in generators]
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            set_state(generator, state)
