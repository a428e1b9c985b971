"""What a blend asks of a worker: fitting one fold's trees and linear models, and weighing all the members."""

import json
from dataclasses import asdict, dataclass
from typing import ClassVar

from runner import machine
from runner.aliases import JsonObject
from runner.data.prepare import prepare_data
from runner.data.spec import UNNAMED, DataSpec, LoadContext
from runner.jobs.executor import TaskContext
from runner.pausing import PausedError
from runner.plugins.snapshot import Snapshot
from runner.results.blend import fold_numbers, has_model
from runner.results.summary import postprocessing_fields
from runner.rundir import tensor_file
from runner.rundir.folder import RunFolder
from runner.runs.tasks import fold_document
from runner.training.setup import load_config


@dataclass(frozen=True)
class FitFold:
    """The task that writes one fold's file, unless it is paused. Returns whether it has."""

    folder: RunFolder
    number: int
    threads: int | None
    data: LoadContext | None
    trains: ClassVar[bool] = True

    def __call__(self, context: TaskContext) -> bool:
        from runner.blending.fold import fit_fold

        def check() -> None:
            if context.pause.is_urgent():
                raise PausedError

        record, document = self.folder.read_record(), fold_document(self.folder, self.number)
        with document.placing_errors():
            config = load_config(document, Snapshot.read(self.folder.source), context)
            if has_model(record.config) or len(fold_numbers(record.config)) == 1:  # then these rows have a record
                own = self.folder.members(record)[self.number - 1].read_record()
                data = prepare_data(config, LoadContext(own.data_spec["preprocessing"]))
                data.fingerprint.require_same(own.data_fingerprint)
            else:
                data = prepare_data(config, self.data)
                data.fingerprint.require_same_files(record.data_fingerprint["files"].split())
        threads = self.threads or config.training.threads
        try:
            fitted = fit_fold(config, data, machine.usable_cores() if threads == "auto" else threads, check)
        except PausedError:
            return False
        with self.folder.guard.writing(file := self.folder.fitted_file(self.number)):
            file.parent.mkdir(exist_ok=True)
            fitted.write(file)
        return True


@dataclass(frozen=True)
class WeighMembers:
    """The task that writes the blend's weights, and returns its results by their keys in the run's summary."""

    folder: RunFolder
    trains: ClassVar[bool] = False

    def __call__(self, context: TaskContext) -> JsonObject:
        from runner.blending.fold import FittedFold
        from runner.blending.weights import choose_weights
        from runner.inference.single import SingleModel

        folder, record, context.tells_of_data = self.folder, self.folder.read_record(), False
        folds = [*filter(None, (FittedFold.read(folder.fitted_file(each)) for each in fold_numbers(record.config)))]
        networks = [
            SingleModel(each, "best").held_out[UNNAMED] for each in folder.members(record) if has_model(record.config)
        ]
        spec = DataSpec.from_json(record.data_spec)
        weights, results = choose_weights(folds, networks or [None] * len(folds), spec, record.config)
        folder.write_file(folder.blend_file, json.dumps(asdict(weights), indent=2).encode())
        used = (
            array
            for fold in folds
            for name, each in fold.candidates.items()
            if name in weights.weights
            for array in each
        )
        rows = sum(len(fold.held_out) for fold in folds)
        results |= postprocessing_fields(weights.postprocessing.to_json() | {"rows": rows})
        return results | {"fitted_sha256": tensor_file.digest_of(used), "test": self._test_scores(context)}

    def _test_scores(self, context: TaskContext) -> dict[str, float] | None:
        if "test" not in self.folder.read_record().rows:
            return None
        from runner.inference.blend import mean_of
        from runner.inference.blended import load_blended
        from runner.inference.evaluate import evaluate

        predictor = mean_of(self.folder, load_blended(self.folder, "best", with_optimizer=True))
        return evaluate(predictor, None, "test", (), context).metrics
