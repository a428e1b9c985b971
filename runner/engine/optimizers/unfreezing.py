"""Which of a model's frozen weights are trained by now, and what the optimizers keep for them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from weakref import WeakKeyDictionary

import keras
import numpy as np

from runner.aliases import Array
from runner.engine.optimizers.rate_factors import WeightPaths
from runner.engine.variables import raw_variables
from runner.engine.weights import assign_all, make_trainable, read_all, unfrozen_in
from runner.errors import UsageError, bad_setting
from runner.hooks.builtin.unfreeze import Unfreeze
from runner.internals import optimizers as internals
from runner.internals.layers import all_layers, own_weights, set_trainable_alone
from runner.rundir.checkpoints import UNFROZEN, Checkpoint
from runner.rundir.tensor_file import Arrays

_SLOTS = "unfrozen-optimizer"  # a checkpoint's group
# By model, which layers were frozen when its run began. A notebook may pass the unfrozen model to `fit` again.
_BEGAN_FROZEN: WeakKeyDictionary[keras.Model, list[int]] = WeakKeyDictionary()


class Unfreezing:
    """Switches layers between frozen and trained. A weight is known by its position in `model.weights`.

    The optimizers are built while all that will ever train is unfrozen, so they never grow. What they keep for a weight
    enters checkpoints only once it trains, and in a group of its own. So a checkpoint from before is the same as one
    without the hook, which can therefore be added on a resume.
    """

    def __init__(
        self,
        model: keras.Model,
        optimizers: Sequence[keras.Optimizer],
        hooks: Mapping[str, Unfreeze],
        resumed: Checkpoint | None,
    ) -> None:
        self._model, self._weights = model, list(model.weights)
        self._optimizers = [plain for each in optimizers for plain in internals.plain_optimizers(each)]
        layers, earlier = all_layers(model), _BEGAN_FROZEN.get(model, []) if hooks else []
        frozen = [index for index, layer in enumerate(layers) if not layer.trainable or index in earlier]
        self._frozen_layers = [layers[index] for index in frozen]
        if hooks:
            _BEGAN_FROZEN[model] = frozen
        self._by_hook = {label: self._select(label, hook) for label, hook in hooks.items()}
        self._at_start = unfrozen_in(resumed.arrays) if resumed else {}
        self._planned = sorted({*self._at_start, *(each for found in self._by_hook.values() for each in found)})
        self._slots: dict[int, list[keras.Variable]] = {}
        self._initial_slots: dict[int, Array] = {}  # by a slot's id, unless it starts as zeros
        # For each weight that is unfrozen, every optimizer's count of steps at that time.
        self.unfrozen: dict[int, list[int]] = {}
        for label, positions in self._by_hook.items():
            self._require_room(label, positions)

    @contextmanager
    def prepared(self) -> Iterator[None]:
        """Unfreeze all that is planned, for building and the first trace. Every trace must be inside the block."""
        make_trainable(self._model, self._planned)
        with ExitStack() as patches:
            for index, optimizer in enumerate(self._optimizers if self._planned else ()):
                patches.enter_context(internals.counting_from(optimizer, partial(self._starts, index)))
            patches.callback(lambda: self._switch_to(self.unfrozen))  # also if building fails
            yield

    def collect_slots(self) -> list[keras.Variable]:
        """Return what the optimizers, once they are built, keep for the weights that start frozen."""
        built = [each for each in self._optimizers if each.built]
        for position in self._planned:
            self._slots[position] = [
                slot for each in built for slot in internals.slots_of(each, self._weights[position])
            ]
        slots = self._slots_of(self._planned)
        values = zip(slots, read_all(raw_variables(slots)), strict=True)
        self._initial_slots = {id(slot): value for slot, value in values if value.any()}
        return slots

    def start(self) -> bool:
        """Go to the state in which the run starts or resumes. Returns whether the steps must be traced again."""
        self._switch_to(self._at_start)
        return bool(self._planned)

    def unfreeze(self, label: str) -> int:
        """Unfreeze a hook's layers. Returns how many parameters weren't trained before and now are."""
        new = [position for position in self._by_hook[label] if position not in self.unfrozen]
        counts = [internals.applied_steps(each) for each in self._optimizers]
        self._switch_to(self.unfrozen | dict.fromkeys(new, counts))
        return sum(int(np.prod(self._weights[each].shape)) for each in new if self._weights[each].trainable)

    def is_done(self, label: str) -> bool:
        """Whether all of a hook's layers are unfrozen."""
        return all(position in self.unfrozen for position in self._by_hook[label])

    def read(self) -> Arrays:
        """Return a checkpoint's groups for the unfrozen weights, if there are any."""
        if not self.unfrozen:
            return {}
        table = np.array([[position, *counts] for position, counts in self.unfrozen.items()], np.int64)
        return {UNFROZEN: [table], _SLOTS: read_all(raw_variables(self._slots_of(self.unfrozen)))}

    def write(self, arrays: Arrays) -> None:
        """Take back what `read` gave. What was unfrozen since is frozen again, and its slots are emptied."""
        unfrozen = unfrozen_in(arrays)
        if not set(unfrozen) <= set(self._planned):
            raise UsageError("The run has unfrozen layers since it began. Pass its Unfreeze hook again.")
        assign_all(raw_variables(self._slots_of(unfrozen)), arrays.get(_SLOTS, []), "optimizer")
        emptied = self._slots_of([position for position in self.unfrozen if position not in unfrozen])
        values = [self._initial_slots.get(id(slot), np.zeros(slot.shape, slot.dtype)) for slot in emptied]
        assign_all(raw_variables(emptied), values, "optimizer")
        self._switch_to(unfrozen)

    def _switch_to(self, unfrozen: Mapping[int, list[int]]) -> None:
        self.unfrozen = dict(sorted(unfrozen.items()))
        if not self._planned:
            return
        planned = {id(self._weights[position]) for position in self._planned}
        for layer in self._frozen_layers:
            set_trainable_alone(layer, False, with_weights=any(id(each) in planned for each in own_weights(layer)))
        make_trainable(self._model, self.unfrozen)

    def _slots_of(self, positions: Collection[int]) -> list[keras.Variable]:
        return [slot for position in sorted(positions) for slot in self._slots[position]]

    def _starts(self, optimizer: int) -> Iterator[tuple[keras.Variable, int]]:
        return ((self._weights[position], counts[optimizer]) for position, counts in self.unfrozen.items())

    def _select(self, label: str, hook: Unfreeze) -> list[int]:
        """Return the weights of the frozen layers that a hook names, and refuse a pattern that names none."""
        paths, chosen = WeightPaths(self._model), set[int]()
        kept = () if hook.batch_norm else keras.layers.BatchNormalization
        frozen = [own_weights(layer) for layer in self._frozen_layers if not isinstance(layer, kept)]
        for pattern in hook.layers:
            found = [weights for weights in frozen if any(paths.matches(pattern, weight) for weight in weights)]
            if not found:
                if any(paths.matches(pattern, weight) for weight in self._weights):
                    cause = f"none of the layers that {pattern!r} matches is frozen, so there is nothing to unfreeze."
                else:
                    cause = f"no layer matches {pattern!r}. {paths.advice(pattern, self._weights)}"
                raise bad_setting(("hooks", label, "layers"), cause)
            chosen.update(id(weight) for weights in found for weight in weights)
        return [position for position, weight in enumerate(self._weights) if id(weight) in chosen]

    def _require_room(self, label: str, positions: Sequence[int]) -> None:
        """Refuse a compiled model whose optimizers were all built without these weights."""
        known = {id(weight) for each in self._optimizers for weight in internals.trained_weights(each)}
        if all(each.built for each in self._optimizers) and not any(id(self._weights[p]) in known for p in positions):
            cause = "the model's optimizer has already been built without these layers, and can't add them"
            raise bad_setting(("hooks", label), f"{cause}. Compile the model with a new optimizer.")
