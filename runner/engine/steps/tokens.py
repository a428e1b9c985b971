"""The steps of a language model, whose loss is the mean over a batch's learned tokens.

They pass one row at a time through the model and add up, so a batch of any size takes the memory of one row.
"""

import math
from collections.abc import Callable, Mapping

import keras
import tensorflow as tf

from runner.aliases import Tensor
from runner.config.schema import Config
from runner.data.spec import DataSpec
from runner.data.splits import Batch
from runner.engine.objective.objective import Objective, StepLog
from runner.engine.step_results import Means
from runner.engine.steps.steps import Steps, Tensors, global_norm
from runner.errors import bad_setting
from runner.internals.optimizers import scale_accumulated
from runner.machine import usable_memory
from runner.models.language.decoder import Decoder

PERPLEXITY = "perplexity"


def perplexity(loss: float) -> float:
    """Return e to the loss."""
    return math.exp(loss) if not loss > 700 else math.inf


class TokenSteps(Steps):
    """Trains and scores a `Decoder` on the rows of the source `chat`."""

    def __init__(self, model: Decoder, optimizer: keras.Optimizer, config: Config, spec: DataSpec) -> None:
        _refuse_other_objectives(config)
        _require_row_fits(model, spec.inputs["tokens"].sample_shape[0])
        super().__init__(model, optimizer, _WithPerplexity([]), spec, [])
        self.own_loss = True
        self._accumulated_tokens = tf.Variable(0.0, trainable=False)

    def evaluate(self, batch: Batch, rate: Tensor) -> StepLog:
        def measure(row: Mapping[str, Tensor]) -> list[Tensor]:
            losses, _ = self.model.token_losses(row)
            return [tf.reduce_sum(losses), tf.reduce_sum(tf.ones_like(losses))]

        self._record(*_summed(measure, self._begin(batch, training=False)[0], [(), ()]))
        return self.objective.step_log

    def fetchable(self, step_log: StepLog) -> tuple[str, ...]:
        return "loss", "gradient_norm", "weight_norm"

    def _run_train_step(self, x: Tensors, y: Tensors, weights: Tensors) -> None:
        variables = self.model.trainable_weights

        def measure(row: Mapping[str, Tensor]) -> list[Tensor]:
            with tf.GradientTape() as tape:
                losses, _ = self.model.token_losses(row)
                total = tf.reduce_sum(losses)
                scaled = self.optimizer.scale_loss(total)
            return [
                total,
                tf.reduce_sum(tf.ones_like(losses)),
                *map(tf.convert_to_tensor, tape.gradient(scaled, variables)),
            ]

        total, tokens, *sums = _summed(measure, x, [(), (), *(each.shape for each in variables)])
        self._record(total, tokens)
        if "gradient_norm" in self.fetches:
            means = [tf.math.divide_no_nan(each, self.optimizer.scale_loss(tokens)) for each in sums]
            whole = self.replicas.combined(means) if self.replicas else means
            self.objective.step_log.fetched["gradient_norm"] = global_norm(whole)
        factor = self._weight_of_a_token(tokens)
        self.optimizer.apply([each * factor for each in sums], variables)

    def _weight_of_a_token(self, tokens: Tensor) -> Tensor:
        """Return what turns the batch's summed gradients into its share of the mean over all the update's tokens.

        Keras would give each accumulated batch the same say, so what it holds is weighted anew at each step.
        """
        steps = self.optimizer.gradient_accumulation_steps
        if not steps:
            return tf.math.reciprocal_no_nan(tokens)
        if self.replicas:
            fix = "Raise training.batch_size, which costs no memory"
            raise bad_setting(("optimizer", "gradient_accumulation_steps"), f"is for one device. {fix}.")
        earlier = self._accumulated_tokens.read_value()
        is_last = scale_accumulated(self.optimizer, earlier / (earlier + tokens))
        self._accumulated_tokens.assign(tf.where(is_last, 0.0, earlier + tokens))
        return steps / (earlier + tokens)

    def _record(self, total: Tensor, tokens: Tensor) -> None:
        step_log = self.objective.step_log
        step_log.row_by_row, step_log.losses[""] = False, (total, tokens)
        self.objective.record_loss(tf.math.divide_no_nan(total, tokens))


class _WithPerplexity(Objective):
    def report(
        self, means: Means, running: Mapping[str, keras.Metric], more: Mapping[str, float] | None = None
    ) -> dict[str, float]:
        values = super().report(means, running, more)
        return values | ({PERPLEXITY: perplexity(values["loss"])} if "loss" in values else {})

    def names(self, step_log: StepLog) -> list[str]:
        return [*super().names(step_log), PERPLEXITY]


def _summed(
    measure: Callable[[Mapping[str, Tensor]], list[Tensor]], rows: Tensor, shapes: list[tuple[int, ...]]
) -> list[Tensor]:
    """Return the sums, in order, of what `measure` gives for each row."""

    def add_next(index: Tensor, sums: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        found = measure({name: each[index] for name, each in rows.items()})
        return index + 1, [old + tf.ensure_shape(new, old.shape) for old, new in zip(sums, found, strict=True)]

    count, zeros = tf.shape(rows["tokens"])[0], list(map(tf.zeros, shapes))
    return list(tf.while_loop(lambda index, _: index < count, add_next, (0, zeros), parallel_iterations=1)[1])


def _refuse_other_objectives(config: Config) -> None:
    training, cause = config.training, "language_model has its own: the loss on the assistant's tokens, and perplexity"
    given = {"loss": training.loss not in (None, "none"), "metrics": (training.metrics or [PERPLEXITY]) != [PERPLEXITY]}
    given |= {"loss_weights": bool(training.loss_weights), "class_weights": bool(training.class_weights)}
    if key := next((key for key, is_given in given.items() if is_given), None):
        raise bad_setting(("training", key), f"{cause}. Remove it.")
    if config.optimizer_names:
        raise bad_setting(("optimizers",), "language_model trains with one. Write it under `optimizer`.")
    if training.compile == "xla":
        raise bad_setting(("training", "compile"), "XLA needs rows of one length, and these are cut. Use `graph`.")


def _require_row_fits(model: Decoder, tokens: int) -> None:
    """Refuse a length at which what the backward pass keeps of one row, at the least, exceeds the memory."""
    layout = model.architecture
    needed = 4 * tokens * layout.depth * (layout.heads * tokens + 2 * layout.inner + 6 * layout.width)
    if needed > usable_memory():
        cause = (
            f"a row of {tokens:,} tokens needs {needed / 1e9:,.1f} GB, and there are {usable_memory() / 1e9:,.1f} GB"
        )
        raise bad_setting(("data", "max_tokens"), f"{cause}. Lower it.")
