"""From a model and its examples to an `Evaluation`. Importing this loads TensorFlow."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from runner.config.values import COMPILED
from runner.data.spec import UNNAMED, Target, unnamed
from runner.display.live.reporter import Reporter
from runner.engine.objective.heads import make_heads
from runner.errors import UsageError
from runner.inference.evaluate import groups
from runner.inference.evaluate.bootstrap import Bootstrap
from runner.inference.evaluate.breakdown import break_down
from runner.inference.evaluate.compiled import CompiledScorer, implied_task
from runner.inference.evaluate.diagnostics import diagnose, own_plots
from runner.inference.evaluate.diagnostics.dependence import dependences
from runner.inference.evaluate.examples import Extras, OwnData, Part
from runner.inference.evaluate.importance import column_names, rank_columns
from runner.inference.evaluate.outcomes import Entries, Outcomes, OutcomeSampler, Sample, outcomes_of
from runner.inference.evaluate.scorer import Scorer
from runner.inference.predictor import Predictor
from runner.models.building import has_forward_pass, overrides, own_session
from runner.postprocessing.threshold import Threshold
from runner.results.evaluation import Baseline, Breakdown, Evaluation, Importance, Interval


class Assessment:
    """Finds all that is reported of a model on the examples of some parts."""

    def __init__(
        self, predictor: Predictor, parts: Sequence[Part], own: OwnData, extras: Extras, reporter: Reporter
    ) -> None:
        self._predictor, self._parts, self._own, self._extras, self._reporter = predictor, parts, own, extras, reporter
        self._config = own.config(predictor)
        self._is_compiled = self._config.training.loss == COMPILED
        self._caveats: list[str] = []

    def evaluation(self, data: str) -> Evaluation:
        """Return the metrics, the breakdowns and the extras. `data` is what the examples are called."""
        extras, config = self._extras, self._config
        self._reporter.stage("Scoring")
        with config.document.placing_errors(), own_session(config.seed, config.training.dtype_policy):
            self._require_extras()
            breakdowns, targets, sample = self._by_task()
            metrics, counts = self._metrics(), [part.examples.count for part in self._parts]
            has_baselines = extras.baselines or (extras.intervals and self._predictor.preprocessor.defines("baselines"))
            evaluation = Evaluation(
                self._predictor.record.name,
                data,
                self._describe_weights(),
                None if None in counts else sum(filter(None, counts)),
                metrics | self._own_scores(sample.outcomes if sample else None),
                breakdowns,
                self._intervals(metrics) if extras.intervals else None,
                self._baselines(metrics) if has_baselines else None,
                self._importance() if extras.importance else None,
                diagnose(targets, sample, self._parts) if extras.diagnostics and sample else {},
                own_plots(sample, self._parts) if extras.diagnostics and sample else {},
                self._caveats,
            )
            return self._with_groups(evaluation, sample)

    def _with_groups(self, evaluation: Evaluation, sample: Sample | None) -> Evaluation:
        """Add what is told in terms of the user's own columns."""
        if name := self._extras.by:
            if sample is None or self._scorer.is_empty:
                raise UsageError("--by needs scores that follow from each row's target and prediction.")
            column = groups.column_named(name, self._parts, sample)
            evaluation = replace(evaluation, by=(name, groups.score_groups(column, sample, self._scorer)))
        if not (self._extras.diagnostics and sample and self._known and self._predictor.spec.preprocessor == "table"):
            return evaluation
        self._reporter.stage("Looking at each column")
        columns = groups.input_columns(self._parts, sample)
        return replace(
            evaluation,
            weak_groups=groups.weakest_groups(columns, self._known[UNNAMED], sample.outcomes[UNNAMED]),
            dependences=dependences(
                self._parts[-1], list(evaluation.importance.rises if evaluation.importance else ())
            ),
        )

    def _describe_weights(self) -> str:
        if self._parts[0].predictor is not self._predictor:
            return f"out of fold, in {len(self._parts)} folds"
        return f"{'at' if self._predictor in self._predictor.members else 'as'} {self._predictor.describe_checkpoint()}"

    def _require_extras(self) -> None:
        """Refuse what can't be found, before any time is spent."""
        if self._extras.importance:
            column_names(self._parts[0])
        if self._extras.baselines:
            from runner.inference.evaluate.baselines import require_baselines_apply

            require_baselines_apply(self._predictor)
            self._own.splits(self._predictor.members[-1])["train"].arrays  # noqa: B018  (refuses a stream)
        if (self._extras.baselines or self._extras.importance) and (self._scorer.is_empty or not self._predictions[1]):
            need = "--baselines and --importance need a loss that follows from each row's target and prediction"
            raise UsageError(f"{need}, and this run's scores come from its model's own code.")

    @cached_property
    def _known(self) -> dict[str, Target]:
        return {name: target for name, target in self._predictor.spec.targets.items() if target.task != "custom"}

    @property
    def _is_opaque(self) -> bool:
        """Whether the model's scores come from its own code."""
        model = self._predictor.members[0].model
        return any(overrides(model, each) for each in ("test_step", "compute_loss")) or not has_forward_pass(model)

    @cached_property
    def _predictions(self) -> tuple[list[Breakdown], Sample | None]:
        """The breakdowns, and the outcomes if the extras need them and the run's metrics can be computed from them."""
        needs_sample = self._extras or len(self._parts) > 1 or self._predictor.preprocessor.defines("scores")
        if not self._known and (not needs_sample or self._is_opaque or self._scorer.is_empty):
            return [], None
        entries, sampler = defaultdict[str, list[Entries]](list), OutcomeSampler(self._predictor.spec.targets)
        for outcomes in outcomes_of(self._parts):
            if needs_sample:
                sampler.add(outcomes)
            for name, target in self._known.items():
                entries[name].append(outcomes[name].by_position(target, with_probabilities=False))
        return [break_down(name, target, entries[name]) for name, target in self._known.items()], sampler.sample()

    def _by_task(self) -> tuple[list[Breakdown], dict[str, Target], Sample | None]:
        """Return the breakdowns, their targets and the sample. A script names no task, but its loss may imply one."""
        breakdowns, sample = self._predictions
        if self._is_compiled and sample and not self._known:
            ((name, outcome),) = sample.outcomes.items()
            if implied := implied_task(self._predictor.members[0].model, outcome):
                target, outcome = implied
                breakdown = break_down(name, target, [outcome.by_position(target)])
                return [breakdown], {name: target}, replace(sample, outcomes={name: outcome})
        return breakdowns, self._known, sample

    @cached_property
    def _scorer(self) -> Scorer:
        thresholds = self._predictor.postprocessing.thresholds
        if self._is_compiled:
            return CompiledScorer(self._config, self._predictor.spec, self._predictor.members[0].model, thresholds)
        return self._deciding_at(thresholds)

    def _deciding_at(self, thresholds: Mapping[str, Threshold]) -> Scorer:
        heads = (head for head in make_heads(self._config, self._predictor.spec) if head.loss or head.metrics)
        return Scorer(self._config, [replace(head, threshold=thresholds.get(head.name)) for head in heads])

    @cached_property
    def _bootstrap(self) -> Bootstrap | None:
        sample = self._predictions[1]
        if sample is None or self._scorer.is_empty:
            return None
        self._reporter.stage("Resampling")
        if sample.share < 1:
            self._caveats.append(
                f"All but the scores and the breakdown rests on a sample of {len(sample.rows):,} rows."
            )
        groups = [part.examples.origin_of(positions).groups for part, positions in sample.by_part(self._parts)]
        is_grouped = groups[0] is not None
        bootstrap = Bootstrap(self._scorer, sample, np.concatenate(groups) if is_grouped else None)  # type: ignore[arg-type]
        if is_grouped:
            self._caveats.append(
                f"The rows aren't independent, so the bootstrap draws them in their {bootstrap.units:,} groups."
            )
        return bootstrap

    def _metrics(self) -> dict[str, float]:
        """Return the scores of all the parts' rows together or, where only the models can score, their mean."""
        sample = self._predictions[1]
        may_mask = any(len(each.shape) > (each.task != "classification") for each in self._known.values())
        if len(self._parts) > 1 and sample and sample.share == 1 and not (self._is_opaque or may_mask):
            scores = {} if self._scorer.is_empty else self._scorer.scores(sample.outcomes)
            if "loss" in scores:
                return scores | {"loss": scores["loss"] + self._penalty}
        found = [part.predictor.score(self._config, part.examples.split, self._reporter.note) for part in self._parts]
        if len(found) == 1:
            return found[0]
        rows = [len(part.examples.arrays) for part in self._parts]
        return {name: float(np.average([each[name] for each in found], weights=rows)) for name in found[0]}

    def _own_scores(self, outcomes: Outcomes | None) -> dict[str, float]:
        """Return the preprocessor's metrics of the sample's outcomes. Of several parts, they are the mean."""
        sample, found, sizes = self._predictions[1], [], list[int]()
        if not (outcomes and sample and self._predictor.preprocessor.defines("scores")):
            return {}
        for part, positions in sample.by_part(self._parts):
            rows = slice(sum(sizes), sum(sizes) + len(positions))
            predicted = unnamed({name: each.predicted[rows] for name, each in outcomes.items()})
            found.append(part.predictor.preprocessor.scores(part.examples.raw(positions), predicted))
            sizes.append(len(positions))
        return {name: float(np.average([each[name] for each in found], weights=sizes)) for name in found[0]}

    def _intervals(self, metrics: Mapping[str, float]) -> dict[str, Interval]:
        intervals = self._bootstrap.intervals(metrics, self._penalty) if self._bootstrap else {}
        if lacking := [name for name, value in metrics.items() if name not in intervals and np.isfinite(value)]:
            is_small = self._bootstrap and self._bootstrap.is_too_small
            cause = "there are too few examples" if is_small else "resampling the predictions can't give one"
            self._caveats.append(f"No interval for {', '.join(lacking)}: {cause}.")
        if flat := [name for name, (low, high) in intervals.items() if low == high]:
            cause = "every resample scores the same, which new rows may not"
            self._caveats.append(f"The interval of {', '.join(flat)} has no width, as {cause}.")
        return intervals

    @cached_property
    def _penalty(self) -> float:
        """What the weights' regularizers add to the loss."""
        shares = self._predictor.weights
        pairs = zip(self._predictor.members, shares, strict=True)
        weights = ((each, share) for member, share in pairs for each in member.model.trainable_weights)
        return sum(share * float(each.regularizer(each)) for each, share in weights if each.regularizer) / sum(shares)

    def _baselines(self, metrics: Mapping[str, float]) -> list[Baseline]:
        from runner.inference.evaluate.baselines import Fitted, predict_baselines

        @cache
        def fit(predictor: Predictor) -> Fitted:
            last = predictor.members[-1]  # which has all the rows, also under `order_by`
            splits = self._own.splits(last)
            self._reporter.stage("Fitting the baselines")
            return Fitted(last, splits, self._reporter.progress, refits="validation" in predictor.learned_splits)

        sample, bootstrap = self._predictions[1], self._bootstrap
        if sample is None or bootstrap is None:
            return []
        answers, caveats = predict_baselines(self._parts, sample, fit if self._extras.baselines else None)
        self._caveats += caveats
        if self._penalty:
            loss = f"{bootstrap.scores['loss']:.4g}"
            self._caveats.append(f"The model's loss is compared without its weights' penalty: {loss}.")
        baselines, comparable = [], bootstrap.intervals(metrics, self._penalty)
        for name, baseline in answers.items():
            thresholds = self._predictor.postprocessing.thresholds | baseline.thresholds
            scorer = self._deciding_at(thresholds) if baseline.thresholds else self._scorer
            scores = scorer.scores(baseline.outcomes)
            verdicts = bootstrap.verdicts(scorer, baseline.outcomes, {key: scores[key] for key in comparable})
            baselines.append(Baseline(name, scores | self._own_scores(baseline.outcomes), verdicts))
        return baselines

    def _importance(self) -> Importance:
        self._reporter.stage("Shuffling the columns")
        return rank_columns(self._parts, self._scorer, self._reporter.progress)
