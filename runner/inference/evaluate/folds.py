"""Which rows and which models stand for each split of a cross-validation."""

from dataclasses import replace

import numpy as np

from runner.data.spec import named
from runner.data.splits import ArraySplit
from runner.errors import UsageError
from runner.inference.ensemble import Ensemble
from runner.inference.evaluate.examples import Examples, OwnData, Part


def parts_of(ensemble: Ensemble, split: str, own: OwnData) -> list[Part]:
    """Return a split's parts. The test and training rows get the folds' mean, and a validation row its own fold."""
    if split == "validation":
        return _out_of_fold(ensemble, own)
    if split == "train":  # the last fold has all of them, also under `order_by`
        splits = own.splits(ensemble.members[-1])
        return [Part(ensemble, _for_the_mean(ensemble, splits[name])) for name in ("train", "validation")]
    if ensemble.shares_inputs:
        return [Part(ensemble, own.splits(ensemble.members[0])[split])]
    each = [own.splits(member)[split] for member in ensemble.members]
    return [Part(ensemble, _with_split(each[-1], ensemble.joined_split([examples.arrays for examples in each])))]


def _out_of_fold(ensemble: Ensemble, own: OwnData) -> list[Part]:
    parts = [Part(member, own.splits(member)["validation"]) for member in ensemble.members]
    thresholds = ensemble.postprocessing.thresholds  # those that the run decides at, in place of each fold's own
    for member in ensemble.members:
        member.postprocessing = replace(member.postprocessing, thresholds=thresholds)
    return parts


def _for_the_mean(ensemble: Ensemble, examples: Examples) -> Examples:
    """Return the last fold's examples with every fold's inputs, and with the targets encoded as the mean's are."""
    split, theirs = examples.arrays, ensemble.members[-1].spec.targets
    if not ensemble.shares_inputs and not ensemble.preprocessor.learns:
        fold = ensemble.members[0].folder.shown
        raise UsageError(f"The source encodes the train split anew for each fold. Evaluate a fold, such as {fold}.")
    y = {
        name: ensemble.spec.targets[name].standardised(theirs[name].in_units(values))
        for name, values in split.arrays["y"].items()
    }
    split = replace(split, arrays=split.arrays | {"y": y})
    if ensemble.shares_inputs:
        return replace(examples, split=split)
    positions = np.arange(len(split))
    arrays = split.take(positions) | {"x": named(ensemble.transform(examples.raw(positions)))}
    return _with_split(examples, ArraySplit(arrays, positions, split.floats))


def _with_split(examples: Examples, split: ArraySplit) -> Examples:
    """Return the same examples with another split, whose arrays hold just their rows."""
    positions = np.arange(len(split))
    return Examples(split, examples.raw(positions), examples.origin_of(positions))
