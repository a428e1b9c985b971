"""A cross-validation's model: the mean of its folds', in the form of a single run's."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from runner.aliases import Note, Tensor
from runner.config.schema import COMPILED, Config
from runner.data.preprocessor import Arrays, ServingInputs, Tensors
from runner.data.spec import UNNAMED, DataSpec, named, unnamed
from runner.data.splits import ArraySplit, StreamSplit
from runner.errors import UsageError
from runner.inference.trained import Trained
from runner.postprocessing.fitted import Postprocessing, PostprocessingSettings
from runner.postprocessing.held_out import HeldOut
from runner.postprocessing.threshold import as_threshold, shift_to
from runner.rundir.folder import RunFolder

if TYPE_CHECKING:
    import keras

Value = TypeVar("Value")


def load_trained(folder: RunFolder, choice: str | int, with_optimizer: bool = False) -> Trained:
    """Return the model of a run of either kind, at `best`, `best-train`, `last` or a step."""
    return (Ensemble if folder.has_folds() else Trained)(folder, choice, with_optimizer)


class Ensemble(Trained):
    """The folds' models, each at its own checkpoint of the same choice.

    Data is read, and targets are encoded, as for the first fold. Where the folds' preprocessors have learned different
    things, the model takes inputs for each fold, and `transform` and `exported_inputs` make them all.
    """

    def __init__(self, folder: RunFolder, choice: str | int, with_optimizer: bool = False) -> None:
        self.folder, self.record, self.choice = folder, folder.read_record(), choice
        folds = folder.members(self.record)
        if missing := next((fold for fold in folds if not fold.holds_run()), None):
            fix = f"`runner resume {folder.shown}` goes on with an unfinished run, and each fold is a run of its own"
            raise UsageError(f"The mean needs every fold, and {missing.shown} has not been trained. {fix}.")
        self.members = [Trained(fold, choice, with_optimizer) for fold in folds]
        first = self.members[0]
        self.checkpoint, self.spec, self.training = first.checkpoint, first.spec, first.training
        self.shares_inputs = all(each.spec.preprocessing == self.spec.preprocessing for each in self.members)
        self._code_is_loaded = False
        if other := next((each for each in self.members if each.spec.classes != self.spec.classes), None):
            cause = f"{other.folder.shown} has other classes than the first fold"
            raise UsageError(f"{cause}, so they have no mean. Have the source list them all, in Data(classes=...).")

    def describe_checkpoint(self) -> str:
        return f"the mean of {len(self.members)} folds"

    @cached_property
    def model_spec(self) -> DataSpec:
        return replace(self.spec, inputs=self._joined([each.spec.inputs for each in self.members]))

    def transform(self, x: object) -> Arrays:
        inputs: Arrays = unnamed(self._joined([named(each.transform(x)) for each in self._preprocessing_members]))
        return inputs

    def joined_split(self, splits: Sequence[ArraySplit]) -> ArraySplit:
        """Return the split for `model`, given the same rows as each fold's own model takes them."""
        batches = [split.take(slice(None)) for split in splits]
        arrays = batches[0] | {"x": self._joined([batch["x"] for batch in batches])}
        return ArraySplit(arrays, np.arange(len(splits[0])), splits[0].floats)

    def inputs_of(self, number: int, inputs: Mapping[str, Value]) -> dict[str, Value]:
        return {name: inputs[self._name(name, number)] for name in self.members[number - 1].spec.inputs}

    def exported_inputs(self) -> tuple[Tensors, Tensors] | None:
        import keras

        exported = [each.exported_inputs() for each in self._preprocessing_members]
        if self.shares_inputs:
            return exported[0]
        inputs = exported[0][0] if exported[0] else self.spec.keras_inputs()
        encoded = [
            keras.Model(*each, name=f"fold_{number}_inputs")(inputs) if each else inputs
            for number, each in enumerate(exported, start=1)
        ]
        return inputs, unnamed(self._joined([*map(named, encoded)]))

    def serving_inputs(self) -> ServingInputs:
        fronts = [each.serving_inputs() for each in self._preprocessing_members]

        def encode(raw: Tensors) -> Tensors:
            return unnamed(self._joined([named(each.encode(raw)) for each in fronts]))

        return replace(fronts[0], encode=encode, layers=[each.layers for each in fronts])

    @cached_property
    def model(self) -> keras.Model:
        """One functional model, whose outputs are in the form of a fold's."""
        models = [each.model for each in self.members]
        import keras

        from runner.models.building import has_fixed_batch, has_forward_pass

        if not has_forward_pass(models[0]):
            raise UsageError(f"{type(models[0]).__name__} has no `call`, so its folds have no mean. Use a single fold.")
        with self._session():
            rows = self.training["batch_size"] if has_fixed_batch(models[0]) else None
            inputs, outputs = named(self.model_spec.keras_inputs(rows)), []
            for number, (member, model) in enumerate(zip(self.members, models, strict=True), start=1):
                model.name = f"fold_{number}"
                outputs.append(member.calibrated(model(unnamed(self.inputs_of(number, inputs)))))
            return keras.Model(unnamed(inputs), self._mean(outputs), name="mean_of_folds")

    @cached_property
    def postprocessing(self) -> Postprocessing:
        """The thresholds, from all the folds' held-out rows. `model` holds each fold's own calibration."""
        settings = PostprocessingSettings(threshold=self.training["threshold"])
        given = settings.fit(self.spec, self.held_out if settings.needs_rows else {}, {}).thresholds
        own = [member.postprocessing.thresholds for member in self.members]  # by each fold's class weights
        means = {name: as_threshold(np.mean([each[name] for each in own], axis=0)) for name in own[0]}
        return Postprocessing(thresholds=means | given)

    @cached_property
    def held_out(self) -> dict[str, HeldOut]:
        """Each row's prediction by the fold that was not trained on it, without the features, which differ by fold."""
        parts = [each.held_out for each in self.members]
        return {name: HeldOut.pooled([part[name].without_features() for part in parts]) for name in parts[0]}

    def load_model(self) -> keras.Model:
        """Return `model` or, where each fold has inputs of its own, the model that `export` gives, on raw values."""
        model = self.model
        from runner.inference.export.subject import with_raw_inputs

        return model if self.shares_inputs else with_raw_inputs(self)

    def score(self, config: Config, split: ArraySplit | StreamSplit, note: Note) -> dict[str, float]:
        """Return the metrics of the mean. A model that scores itself can't score that, so it gets its folds' mean."""
        first = self.members[0].model
        from runner.engine.evaluator import score_model
        from runner.models.building import overrides
        from runner.models.mean import WithMeanPenalty

        if self.shares_inputs and (self.spec.task == "custom" or overrides(first, "test_step")):
            scores = [each.score(config, split, note) for each in self.members]
            return {name: statistics.fmean(each[name] for each in scores) for name in scores[0]}
        model = self.model
        with self._session():
            is_compiled, output = config.training.loss == COMPILED, model.output
            if is_compiled and (threshold := self.postprocessing.thresholds.get(UNNAMED)):  # its metrics know of none
                target, gives_logits = self.spec.targets[UNNAMED], self.spec.output == "logits"
                output = shift_to(threshold).of_output(model(model.input), target, gives_logits)
            model = WithMeanPenalty(model.input, output, len(self.members))
            if is_compiled:
                model.compile_from_config(first.get_compile_config())
            return score_model(model, None, config, self.model_spec, split, note, self.postprocessing)

    @property
    def _preprocessing_members(self) -> Sequence[Trained]:
        return self.members[:1] if self.shares_inputs else self.members

    def _name(self, name: str, number: int) -> str:
        """Return what the model calls one of a fold's inputs."""
        return name if self.shares_inputs else f"fold_{number}_{name or 'x'}"

    def _joined(self, inputs: Sequence[Mapping[str, Value]]) -> dict[str, Value]:
        """Return the folds' inputs under the model's names for them."""
        numbered = enumerate(inputs[:1] if self.shares_inputs else inputs, start=1)
        return {self._name(name, number): value for number, each in numbered for name, value in each.items()}

    def _mean(self, outputs: list[Tensors]) -> Tensors:
        import keras

        from runner.data.prepare import precision_of
        from runner.engine.objective.objective import output_for
        from runner.models.mean import mean, mean_output

        if self.spec.task == "custom":
            return keras.tree.map_structure(lambda *each: mean(each), *outputs)
        floats, gives_logits = precision_of(self.training["dtype_policy"]), self.spec.output == "logits"
        means: dict[str, Tensor] = {}
        for name in self.spec.targets:
            own = [output_for(name, each, member.model) for member, each in zip(self.members, outputs, strict=True)]
            targets = [member.spec.targets[name] for member in self.members]
            means[name] = mean_output([keras.ops.cast(each, floats) for each in own], targets, gives_logits)
        return means.get(UNNAMED, means)
