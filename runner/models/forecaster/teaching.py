"""How the forecaster learns: each member from its own errors, measured by the size of each window's changes."""

from collections.abc import Sequence

import keras
from keras import ops

from runner.aliases import Tensor
from runner.models.building import Lesson, teach_by
from runner.models.forecaster.history import History
from runner.models.forecaster.inputs import by_target, zeros_of

_NOISY = 0.35  # a window's unit over its level, from which its errors count in full
_SMALLEST_LIMIT = 0.25  # in units


def teach(model: keras.Model, lessons: Sequence[tuple[Tensor, Tensor | None]], history: History) -> None:
    """Have the loss apply to each of these forecasts, at all steps or at those that stand beside it."""
    varies = history.scale > ops.abs(history.level) * 1e-6 + 2 * history.layout.least_scale
    unit = ops.where(varies, history.unit, 1.0)
    # The first twin's, since nothing that the second has learned may reach it.
    varies, unit, limit = (history.of_twin(0, each) for each in (varies, unit, _limit(history, unit)))
    everywhere = ops.ones_like(lessons[0][0])
    counts = [ops.where(varies if at is None else ops.logical_and(varies, at), everywhere, 0.0) for _, at in lessons]
    results = ops.concatenate([each for each, _ in lessons], -1), ops.concatenate(counts, -1), unit, limit
    inner = keras.Model(model.input, [model.output, *map(by_target, results)])

    def lesson(x: Tensor, y: Tensor, weights: Tensor) -> Lesson:
        output, forecasts, counts, unit, limit = inner(x, training=True)
        y, weights = (ops.tile(each, [1, len(lessons), 1]) for each in (y, weights))
        # Under a squared error this is Huber's loss, whose pull stops growing at the limit.
        excess = ops.maximum(ops.stop_gradient(ops.abs(forecasts - y)) / (limit * unit), 1.0)
        return Lesson(output, y, forecasts, weights * counts, unit * ops.sqrt(excess * ops.minimum(limit, 1.0)))

    teach_by(model, lesson)


def _limit(history: History, unit: Tensor) -> Tensor:
    """Return the error, in units, beyond which one break in a series mustn't outweigh all the others.

    A low limit moves the forecast from the mean toward the median. That costs a steady series' total nothing, but a
    slow seller's much, so in a noisy window any error counts in full that the window itself has seen twice over.
    """
    largest = ops.max(ops.abs(history.changes(history.layout.season)[0]), -1, keepdims=True) / unit
    zeros = zeros_of(history.level, history.layout)
    noise = 1.0 if zeros is None else ops.minimum(unit / (ops.abs(history.level - zeros) * _NOISY + unit * 1e-3), 1.0)
    return ops.maximum(ops.maximum(largest, 2.0) * 2 * noise * noise * noise, _SMALLEST_LIMIT)
