"""The engine: the trainer that runs a model's steps in compiled calls."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from runner.aliases import JsonObject
from runner.config.schema import Config
from runner.data.prepare import PreparedData
from runner.engine.evaluator import Evaluator
from runner.engine.execution.failures import explaining_failures
from runner.engine.features import frozen_positions
from runner.engine.forward import ForwardPass
from runner.engine.interface import Trainer
from runner.engine.model_info import ModelInfo
from runner.engine.mutation_check import MutationCheck
from runner.engine.optimizers.unfreezing import Unfreezing
from runner.engine.peers import Peers
from runner.engine.replicas.replicas import gather_arrays
from runner.engine.step_results import Diagnosis, EvaluationListener, Means, Rates, StepResults
from runner.engine.steps.compiled import OWN_RATE
from runner.engine.steps.diagnosis import diagnose, layers_with_bad_weights
from runner.engine.steps.steps import Steps
from runner.engine.steps.training_call import TrainingCall
from runner.engine.variables import Variables, preserved
from runner.models.building import dtype_policy, has_forward_pass, recurrent_states
from runner.postprocessing.fitted import ClassWeights, Postprocessing
from runner.postprocessing.held_out import HeldOut
from runner.rundir.tensor_file import Arrays


@dataclass(frozen=True)
class CompiledModel:
    """The parts that an `Engine` runs."""

    config: Config
    data: PreparedData
    peers: Peers
    steps: Steps
    training: TrainingCall
    evaluator: Evaluator
    variables: Variables
    unfreezing: Unfreezing
    info: ModelInfo


class Engine(Trainer):
    """Trains and scores a compiled model."""

    def __init__(self, compiled: CompiledModel) -> None:
        self.model = compiled.steps.model
        self.info = compiled.info
        self._compiled = compiled
        self._mutations = MutationCheck(self.model, compiled.steps.run_optimizers)
        self._position: tuple[int, int] | None = None  # the epoch and the batch at which the feed stands
        self._traced_unfrozen = compiled.unfreezing.unfrozen

    def train(self, epoch: int, batch: int, rates: Rates) -> StepResults:
        self._follow_unfreezing()
        compiled, feed = self._compiled, self._compiled.training.epochs
        waited_before = feed.waited
        with explaining_failures(compiled.config):
            if self._position != (epoch, batch):
                started = time.perf_counter()
                feed.seek(epoch, batch)
                feed.waited += time.perf_counter() - started
            replicas = compiled.steps.replicas
            results = feed.run(rates[:1] if replicas and replicas.gathers else rates)
        gather_arrays(results, compiled.peers)
        if not self.info.takes_rate:
            results.rates = results.fetched.pop(OWN_RATE).tolist()
        results.epoch_ended, results.waited = feed.exhausted, feed.waited - waited_before
        self._position = (epoch, batch + len(results))
        return results

    def evaluate(self, split: str, listener: EvaluationListener | None = None) -> dict[str, float] | None:
        """Return the metrics on a split, or None if the listener interrupted it. No variable is changed.

        Only a compiled model is validated as `fit` would do it: with its plain weights, and advancing its seeds.
        """
        compiled, variables = self._compiled, self._compiled.variables
        self._follow_unfreezing()
        with ExitStack() as undo:
            undo.enter_context(preserved(variables.seeds))
            like_fit = compiled.steps.follows_fit and split == "validation"
            if not like_fit:
                undo.enter_context(variables.averaged())
            scores = compiled.evaluator.score(split, listener or EvaluationListener())
            advanced = (
                [(seed, seed.read_value()) for seed in variables.seeds] if like_fit and scores is not None else []
            )
        for seed, value in advanced:
            seed.assign(value)
        return scores

    @property
    def scores_its_outputs(self) -> bool:
        return has_forward_pass(self.model) and not self._compiled.steps.own_test_step

    def held_out(self) -> dict[str, HeldOut]:
        """Return each target's predictions for the validation split, made in this process. No variable is changed."""
        compiled, training = self._compiled, self._compiled.config.training
        forward = ForwardPass(self.model, compiled.steps.spec, training.batch_size, self.info.compile == "eager")
        changing = [*compiled.variables.seeds, *recurrent_states(self.model)]
        with preserved(changing), compiled.variables.averaged(), dtype_policy(training.dtype_policy):
            return forward.held_out(compiled.data.splits["validation"])  # the examples, never a front's features

    @property
    def class_weights(self) -> ClassWeights:
        return self._compiled.steps.class_weights

    def postprocess(self, postprocessing: JsonObject) -> None:
        self._compiled.steps.objective.postprocess(Postprocessing.from_json(postprocessing))
        self._compiled.evaluator.forget_steps()

    def training_metrics(self, means: Means, *, stateful: bool = True) -> dict[str, float]:
        metrics = self._compiled.training.step.step_log.stateful if stateful and means else {}
        return self._compiled.steps.objective.report(means, metrics)

    def reset_metrics(self) -> None:
        for metric in self._compiled.training.step.step_log.stateful.values():
            metric.reset_state()

    def get_state(self) -> Arrays:
        """Return every variable's value. The other workers only add what their replicas have of their own."""
        variables, peers = self._compiled.variables, self._compiled.peers
        own = variables.read() | self._compiled.unfreezing.read() if peers.is_chief else {}
        return own | peers.gather(variables.read_replicas())

    def set_state(self, arrays: Arrays) -> None:
        self._compiled.variables.write(arrays)
        self._compiled.unfreezing.write(arrays)

    def frozen_positions(self) -> list[int]:
        return frozen_positions(self.model)

    def unfreeze(self, label: str) -> int | None:
        if self._compiled.unfreezing.is_done(label):
            return None
        parameters = self._compiled.unfreezing.unfreeze(label)
        self.set_state(self.get_state())  # which tells the other workers
        return parameters

    def diagnose(self, epoch: int, batch: int, rate: float | Sequence[float] | None) -> Diagnosis:
        self._follow_unfreezing()
        compiled, self._position = self._compiled, None
        compiled.training.epochs.seek(epoch, batch)
        with compiled.training.dropout(), dtype_policy(compiled.config.training.dtype_policy):
            return diagnose(compiled.steps, compiled.training.feed, rate)

    def layers_with_bad_weights(self) -> list[str]:
        return layers_with_bad_weights(self.model)

    def weights_are_finite(self, arrays: Arrays) -> bool:
        return self._compiled.variables.weights_are_finite(arrays)

    @contextmanager
    def lending_model(self, borrower: str) -> Iterator[None]:
        """Let a user's code use the model: restore its seeds afterwards, and refuse changes that steps ignore."""
        variables = self._compiled.variables
        shared = variables.accumulators if self._compiled.steps.follows_fit else []  # `model.evaluate` would use them
        with self._mutations.watching(borrower), preserved([*variables.seeds, *shared]):
            yield

    def start_over(self) -> None:
        """Forget the position in the data, and the epoch's metrics."""
        self._position = None
        self.reset_metrics()

    def _follow_unfreezing(self) -> None:
        """Trace the steps again if other weights are trainable than when they were traced."""
        if self._traced_unfrozen != self._compiled.unfreezing.unfrozen:
            self._compiled.training.retrace()
            self._compiled.evaluator.forget_steps()
            self._traced_unfrozen, self._position = self._compiled.unfreezing.unfrozen, None
