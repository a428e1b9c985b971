"""What a model is told about the windows of a series."""

import enum
from dataclasses import dataclass, field


class Period(enum.IntEnum):
    """Where a step lies, as the last channel tells a model that refits."""

    TRAIN = 0
    VALIDATION = 1
    TEST = 2
    FUTURE = 3


@dataclass(frozen=True)
class Window:
    """The lengths of an example, in steps."""

    lookback: int
    horizon: int
    season: int  # 1 if nothing repeats
    least_history: int  # the first window of a series has this much before it; the rest of its lookback is a gap
    other_seasons: tuple[int, ...] = ()  # those of the calendar that the lookback holds twice


@dataclass(frozen=True)
class Layout:
    """`spec.info` of a series, whose inputs are [lookback + horizon, channels].

    The channels are the standardised targets with 0 in a gap, a 1 for each target that has a value, the `past`
    channels, the `known` ones and, if it `refits`, the `Period`. Over the horizon, those before the known ones are 0.
    """

    lookback: int
    horizon: int
    season: int
    targets: int
    past: int
    known: int  # those of the calendar included
    series: int
    windows: int  # to train on
    floors: list[float | None]  # for each target that can't be negative, what 0 is once standardised
    calendar: int = 0  # how many of the known channels are the calendar's
    refits: bool = False
    seasons: list[int] = field(default_factory=list)  # `season`, and any others, such as both a day and a week
    zeros: list[float] | None = None  # for each target, what 0 is once standardised; None for logarithms
    least_history: int = 1
    by_level: bool = False  # whether a series may be any number of times smaller than the others

    @property
    def least_scale(self) -> float:
        """The deviation below which a window counts as flat."""
        return 1e-15 if self.by_level else 1e-5
