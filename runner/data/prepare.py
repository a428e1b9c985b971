"""From a config to checked splits and their description."""

from dataclasses import dataclass, field, replace

import numpy as np

from runner.aliases import Array
from runner.config.schema import Config, DataSettings
from runner.data.description import chooses_positive, describe
from runner.data.fingerprint import Fingerprint
from runner.data.loading import keeping_global_state, load_source, require_source_repeats, source_files
from runner.data.quantiles import with_quantiles
from runner.data.spec import UNNAMED, Data, DataSpec, LoadContext
from runner.data.splits import SPLIT_NAMES, ArraySplit, Indices, Splits, StreamSplit, aligned, is_aligned
from runner.data.splits.copies import copies_in_arrays, copies_in_files
from runner.data.splits.given import inexact_causes, make_splits, stream_notes, take_fingerprint
from runner.data.splits.lazy_rows import LazyRows
from runner.data.splits.splitter import Splitter
from runner.data.targets import logarithm
from runner.data.targets.encoding import require_task_fits_metrics, with_priors, with_statistics
from runner.data.targets.soft_labels import hard_labels
from runner.errors import DataError, bad_setting


@dataclass
class PreparedData:
    """A run's splits, and all that is known about them."""

    splits: Splits
    spec: DataSpec
    source: Data  # without its splits
    settings: DataSettings  # the config's, with the task, the positive class and the fractions that were really used
    fingerprint: Fingerprint = field(default_factory=Fingerprint)
    notes: list[str] = field(default_factory=list)
    inexact: list[str] = field(default_factory=list)  # why a resume may see other batches
    shuffle: bool = True  # whether arrays' rows and a PyDataset's batches come in a new order in each epoch
    suits_folds: bool = False  # whether `init` may write cross-validation in place of the validation split
    passes_before: int = 0  # the epochs of a script's earlier stages, whose order isn't to come again

    @property
    def rows(self) -> dict[str, int | None]:
        """The number of examples in each split, where that is known."""
        return {
            name: len(split) if isinstance(split, ArraySplit) else split.rows for name, split in self.splits.items()
        }


@keeping_global_state()
def prepare_data(config: Config, context: LoadContext | None = None) -> PreparedData:
    """Load the config's source, split it, and describe it. `context` is for a run or a sweep that exists."""
    context, training = context or LoadContext(), config.training
    splitter = Splitter(config.data, config.cross_validation)
    data = load_source(config, splitter, context)
    splits = make_splits(data, training.batch_size, precision_of(training.dtype_policy))
    fingerprint = take_fingerprint(data, splits, source_files(data, config))
    require_source_repeats(splits, config, context)
    spec = describe(data, splits, config)
    if context.stored is None:
        require_task_fits_metrics(spec.targets, training)
    if spec.output == "probabilities" and not any(target.activation for target in spec.targets.values()):
        raise bad_setting(("model", "output"), f"only a classifier gives probabilities, and the task is {spec.task}.")
    if not splitter.used:
        splits = _hold_out(splits, spec, splitter, data.may_overlap)
    if any(each.is_count for each in spec.targets.values()):
        _require_count_applies(splits, data, config.data)
    if data.standardised:
        spec = replace(spec, targets={UNNAMED: data.standardised})
    else:
        _fit_targets(splits, spec, data.scale_targets, config.data.target_transform == "log")
    spec = with_priors(spec, splits)
    if config.trains_model:
        spec = with_quantiles(spec, splits, config.architecture.component.target, context)
    notes, inexact = [*data.notes, *stream_notes(splits), *splitter.notes], inexact_causes(data, splits)
    data = replace(data, train=(), validation=None, test=None)  # so that its arrays are freed as they are copied
    _align_inputs(splits, are_ours=data.preprocessor is not None)
    fractions = splitter.used
    settings = replace(
        config.data, task=spec.task, validation_fraction=fractions["validation"], test_fraction=fractions["test"]
    )
    target, *others = spec.targets.values()
    if target.is_binary and target.classes and not others and chooses_positive(splits, config):
        settings = replace(settings, positive=settings.positive or str(target.classes[1]))
    return PreparedData(
        splits, spec, data, settings, fingerprint, notes, inexact, training.shuffle, splitter.suits_folds
    )


def precision_of(dtype_policy: str) -> str:
    """Return the type in which data, losses and metrics are kept under a policy."""
    return "float64" if dtype_policy == "float64" else "float32"


