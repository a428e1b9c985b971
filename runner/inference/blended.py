"""The member of a run with `blend`: one fold's network, trees and linear models, as one Keras model."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from runner.aliases import Note, Tensor
from runner.blending.features import feature_layers
from runner.blending.fold import FittedFold
from runner.blending.layers import Use
from runner.blending.problem import Problem
from runner.blending.weights import BlendWeights, candidates_of, weighted_mean
from runner.config.blend import MODEL
from runner.config.schema import Config
from runner.data.spec import UNNAMED, named
from runner.data.splits import ArraySplit, StreamSplit
from runner.errors import UsageError
from runner.inference.single import SingleModel, StoredMember
from runner.postprocessing.fitted import Postprocessing
from runner.postprocessing.held_out import Validation
from runner.results.blend import fold_numbers, has_model
from runner.rundir.folder import RunFolder
from runner.rundir.run_record import RunRecord

if TYPE_CHECKING:
    import keras


def load_blended(folder: RunFolder, choice: str | int, with_optimizer: bool) -> list[Blended]:
    """Return a member for each fold. `choice` is of the network's checkpoints."""
    record, fix = folder.read_record(), f"`runner resume {folder.shown}` makes it"
    if not has_model(record.config) and choice not in ("best", "last"):
        raise UsageError(f"{folder.shown} has no checkpoint {str(choice)!r}: its blend leaves the model out.")
    if (weights := BlendWeights.read(folder.blend_file)) is None:
        raise UsageError(f"The blend's {folder.shown}/blend/weights.json is missing or damaged. {fix}.")
    members = []
    for number in fold_numbers(record.config):
        if (fitted := FittedFold.read(folder.fitted_file(number))) is None:
            raise UsageError(f"The blend's {folder.shown}/blend/{number}.safetensors is missing or damaged. {fix}.")
        own = folder.members(record)[number - 1] if has_model(record.config) else folder
        network = SingleModel(own, choice, with_optimizer) if has_model(record.config) else None
        members.append(
            Blended(own, network.record if network else _of_fold(record, number, fitted), fitted, weights, network)
        )
    return members


def _of_fold(record: RunRecord, number: int, fitted: FittedFold) -> RunRecord:
    """Return the record that a fold's run would have."""
    folds = record.config.get("cross_validation")
    own = {"cross_validation": folds | {"fold": folds["fold"] or number}} if folds else {}
    return replace(record, config=record.config | own, **fitted.record)


class Blended(StoredMember):
    """The weighted mean of the candidates that have a weight. The others cost neither time nor room in an export."""

    def __init__(
        self, folder: RunFolder, record: RunRecord, fitted: FittedFold, blend: BlendWeights, network: SingleModel | None
    ) -> None:
        super().__init__(folder, record)
        self._fitted, self._blend = fitted, blend
        self._use: Use = "run"
        self._network = network if MODEL in blend.weights else None

    @cached_property
    def model(self) -> keras.Model:
        network = self._network
        self._load_code()
        import keras

        from runner.models.building import has_fixed_batch
        from runner.models.mean import mean_output

        target, gives_logits = self.spec.targets[UNNAMED], self.spec.gives_logits
        rows = self.training["batch_size"] if network and has_fixed_batch(network.model) else None
        with self._session():
            inputs = self.spec.keras_inputs(rows)
            outputs = [network.calibrated(network.model(inputs))] if network else []
            outputs += self._fitted_outputs(named(inputs), None if gives_logits else target.activation)
            outputs = [keras.ops.reshape(keras.ops.cast(each, self.floats), (-1, target.outputs)) for each in outputs]
            weights = list(self._blend.weights.values())
            mean = mean_output(outputs, [target] * len(outputs), weights, gives_logits) if outputs[1:] else outputs[0]
            return keras.Model(inputs, mean, name="blend")

    def _fitted_outputs(self, inputs: dict[str, Tensor], activation: str | None) -> list[Tensor]:
        import keras

        from runner.models.building import dtype_policy

        names = [name for name in self._blend.weights if name != MODEL]
        with dtype_policy("float32"):
            x = feature_layers(self.spec, inputs, self._fitted.text_arrays) if names else None
            return [
                keras.activations.get(activation)(self._fitted.candidates[name].layers(x, name, self._use))
                for name in names
            ]

    @cached_property
    def postprocessing(self) -> Postprocessing:
        return self._blend.postprocessing

    @cached_property
    def validation(self) -> Validation:
        problem, fitted = Problem.of(self.spec.targets[UNNAMED], None), self._fitted
        candidates = candidates_of(fitted, self._network.held_out[UNNAMED] if self._network else None, problem)
        predicted = problem.from_mean(weighted_mean(candidates, self._blend.weights))
        scales = {UNNAMED: fitted.error_scale} if fitted.error_scale else {}
        return Validation({UNNAMED: replace(fitted.held_out, predicted=predicted)}, scales)

    def describe_checkpoint(self) -> str:
        return f"{self._network.describe_checkpoint()}, in its blend" if self._network else "the blend's weights"

    def portable(self, use: Use, in_float32: bool = False) -> Blended:
        twin = Blended(
            self.folder,
            self.record,
            self._fitted,
            self._blend,
            self._network and self._network.portable(use, in_float32),
        )
        twin._use = use
        if in_float32 and "16" in self.training["dtype_policy"]:
            twin.training = self.training | {"dtype_policy": "float32"}
        return twin

    def score(self, config: Config, split: ArraySplit | StreamSplit, note: Note) -> dict[str, float]:
        model = self.model
        from runner.engine.evaluator import score_model

        with self._session():
            return score_model(model, None, config, self.spec, split, note, self.postprocessing)
