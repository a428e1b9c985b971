"""`evaluate` for a language model: its loss beside the untuned model's, and replies from both."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np

from runner.aliases import Array, Tensor
from runner.data.sources.chat.packing import FIRST, Packing
from runner.data.sources.chat.preprocessor import PackedRows
from runner.data.sources.chat.records import Conversation, conversations_in
from runner.data.splits import sampled
from runner.errors import RunnerError, UsageError
from runner.inference import inputs
from runner.inference.chat import Sampling
from runner.inference.chat.replies import Replier, read_input
from runner.inference.chat.tuned import TunedModel
from runner.inference.evaluate.examples import Extras, OwnData
from runner.results.evaluation import CONFIDENCE, Baseline, Evaluation, Interval, Reply, Verdict
from runner.tables.options import Report

_RESAMPLES, _FEWEST = 1000, 5
_SHOWN, _SHOWN_TOKENS = 8, 128  # replies in the report


@dataclass(frozen=True)
class _Losses:
    """Each conversation's summed loss, and the number of its learned tokens."""

    totals: Array
    counts: Array

    def mean(self) -> float:
        return float(self.totals.sum() / self.counts.sum())

    def interval(self) -> Interval | None:
        """Return the mean's, by drawing whole conversations."""
        if len(self.totals) < _FEWEST:
            return None
        generator = np.random.default_rng(0)
        draws = (generator.integers(len(self.totals), size=len(self.totals)) for _ in range(_RESAMPLES))
        means = [self.totals[each].sum() / self.counts[each].sum() for each in draws]
        low, high = np.quantile(means, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
        return float(low), float(high)


def evaluate_chat(
    model: TunedModel, source: Path | inputs.GivenRows | None, name: str, overrides: Sequence[str], extras: Extras
) -> Evaluation:
    """Score on new conversations or, without `source`, on the split called `name`."""
    if extras.importance or extras.by:
        raise UsageError(
            "--importance and --by are about a table's columns, and this run was trained on conversations."
        )
    rows = _new_rows(model, source, overrides) if source else _own_rows(model, name, overrides)
    shown = [rows.conversations[index] for index in sampled(len(rows.conversations), _SHOWN * extras.diagnostics)]
    measure, replier = _measurer(model), Replier(model)
    tuned, replies, baselines, caveats = measure(rows.layout), [_replies(replier, shown)], [], []
    try:
        if extras:
            with model.untuned():
                baselines.append(_baseline(measure(rows.layout), tuned))
                replies.append(_replies(replier, shown))
    except RunnerError as error:
        if extras.baselines:
            raise
        caveats.append(f"The untuned model is left out: {error}")
    interval = tuned.interval()
    intervals = (
        {key: (_metrics(interval[0])[key], high) for key, high in _metrics(interval[1]).items()} if interval else {}
    )
    return Evaluation(
        run=model.predictor.record.name,
        data=name,
        weights=f"at {model.predictor.describe_checkpoint()}",
        examples=len(rows.conversations),
        metrics=_metrics(tuned.mean()),
        breakdowns=[],
        intervals=intervals if extras.intervals else None,
        baselines=baselines or None,
        replies=[Reply(*_question_and_answer(each), *texts) for each, *texts in zip(shown, *replies, strict=True)],
        caveats=caveats,
    )


def _own_rows(model: TunedModel, split: str, moved: Sequence[str]) -> PackedRows:
    return cast(PackedRows, OwnData(moved, model.reporter).splits(model.predictor.members[0])[split].x)


def _new_rows(model: TunedModel, source: Path | inputs.GivenRows, overrides: Sequence[str]) -> PackedRows:
    table, report = read_input(source, overrides, model.reporter), Report()
    labelled = model.preprocessor.examples(conversations_in(table, True), model.template, table.path.name, report)
    model.reporter.tell((), report.warnings)
    return model.preprocessor.rows(labelled)


def _measurer(model: TunedModel) -> Callable[[Packing], _Losses]:
    decoder = model.decoder  # which loads TensorFlow quietly
    import tensorflow as tf

    traced: Callable[[Mapping[str, Tensor]], tuple[Tensor, Tensor]] = tf.function(decoder.token_losses, autograph=False)

    def measure(layout: Packing) -> _Losses:
        arrays, (totals, counts) = layout.arrays(), np.zeros((2, len(layout.examples)))
        for number, row in enumerate(layout.rows):
            model.reporter.progress(f"Scoring: {number:,} of {len(layout.rows):,} rows")
            losses, segments = map(np.asarray, traced({key: tf.constant(each[number]) for key, each in arrays.items()}))
            totals[row], counts[row] = (np.bincount(segments - FIRST, each, len(row)) for each in (losses, None))
        return _Losses(totals, counts)

    return measure


def _metrics(loss: float) -> dict[str, float]:
    from runner.engine.steps.tokens import PERPLEXITY, perplexity

    return {"loss": loss, PERPLEXITY: perplexity(loss)}


def _baseline(untuned: _Losses, tuned: _Losses) -> Baseline:
    """Compare the two conversation by conversation."""
    metrics, excess = _metrics(untuned.mean()), _Losses(untuned.totals - tuned.totals, tuned.counts).interval()
    if excess is None:
        return Baseline("untuned", metrics, {})
    verdict: Verdict = "worse" if excess[0] > 0 else "better" if excess[1] < 0 else "level"
    return Baseline("untuned", metrics, dict.fromkeys(metrics, verdict))


def _first_exchange(conversation: Conversation) -> tuple[Conversation, str]:
    """Return what comes before the first learned reply, which is known to fit the model, and that reply."""
    index = next(index for index, each in enumerate(conversation.messages) if each.is_learned)
    return Conversation(conversation.place, conversation.messages[:index]), conversation.messages[index].content


def _question_and_answer(conversation: Conversation) -> tuple[str, str]:
    question, answer = _first_exchange(conversation)
    is_plain = len(question.messages) == 1
    return "\n".join(each.content if is_plain else f"{each.role}: {each.content}" for each in question.messages), answer


def _replies(replier: Replier, conversations: Sequence[Conversation]) -> list[str]:
    questions = [_first_exchange(each)[0] for each in conversations]
    found = replier.replies(questions, Sampling(_SHOWN_TOKENS)) if questions else []
    return [text if has_ended else f"{text} …" for text, has_ended in found]
