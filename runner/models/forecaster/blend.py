"""The forecaster as a whole: its members, their blend, and the twin that has learned from the newest rows too.

Where the data refits, there are two sets of weights. One learns from the training period alone, and answers for the
validation and the test. Its errors in the validation period also fit the blend. The other learns from all rows in the
same steps, and forecasts. Only stock layers are used, so that an export loads without this package.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import keras
import numpy as np
from keras import ops

from runner.aliases import Tensor
from runner.data.sources.series.layout import Layout, Period
from runner.models.forecaster import network
from runner.models.forecaster.corrections import Corrections, from_zero, trust
from runner.models.forecaster.decomposition import Decomposition
from runner.models.forecaster.history import History
from runner.models.forecaster.inputs import WindowBatch, by_target, level_and_scale
from runner.models.forecaster.teaching import teach

_NETWORKS = 2
_FOR_A_NETWORK = 2_000  # windows; with fewer it would only learn them by heart
_FOR_LEARNED_MEMBERS = 1_000  # the windows with which they start with half of their greatest share
_FOR_THE_BLEND, _BLEND_GAIN = 300, 3.0  # the horizons of data with which its weights move at half of this gain


@dataclass(frozen=True)
class Forecasts:
    """The members' forecasts with one set of weights, each [batch, targets, horizon]."""

    members: dict[str, Tensor]
    learners: list[Tensor]  # those that have weights of their own, with each network apart


class Forecaster:
    """Builds the model. A list has an item for each twin."""

    def __init__(self, inputs: Tensor, layout: Layout, blend: Sequence[str], units: int, width: int) -> None:
        self._input, self._layout, self._width = inputs, layout, width
        self._blend = [each for each in blend if each != "network" or layout.windows >= _FOR_A_NETWORK]
        self._twins = [Corrections(layout, units, prefix) for prefix in ("", "refit_")[: 1 + layout.refits]]
        x = self._x = WindowBatch.of(inputs, layout)
        # Other columns move one series by so much, and each of many series in proportion to its size.
        self._size = level_and_scale(x.values, x.observed, layout)[1] if layout.series > 1 else 1.0
        self._past = [None if x.past is None else each.past_features(x.past) for each in self._twins]
        # As in a regression with autocorrelated errors: take the known columns' effect out, forecast, and put it back.
        self._effects = [each.known_effect(x.known) * self._size for each in self._twins if x.known is not None]
        without = [x.values - each[..., : layout.lookback] for each in self._effects]
        self._history = History.of(without or [x.values], x.observed, layout)

    def model(self) -> keras.Model:
        """Return the model, which gives the standardised forecast: [batch, horizon, targets]."""
        periods, tested = self._x.periods, self._forecasts(0)
        output = self._blended(tested)
        if periods is None:
            lessons = [(each, None) for each in tested.learners]
        else:
            refitted = self._forecasts(1)
            lessons = [(each, ops.equal(periods, Period.TRAIN.value)) for each in tested.learners]
            lessons += [(each, None) for each in refitted.learners]
            lessons += [(output, ops.equal(periods, Period.VALIDATION.value))] if self._blend else []
            output = ops.where(periods[..., :1] > Period.TEST.value, self._blended(refitted), output)
        model = keras.Model(self._input, by_target(self._above_floors(output)))
        if self._blend or periods is not None:
            teach(model, lessons, self._history)
        return model

    @cached_property
    def _features(self) -> network.WindowFeatures:
        return network.WindowFeatures.of(self._history)

    def _forecasts(self, twin: int) -> Forecasts:
        layout, history, corrections, past = self._layout, self._history, self._twins[twin], self._past[twin]
        own = partial(history.of_twin, twin)
        parts = Decomposition(*map(own, vars(history.parts).values()))
        normalised = parts.forecast + corrections.of(parts, self._x.known, past)
        effects = [each[..., layout.lookback :] for each in self._effects[twin : twin + 1]]
        effects += [] if past is None else [corrections.past_effect(past) * self._size]
        corrected = sum(effects, normalised * own(history.scale) + own(history.level))

        members, learners = {"decomposition": corrected}, [corrected]
        if {"smoothing", "network"} & set(self._blend):
            members["smoothing"] = ops.stop_gradient(sum(effects, own(history.smoothed)))
        if "network" in self._blend:
            learners += self._networks(members, twin)
            members["network"] = sum(learners[2:], learners[1]) / _NETWORKS
        if "seasonal_naive" in self._blend:
            members["seasonal_naive"] = sum(effects, own(history.repeated(layout.season)))
        return Forecasts({name: members[name] for name in ("decomposition", *self._blend)}, learners)

    def _networks(self, members: dict[str, Tensor], twin: int) -> list[Tensor]:
        own, past = partial(self._history.of_twin, twin), self._past[twin]
        base, unit = members["smoothing"], own(self._history.unit)
        features = network.WindowFeatures(own(self._features.summary), own(self._features.terms))
        other = ops.stop_gradient(members["decomposition"] - base) / unit
        shared = (features, other, self._x.known, None if past is None else ops.stop_gradient(past))
        names = (f"{self._twins[twin].prefix}network_{number}" for number in range(1, _NETWORKS + 1))
        return [base + network.correction(*shared, self._layout, self._width, name) * unit for name in names]

    def _blended(self, forecasts: Forecasts) -> Tensor:
        """Return the members' weighted mean, whose error trains the shares alone."""
        if not self._blend:
            return forecasts.members["decomposition"]
        blended = ops.sum(ops.stop_gradient(ops.stack([*forecasts.members.values()], -1)) * self._shares, -1)
        is_short = ops.sum(self._x.observed, -1, keepdims=True) < self._layout.least_history  # unlike any in training
        return ops.where(is_short, forecasts.members.get("smoothing", blended), blended)

    @cached_property
    def _shares(self) -> Tensor:
        """Each member's share at each step ahead: [batch, 1, horizon, members]. Few rows hardly move it."""
        layout, dtype = self._layout, self._input.dtype
        learned = trust(layout.windows, _FOR_LEARNED_MEMBERS)
        first = {"smoothing": 1 - 0.8 * learned, "decomposition": 0.1 + 0.2 * learned, "network": 0.6 * learned}
        logits = np.log([first.get(name, 0.02) for name in ("decomposition", *self._blend)]).astype(dtype)
        if self._x.periods is None:
            return np.exp(logits) / np.exp(logits).sum()
        ahead = np.log(np.arange(1, layout.horizon + 1))
        steps = np.stack([np.ones_like(ahead), (ahead - ahead.mean()) / 2], -1).astype(dtype)
        learned = from_zero(ops.expand_dims(ops.ones_like(self._x.periods), -1) * steps, len(logits), "blend")
        return ops.softmax(learned * (_BLEND_GAIN * trust(layout.windows / layout.horizon, _FOR_THE_BLEND)) + logits)

    def _above_floors(self, outputs: Tensor) -> Tensor:
        """Keep a target from going below 0 if it didn't in training, and doesn't in this window."""
        history, given = self._x.values, self._layout.floors
        if all(floor is None for floor in given):
            return outputs
        floors = np.array([[-1e30 if floor is None else floor] for floor in given], history.dtype)  # [targets, 1]
        margin = 1e-6 * np.abs(floors)  # for the rounding on the way back to the target's units
        holds = ops.min(history, -1, keepdims=True) >= floors - margin
        return ops.where(holds, ops.maximum(outputs, floors + margin), outputs)