def _hold_out(splits: Splits, spec: DataSpec, splitter: Splitter, may_overlap: bool) -> Splits:
    """Return the splits with those that the source doesn't bring cut from the training rows."""
    train = splits["train"]
    if isinstance(train, StreamSplit):
        splitter.fractions(splits, divisible=False)
        return splits
    compared = [each for each in splits.values() if isinstance(each, ArraySplit)] if may_overlap else [train]
    originals = _originals(compared) if splitter.settings.group_copies else None
    parts = splitter.divide(len(train), splits, strata=_strata(train, spec), originals=originals)
    merged = splits | {name: train.subset(positions) for name, positions in parts.items()}
    return {name: merged[name] for name in SPLIT_NAMES if name in merged}


def _originals(splits: list[ArraySplit]) -> Indices | None:
    """Return the row that each of these splits' rows is a copy of."""
    inputs = [[split.arrays["x"][name] for name in splits[0].arrays["x"]] for split in splits]
    if any(isinstance(x, LazyRows) for x in inputs[0]):
        return copies_in_files([file for (x, *_) in inputs for file in getattr(x, "files", ())])
    targets = [y for split in splits for y in list(split.arrays["y"].values())[:1]]
    is_alike = len({y.shape[1:] for y in targets}) == 1 and isinstance(targets[0], np.ndarray)
    return copies_in_arrays(inputs, np.concatenate(targets) if is_alike and targets[0].ndim == 1 else None)


def _strata(train: ArraySplit, spec: DataSpec) -> Array | None:
    """Return each row's class, of the first target that has one."""
    for name, target in spec.targets.items():
        if target.task == "classification" and not target.shape:
            return hard_labels(target, train.labels(name))
    return None


def _fit_targets(splits: Splits, spec: DataSpec, scale_targets: bool, takes_log: bool) -> None:
    """Add each target's statistics in the training split to the spec, and standardise those that ask for it."""
    train, targets = splits["train"], spec.targets
    array_splits = [split for split in splits.values() if isinstance(split, ArraySplit)]
    if scale_targets and len(array_splits) < len(splits):
        raise DataError("Data(scale_targets=True) needs arrays. Scale the targets of a tf.data split in its pipeline.")
    if takes_log:
        _require_log_applies(splits, spec)
    if not isinstance(train, ArraySplit):
        return
    for name in train.arrays["y"]:
        targets[name] = with_statistics(targets[name], train.labels(name), scale_targets)
        if takes_log and targets[name].task == "regression":
            values = np.concatenate([split.arrays["y"][name] for split in _with_own_arrays(splits)])
            logarithm.require_positive(values, f"The target {name}".strip())
            targets[name] = logarithm.with_logarithm(targets[name], train.labels(name))
        for split in _with_own_arrays(splits) if targets[name].std else ():
            split.arrays["y"][name] = targets[name].standardised(np.asarray(split.arrays["y"][name], float))


def _require_count_applies(splits: Splits, data: Data, settings: DataSettings) -> None:
    if data.standardised or not all(isinstance(split, ArraySplit) for split in splits.values()):
        raise bad_setting(("data", "task"), "count is for a table or arrays. Use regression.")
    if settings.target_transform:
        raise bad_setting(logarithm.SETTING, "doesn't apply to a count. Remove it, or set data.task=regression.")


def _require_log_applies(splits: Splits, spec: DataSpec) -> None:
    if not any(target.task == "regression" for target in spec.targets.values()):
        task = "; ".join(target.describe() for target in spec.targets.values())
        raise bad_setting(logarithm.SETTING, f"is for a regression, but the task is {task}. data.task changes that.")
    if not all(isinstance(split, ArraySplit) for split in splits.values()):
        raise bad_setting(logarithm.SETTING, "needs arrays or rows. In a tf.data split, take the logarithm there.")


def _align_inputs(splits: Splits, are_ours: bool) -> None:
    """Copy the inputs that are in memory to where TensorFlow can use them as they are.

    Those that a preprocessor has made there already are not copied, since the caller can't change them.
    """
    for split in _with_own_arrays(splits):
        inputs = split.arrays["x"]
        for name, array in inputs.items() if split.is_in_memory else ():
            is_ready = are_ours and array.dtype == split.floats and is_aligned(array)
            inputs[name] = array if is_ready else aligned(array, split.floats)


def _with_own_arrays(splits: Splits) -> list[ArraySplit]:
    """Return one split for each set of arrays. Held-out splits share theirs with the training split."""
    return list({id(split.arrays): split for split in splits.values() if isinstance(split, ArraySplit)}.values())
