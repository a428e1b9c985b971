"""The predictor that is one model, built from its run's folder alone."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

import runner.training  # noqa: F401  (registers the built-ins)
from runner import runtime
from runner.aliases import JsonObject, Note
from runner.blending.layers import Use
from runner.config.schema import Config
from runner.config.sections import check_config, check_model
from runner.data.prepare import PreparedData, prepare_data
from runner.data.preprocessor import Arrays, Preprocessor, ServingInputs, Tensors, load_preprocessor
from runner.data.spec import DataSpec, LoadContext
from runner.data.splits import ArraySplit, StreamSplit
from runner.data.targets.encoding import in_class_order
from runner.errors import UsageError
from runner.inference.predictor import Member
from runner.models.context import BuildContext
from runner.plugins.loading import load_plugins
from runner.plugins.snapshot import Snapshot
from runner.postprocessing.fitted import Postprocessing, PostprocessingSettings
from runner.postprocessing.held_out import HeldOut, Validation, read_validation
from runner.results.summary import checkpoint_step
from runner.rundir.checkpoints import FOR_PREDICTION
from runner.rundir.folder import RunFolder
from runner.rundir.run_record import RunRecord

if TYPE_CHECKING:
    import keras


class StoredMember(Member):
    """What a member takes from its run's record: the preprocessor, the plugins and the data."""

    def __init__(self, folder: RunFolder, record: RunRecord) -> None:
        self.folder, self.record = folder, record
        self.spec, self.training = DataSpec.from_json(record.data_spec), record.config["training"]
        self.members, self.weights = [self], [1.0]
        self.shares_inputs, self.learned_splits = True, ("train",)
        self._code_is_loaded = False

    @cached_property
    def preprocessor(self) -> Preprocessor[object]:
        if self.spec.preprocessor and self.record.config["plugins"]:  # it may be one of theirs
            self._load_code()
        return load_preprocessor(self.spec)

    def transform(self, x: object) -> Arrays:
        return self.preprocessor.transform(x)

    def exported_inputs(self) -> tuple[Tensors, Tensors] | None:
        return self.preprocessor.export(self.spec)

    def serving_inputs(self) -> ServingInputs:
        return self.preprocessor.serving_inputs(self.spec)

    def input_name(self, member: Member, name: str) -> str:
        return name

    @cached_property
    def held_out(self) -> dict[str, HeldOut]:
        return self.postprocessing.calibrated(self.validation.held_out)

    @cached_property
    def data(self) -> PreparedData:
        self._load_code()
        document = self.document()
        try:
            with document.placing_errors():
                config = check_config(document)
                data = prepare_data(config, LoadContext(self.spec.preprocessing))
                data.fingerprint.require_same(self.record.data_fingerprint)
        except UsageError as error:
            need = "Probabilities, thresholds or intervals for this checkpoint need the run's validation rows"
            raise UsageError(f"{need}, which can't be read:\n{error}{self._way_without_data}") from error
        return data

    @property
    def _way_without_data(self) -> str:
        return ""

    def _load_code(self) -> None:
        """Load TensorFlow and the run's copies of its plugins, once."""
        if not self._code_is_loaded:
            runtime.choose_onednn(self.training["onednn"])
            runtime.import_tensorflow()
            runtime.set_threads("auto")
            load_plugins(Snapshot.read(self.folder.source))
            self._code_is_loaded = True


class SingleModel(StoredMember):
    """A run's model at `best`, `best-train`, `last` or a step, with its preprocessor."""

    def __init__(self, folder: RunFolder, choice: str | int, with_optimizer: bool = False) -> None:
        record, groups = folder.read_record(), None if with_optimizer else FOR_PREDICTION
        self.checkpoint, self._choice = folder.checkpoints.load(checkpoint_step(folder, choice), groups), choice
        super().__init__(folder, record)

    @cached_property
    def model(self) -> keras.Model:
        self._load_code()
        from runner.engine.weights import load_for_use
        from runner.models.building import build_model

        document = self.document(only_model=True)
        with document.placing_errors(), self._session():
            policy, batch_size = self.training["dtype_policy"], self.training["batch_size"]
            context = BuildContext(self.folder.model_files())
            model = build_model(
                check_model(document), self.spec, policy, batch_size, context, self.training["recurrent_masks"]
            )
        load_for_use(model, self.checkpoint)
        return model

    @cached_property
    def postprocessing(self) -> Postprocessing:
        """The calibrations and thresholds: those that the run stored for this checkpoint, or else fitted now."""
        if self._stored:
            return Postprocessing.from_json(self._stored)
        settings = PostprocessingSettings.of(self.training, "validation" in self.record.rows)
        weighs = settings.calibrate or settings.undoes_weights
        held_out = self.validation.held_out if settings.needs_rows else {}
        with self._outside_any_trace():
            return settings.fit(self.spec, held_out, self._class_weights() if weighs else {})

    def describe_checkpoint(self) -> str:
        return f"step {self.checkpoint.step:,}"

    def portable(self, use: Use, in_float32: bool = False) -> SingleModel:
        if not in_float32 or "16" not in self.training["dtype_policy"]:
            return self
        twin = SingleModel(self.folder, self._choice)
        twin.training = self.training | {"dtype_policy": "float32"}
        twin.postprocessing = self.postprocessing
        return twin

    def score(self, config: Config, split: ArraySplit | StreamSplit, note: Note) -> dict[str, float]:
        model = self.model
        from runner.engine.evaluator import score_model

        with self._session():
            return score_model(model, self.checkpoint, config, self.spec, split, note, self.postprocessing)

    @cached_property
    def validation(self) -> Validation:
        """Those that the run stored for this checkpoint, or else computed now."""
        if self._stored and self._stored["rows"] and (stored := read_validation(self.folder)):
            return stored
        with self._outside_any_trace():
            held_out = self._forward_pass.held_out(self.data.splits["validation"])
            from runner.engine.weights import load_for_use

            load_for_use(self.model, self.checkpoint)  # again, for the seeds and recurrent states
        return Validation(held_out, {})

    def _class_weights(self) -> dict[str, list[float]]:
        """Return the targets' weights for each class, as the training loss had them. Only `balanced` needs the data."""
        from runner.engine.objective.class_weights import balanced_weights
        from runner.engine.objective.heads import Head

        setting, spec = self.training["class_weights"], self.spec
        classifiers = {
            name: target for name, target in spec.targets.items() if setting and target.task == "classification"
        }
        if isinstance(setting, dict):
            return {name: in_class_order(setting, target) for name, target in classifiers.items()}
        losses = self.training["loss"]
        heads = (
            Head(name, target, spec.gives_logits, losses.get(name, losses) if isinstance(losses, dict) else losses)
            for name, target in classifiers.items()
        )
        return {head.name: balanced_weights(head, self.data, self.model) for head in heads}

    @property
    def _way_without_data(self) -> str:
        stored = (self.record.postprocessing or {}).get("step", self.checkpoint.step)
        return f"\nThe checkpoint of step {stored:,} needs no data." if stored != self.checkpoint.step else ""

    @property
    def _stored(self) -> JsonObject | None:
        stored = self.record.postprocessing
        return stored if stored and stored["step"] == self.checkpoint.step else None

    @contextmanager
    def _outside_any_trace(self) -> Iterator[None]:
        """Run the block at once, also if it is first needed while `decide` is traced."""
        self._load_code()
        import tensorflow as tf

        with tf.init_scope(), self._session():
            yield
