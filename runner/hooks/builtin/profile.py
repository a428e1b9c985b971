"""The hook that records a trace for TensorBoard's profiler."""

import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from runner.config.schema import Count
from runner.hooks.base import Cadence, Hook
from runner.hooks.context import Context
from runner.plugins.registry import register_hook
from runner.rundir.run_record import FINISHED

_NAMED_OPERATIONS = 3
# These only hold or wait for other operations.
_CONTAINERS = ("While", "StatelessWhile", "If", "StatelessIf", "PartitionedCall", "StatefulPartitionedCall")


@register_hook("profile")
class Profile(Hook):
    """Trace the `steps`, from the first to the last, for TensorBoard's profiler, and say where their time goes."""

    cadence = Cadence("call")

    def __init__(self, steps: tuple[Count, Count] = (11, 20)) -> None:
        if steps[0] > steps[1]:
            raise ValueError(f"steps are the first and the last one, so write [{steps[1]}, {steps[0]}].")
        self.steps = steps
        self._start: tuple[int, float, Mapping[str, float]] | None = None  # the step, the time and the time spent
        self._is_done = False

    @property
    def bounds(self) -> tuple[int, int]:
        """The steps after which a compiled call must end."""
        return self.steps[0] - 1, self.steps[1]

    def before_train(self, context: Context) -> None:
        self._is_done = context.global_step >= self.steps[1]
        self.trigger(context)

    def trigger(self, context: Context) -> None:
        if self._start and context.global_step >= self.steps[1]:
            self._finish(context)
        elif not (self._start or self._is_done) and context.global_step >= self.bounds[0]:
            self._begin(context)

    def after_train(self, context: Context) -> None:
        if self._start:
            self._finish(context)
        elif not self._is_done and context.status in FINISHED:
            context.report(f"nothing was profiled: the run ended before step {self.steps[0]:,}")

    def _begin(self, context: Context) -> None:
        import tensorflow as tf

        try:
            tf.profiler.experimental.start(str(context.run_dir / "tensorboard"))
        except (tf.errors.AlreadyExistsError, tf.errors.UnavailableError):
            self._is_done = True
            context.report("nothing was profiled: another profiler is running in this process")
            return
        self._start = context.global_step, time.perf_counter(), context.time_spent

    def _finish(self, context: Context) -> None:
        import tensorflow as tf

        assert self._start
        (before, started, spent_before), self._start, self._is_done = self._start, None, True
        seconds, steps = time.perf_counter() - started, context.global_step - before
        tf.profiler.experimental.stop(save=steps > 0)
        if steps <= 0:
            return
        # The hooks' time includes starting the profiler, which ordinary steps don't pay.
        spent = {name: value - spent_before.get(name, 0.0) for name, value in context.time_spent.items()}
        spent["hooks"] = max(0.0, min(spent.get("hooks", 0.0), seconds - sum(spent.values()) + spent.get("hooks", 0.0)))
        line = f"profiled steps {before + 1:,} to {context.global_step:,}: {1000 * seconds / steps:.3g} ms a step"
        parts = [f"{line} ({_shares(spent, len(spent))})"]
        if operations := _operation_times(context.run_dir / "tensorboard"):
            parts.append(f"operations: {_shares(operations, _NAMED_OPERATIONS)}")
        context.report("; ".join(parts))


def _shares(times: Mapping[str, float], most: int) -> str:
    total = sum(times.values()) or 1
    largest = sorted(times, key=lambda name: -times[name])[:most]
    return ", ".join(f"{name} {times[name] / total:.0%}" for name in largest if times[name] >= total / 200)


def _operation_times(folder: Path) -> Counter[str]:
    """Return the time in each kind of operation, from the newest trace. On a GPU, that of its kernels."""
    from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

    traces = sorted(folder.glob("plugins/profile/*/*.xplane.pb"), key=lambda file: file.stat().st_mtime_ns)
    planes = XSpace.FromString(traces[-1].read_bytes()).planes if traces else []
    on_gpu = [plane for plane in planes if plane.name.startswith("/device:GPU")]
    times: Counter[str] = Counter()
    for plane in on_gpu or planes:
        for event in (event for line in plane.lines for event in line.events):
            name = plane.event_metadata[event.metadata_id].name
            _, colon, kind = name.rpartition(":")  # an operation is "its/name:Kind"
            if on_gpu or (colon and "::" not in name and kind.isidentifier() and kind not in _CONTAINERS):
                times[name[:40] if on_gpu else kind] += event.duration_ps
    return times
