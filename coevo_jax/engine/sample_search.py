"""The host's side of one sample's search: between calls it counts passes, checks for success and lowers the budget."""

import dataclasses
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from coevo_jax.data.samples import Sample
from coevo_jax.engine.executor import Executor
from coevo_jax.engine.protocols import Pixels, apply_change
from coevo_jax.engine.scheduler import Call, ChunkTooLarge, Search
from coevo_jax.errors import InputError
from coevo_jax.objectives.passes import CHECK
from coevo_jax.runs.records import Attempt, SearchLog
from coevo_jax.search import State
from coevo_jax.support.child import tell

OnProgress = Callable[[int, float], None]


@dataclasses.dataclass(frozen=True)
class _Found:
    """A candidate, the bytes that it becomes and their fitness."""

    delta: np.ndarray
    image: np.ndarray
    fitness: float


def search_sample(
    executor: Executor, sample: Sample, original: np.ndarray, on_progress: OnProgress = lambda *_: None
) -> Search[tuple[np.ndarray, SearchLog]]:
    """Gives the changed image and the search's log. `on_progress` gets the generations done and the best fitness."""
    while True:
        search = _SampleSearch(executor, sample, original, on_progress)
        try:
            return (yield from search.run(original))
        except ChunkTooLarge:
            tell(f"{sample.id}: {search.program.chunk} at a time ran out of memory; starting again with fewer")


def _levels(image: np.ndarray, original: np.ndarray) -> int:
    return int((np.maximum(image, original) - np.minimum(image, original)).max())


class _SampleSearch:
    """One sample's search. The time that the device spends on other samples is left out, by moving `began` on."""

    def __init__(self, executor: Executor, sample: Sample, original: np.ndarray, on_progress: OnProgress) -> None:
        self.began, self.executor, self.on_progress = time.perf_counter(), executor, on_progress
        self.prepared = executor.prepare(sample, original)
        self.attempts: list[Attempt] = []
        self.responded = not executor.steps
        if not math.isfinite(self.prepared.clean_fitness or 0):
            raise InputError("the model's features of the clean image are not finite")
        self.program = executor.program(self.prepared)
        if self.prepared.clean_fitness is not None:
            on_progress(0, self.prepared.clean_fitness)

    def run(self, original: np.ndarray) -> Search[tuple[np.ndarray, SearchLog]]:
        """Search within the budget and then, if the smallest one is wanted, within smaller ones."""
        executor = self.executor
        found, curve = yield from self._attempt(executor.protocol, self.prepared.blank.best_delta)
        clean_fitness = curve[0] if self.prepared.clean_fitness is None else self.prepared.clean_fitness
        smallest = None
        if executor.settings.smallest_epsilon and found.fitness > 0:
            # Bisection. Each try starts from the last success, scaled down to the new budget.
            failed, smallest = 0, _levels(found.image, original)
            while smallest - failed > 1:
                levels = (failed + smallest) // 2
                tried, its_curve = yield from self._attempt(Pixels(levels / 255, ()), found.delta * (levels / smallest))
                if tried.fitness > 0:
                    found, curve, smallest = tried, its_curve, _levels(tried.image, original)
                else:
                    failed = levels
        curve = [*curve[:-2], curve[-1]]  # The last turn only measures, and counts with the generation before it.
        if not np.isfinite([clean_fitness, found.fitness]).all():
            raise InputError("the fitness is not finite, so the search had nothing to go by")
        return found.image, SearchLog(
            clean_fitness=clean_fitness,
            fitness=found.fitness,
            curve=[best if math.isfinite(best) else clean_fitness for best in curve],
            passes=self.prepared.passes + sum(attempt.passes for attempt in self.attempts),
            seconds=time.perf_counter() - self.began,
            attempts=self.attempts if executor.method.needs.stop_on_success else [],
            smallest_levels=smallest,
            responded=self.responded,
        )

    def _attempt(self, protocol: Pixels, around: Any) -> Search[tuple[_Found, list[float]]]:
        """Search within one budget. Gives the best candidate, and the best fitness after each turn."""
        executor, prepared, steps = self.executor, self.prepared, self.executor.steps
        stops = executor.method.needs.stop_on_success
        epsilon = executor.place((protocol.levels / 255).astype(np.float32))
        inputs = dataclasses.replace(
            prepared.inputs, problem=dataclasses.replace(prepared.inputs.problem, epsilon=epsilon)
        )
        state = executor.place(dataclasses.replace(prepared.blank, best_delta=around))
        curve: list[float] = []
        found, checked, enough, passes = None, math.nan, 0.0, 0
        # Checks that fail come out of the same allowance as the generations, with one pass kept for the last check.
        allowance = executor.method.cost.most(steps) - prepared.passes - CHECK
        while len(curve) <= steps and (not stops or passes + self._cost(len(curve), False) <= allowance or not curve):
            if inputs.enough is not None:
                inputs = dataclasses.replace(inputs, enough=executor.place(np.float32(enough)))
            paused = time.perf_counter()
            reply = yield Call(self.program, state, inputs)
            self.began += time.perf_counter() - paused - reply.seconds
            state = reply.state
            for best in reply.curve[: steps + 1 - len(curve)]:
                passes += self._cost(len(curve), best > enough)
                curve.append(best)
            self.on_progress(len(curve), curve[-1])
            if stops and curve[-1] > enough:
                found, checked, passes = self._check(protocol, state), curve[-1], passes + CHECK
                if found.fitness > 0:
                    break
                # The saved bytes failed, so ask the next candidate for that much more.
                enough = float(np.float32(checked - np.nan_to_num(found.fitness)))
        if found is None or checked != curve[-1]:
            found, passes = self._check(protocol, state), passes + CHECK
        held = stops and found.fitness > 0
        self.responded |= held or bool(state.responded)
        self.attempts.append(Attempt(levels=float(protocol.levels.mean()), passes=passes, held=held))
        return found, curve

    def _cost(self, turn: int, good_enough: bool) -> int:
        """The passes of one turn. In a batch of samples, none is spared its backward pass."""
        method = self.executor.method
        spared = turn == self.executor.steps or (good_enough and method.needs.skip_last_gradient)
        return method.cost.measurement if spared and self.program.batch_size == 1 else method.cost.generation

    def _check(self, protocol: Pixels, state: State) -> _Found:
        delta = np.array(state.best_delta)
        image = apply_change(protocol, self.prepared.frame.image, self.prepared.edges, delta)
        return _Found(delta, image, self.prepared.fitness_of(image))
