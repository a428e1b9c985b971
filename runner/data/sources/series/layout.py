"""What a model is told about the windows of a series."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Window:
    """The lengths of an example, in steps."""

    lookback: int
    horizon: int
    season: int  # 1 if nothing repeats
    least_history: int  # the first window of a series has this much before it; the rest of its lookback is a gap


@dataclass(frozen=True)
class Layout:
    """`spec.info` of a series, whose inputs are [lookback + horizon, channels].

    The channels are the standardised targets with 0 in a gap, a 1 for each target that has a value, the `past`
    channels, and the `known` ones. Over the horizon, all but the known ones are 0.
    """

    lookback: int
    horizon: int
    season: int
    targets: int
    past: int
    known: int  # those of the calendar included
    series: int
    windows: int  # to train on
    floors: list[float | None]  # for each target that is never negative in training, what 0 is once standardised
