"""The predictor that is a weighted mean of others, in the form of a single model."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from runner.aliases import Note, Tensor
from runner.blending.layers import Use
from runner.config.schema import Config
from runner.config.values import COMPILED
from runner.data.preprocessor import Arrays, Preprocessor, ServingInputs, Tensors
from runner.data.spec import UNNAMED, named, unnamed
from runner.data.splits import ArraySplit, StreamSplit
from runner.errors import UsageError
from runner.inference.predictor import Member, Predictor
from runner.inference.single import SingleModel
from runner.postprocessing.fitted import Postprocessing, PostprocessingSettings
from runner.postprocessing.held_out import HeldOut
from runner.postprocessing.threshold import as_threshold, shift_to
from runner.results.blend import has_model
from runner.rundir.folder import RunFolder

if TYPE_CHECKING:
    import keras


def load_predictor(folder: RunFolder, choice: str | int, with_optimizer: bool = False) -> Predictor:
    """Return what a run predicts with: its members at `best`, `best-train`, `last` or a step, with equal weights."""
    record = folder.read_record()
    members = folder.members(record)
    if missing := next((each for each in members if not each.holds_run()), None):
        fix = f"`runner resume {folder.shown}` goes on with an unfinished run, and each fold is a run of its own"
        raise UsageError(f"The mean needs every fold, and {missing.shown} has not been trained. {fix}.")
    models: Sequence[Member]
    # Until its blend has been made, an unfinished run predicts by its network.
    if record.config.get("blend") and (folder.blend_file.exists() or not has_model(record.config)):
        from runner.inference.blended import load_blended

        models = load_blended(folder, choice, with_optimizer)
    else:
        models = [SingleModel(each, choice, with_optimizer) for each in members]
    return mean_of(folder, models)


def mean_of(folder: RunFolder, folds: Sequence[Member]) -> Predictor:
    """Return the predictor of a run with these members."""
    return folds[0] if len(folds) == 1 else Blend(folder, [(each, 1.0) for each in folds], noun="fold")


class Blend(Predictor):
    """The weighted mean of several predictors' probabilities or values.

    Data is read, and targets are encoded, as for the first member. Where the members' preprocessors have learned
    different things, the model takes inputs for each, and `transform` and `exported_inputs` make them all.

    Args:
        folder: The run that they belong to.
        parts: Each predictor with its weight. A blend among them divides that among its own members. One with no
            weight is left out, so it costs neither time nor room in an export.
        noun: What messages and the names of layers call a member.
    """

    def __init__(self, folder: RunFolder, parts: Sequence[tuple[Predictor, float]], noun: str = "model") -> None:
        weights = defaultdict[Member, float](float)
        for part, weight in (each for each in parts if each[1] > 0):
            for member, own in zip(part.members, part.weights, strict=True):
                weights[member] += weight * own / sum(part.weights)
        self.folder, self.record, self._noun = folder, folder.read_record(), noun
        self.members, self.weights = list(weights), list(weights.values())
        self.spec, self.training = self.members[0].spec, self.members[0].training
        self.shares_inputs = all(each.spec.preprocessing == self.spec.preprocessing for each in self.members)
        self.learned_splits = ("train", "validation")  # the rows that one member holds out, the others train on
        self._names = {member: f"{noun}_{number}" for number, member in enumerate(self.members, start=1)}
        if other := next((each for each in self.members if each.spec.classes != self.spec.classes), None):
            cause = f"{other.folder.shown} has other classes than the first {noun}"
            raise UsageError(f"{cause}, so they have no mean. Have the source list them all, in Data(classes=...).")

    @cached_property
    def preprocessor(self) -> Preprocessor[object]:
        return self.members[0].preprocessor

    @cached_property
    def model(self) -> keras.Model:
        """One functional model, whose outputs are in the form of a member's."""
        models = [each.model for each in self.members]
        import keras

        from runner.models.building import has_fixed_batch, has_forward_pass

        if not has_forward_pass(models[0]):
            raise UsageError(f"{type(models[0]).__name__} has no `call`, so it has no mean. Use a single {self._noun}.")
        with self._session():
            rows = self.training["batch_size"] if has_fixed_batch(models[0]) else None
            inputs, outputs = named(self.model_spec.keras_inputs(rows)), []
            for member, model in zip(self.members, models, strict=True):
                model.name = self._names[member]
                outputs.append(member.calibrated(model(unnamed(self.inputs_of(member, inputs)))))
            return keras.Model(unnamed(inputs), self._mean(outputs), name=f"mean_of_{self._noun}s")

    @cached_property
    def postprocessing(self) -> Postprocessing:
        """The thresholds, from all the members' held-out rows. `model` holds each member's own calibration."""
        settings = PostprocessingSettings(threshold=self.training["threshold"])
        given = settings.fit(self.spec, self.held_out if settings.needs_rows else {}, {}).thresholds
        own = [member.postprocessing.thresholds for member in self.members]  # by each one's class weights
        means = {name: as_threshold(np.average([each[name] for each in own], 0, self.weights)) for name in own[0]}
        return Postprocessing(thresholds=means | given)

    def describe_checkpoint(self) -> str:
        return f"the mean of {len(self.members)} {self._noun}s"

    def portable(self, use: Use, in_float32: bool = False) -> Blend:
        members = [each.portable(use, in_float32) for each in self.members]
        if members == self.members:
            return self
        twin = Blend(self.folder, list(zip(members, self.weights, strict=True)), self._noun)
        twin.postprocessing = self.postprocessing
        return twin

    def score(self, config: Config, split: ArraySplit | StreamSplit, note: Note) -> dict[str, float]:
        """Return the metrics of the mean. A model that scores itself can't score that, so its scores are averaged."""
        first = self.members[0].model
        from runner.engine.evaluator import score_model
        from runner.models.building import overrides
        from runner.models.mean import WithMeanPenalty

        if self.shares_inputs and (self.spec.task == "custom" or overrides(first, "test_step")):
            scores = [each.score(config, split, note) for each in self.members]
            return {name: statistics.fmean([each[name] for each in scores], self.weights) for name in scores[0]}
        model = self.model
        with self._session():
            is_compiled, output = config.training.loss == COMPILED, model.output
            if is_compiled and (threshold := self.postprocessing.thresholds.get(UNNAMED)):  # its metrics know of none
                target, gives_logits = self.spec.targets[UNNAMED], self.spec.gives_logits
                output = shift_to(threshold).of_output(model(model.input), target, gives_logits)
            model = WithMeanPenalty(model.input, output, [each.model for each in self.members], self.weights)
            if is_compiled:
                model.compile_from_config(first.get_compile_config())
            return score_model(model, None, config, self.model_spec, split, note, self.postprocessing)

    def transform(self, x: object) -> Arrays:
        inputs: Arrays = unnamed(self.joined_inputs([named(each.transform(x)) for each in self._preprocessing_members]))
        return inputs

    def exported_inputs(self) -> tuple[Tensors, Tensors] | None:
        import keras

        exported = [each.exported_inputs() for each in self._preprocessing_members]
        if self.shares_inputs:
            return exported[0]
        inputs = exported[0][0] if exported[0] else self.spec.keras_inputs()
        encoded = [
            keras.Model(*each, name=f"{self._names[member]}_inputs")(inputs) if each else inputs
            for member, each in zip(self.members, exported, strict=True)
        ]
        return inputs, unnamed(self.joined_inputs([*map(named, encoded)]))

    def serving_inputs(self) -> ServingInputs:
        served = [each.serving_inputs() for each in self._preprocessing_members]

        def encode(raw: Tensors) -> Tensors:
            return unnamed(self.joined_inputs([named(each.encode(raw)) for each in served]))

        return replace(served[0], encode=encode, layers=[each.layers for each in served])

    def input_name(self, member: Member, name: str) -> str:
        return name if self.shares_inputs else f"{self._names[member]}_{name or 'x'}"

    @cached_property
    def held_out(self) -> dict[str, HeldOut]:
        """Each member's predictions for the rows that it held out, without the features, which differ."""
        parts = [each.held_out for each in self.members]
        return {name: HeldOut.pooled([part[name].without_features() for part in parts]) for name in parts[0]}

    @property
    def _preprocessing_members(self) -> Sequence[Member]:
        return self.members[:1] if self.shares_inputs else self.members

    def _mean(self, outputs: list[Tensors]) -> Tensors:
        import keras

        from runner.models.mean import mean, mean_output

        if self.spec.task == "custom":
            return keras.tree.map_structure(lambda *each: mean(each, self.weights), *outputs)
        means: dict[str, Tensor] = {}
        for name in self.spec.targets:
            own = [member.output_of(name, each) for member, each in zip(self.members, outputs, strict=True)]
            targets = [member.spec.targets[name] for member in self.members]
            means[name] = mean_output(own, targets, self.weights, self.spec.gives_logits)
        return means.get(UNNAMED, means)
