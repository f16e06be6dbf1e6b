"""The host's side of one sample's search: between calls it counts passes, checks for success and lowers the budget."""

import dataclasses
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from coevo_jax.data.samples import Sample
from coevo_jax.engine.lanes import Call, ChunkTooLarge, Search
from coevo_jax.engine.protocols import Pixels, apply_change
from coevo_jax.engine.searcher import Searcher
from coevo_jax.errors import InputError
from coevo_jax.processes.child import tell
from coevo_jax.runs.records import Attempt, SearchLog
from coevo_jax.search import State

OnProgress = Callable[[int, float], None]


@dataclasses.dataclass(frozen=True)
class _Found:
    """A candidate, the bytes that it becomes and their fitness."""

    delta: np.ndarray
    image: np.ndarray
    fitness: float


def pursue(
    searcher: Searcher, sample: Sample, original: np.ndarray, on_progress: OnProgress = lambda *_: None
) -> Search[tuple[np.ndarray, SearchLog]]:
    """Gives the changed image and the search's log. `on_progress` gets the generations done and the best fitness."""
    while True:
        pursuit = _Pursuit(searcher, sample, original, on_progress)
        try:
            return (yield from _to_the_end(pursuit, original))
        except ChunkTooLarge:
            tell(f"{sample.id}: {pursuit.program.chunk} at a time ran out of memory; starting again with fewer")


def _to_the_end(pursuit: "_Pursuit", original: np.ndarray) -> Search[tuple[np.ndarray, SearchLog]]:
    searcher = pursuit.searcher
    found, curve = yield from pursuit.attempt(searcher.protocol, pursuit.job.blank.best_delta)
    clean_fitness = curve[0] if pursuit.job.clean_fitness is None else pursuit.job.clean_fitness
    smallest = None
    if searcher.settings.smallest_epsilon and found.fitness > 0:
        # Bisection. Each try starts from the last success, scaled down to the new budget.
        failed, smallest = 0, _levels(found.image, original)
        while smallest - failed > 1:
            levels = (failed + smallest) // 2
            tried, its_curve = yield from pursuit.attempt(Pixels(levels / 255, ()), found.delta * (levels / smallest))
            if tried.fitness > 0:
                found, curve, smallest = tried, its_curve, _levels(tried.image, original)
            else:
                failed = levels
    curve = [*curve[:-2], curve[-1]]  # The last generation includes its offspring.
    if not np.isfinite([clean_fitness, found.fitness]).all():
        raise InputError("the fitness is not finite, so the search had nothing to go by")
    return found.image, SearchLog(
        clean_fitness=clean_fitness,
        fitness=found.fitness,
        curve=[best if math.isfinite(best) else clean_fitness for best in curve],
        passes=pursuit.job.passes + sum(attempt.passes for attempt in pursuit.attempts),
        seconds=time.perf_counter() - pursuit.began,
        attempts=pursuit.attempts if searcher.method.loss.stops else [],
        smallest_levels=smallest,
        responded=pursuit.responded,
    )


def _levels(image: np.ndarray, original: np.ndarray) -> int:
    return int((np.maximum(image, original) - np.minimum(image, original)).max())


class _Pursuit:
    """`began` moves on by the time that the device spends on other samples."""

    def __init__(self, searcher: Searcher, sample: Sample, original: np.ndarray, on_progress: OnProgress) -> None:
        self.began, self.searcher, self.on_progress = time.perf_counter(), searcher, on_progress
        self.job = searcher.prepare(sample, original)
        self.attempts: list[Attempt] = []
        self.responded = not searcher.steps
        if not math.isfinite(self.job.clean_fitness or 0):
            raise InputError("the model's features of the clean image are not finite")
        self.program = searcher.program(self.job)
        if self.job.clean_fitness is not None:
            on_progress(0, self.job.clean_fitness)

    def attempt(self, protocol: Pixels, around: Any) -> Search[tuple[_Found, list[float]]]:
        """Search within one budget. Gives the best candidate, and the best fitness after each turn."""
        searcher, job, steps = self.searcher, self.job, self.searcher.steps
        stops = searcher.method.loss.stops
        epsilon = searcher.place((protocol.levels / 255).astype(np.float32))
        task = dataclasses.replace(job.task, problem=dataclasses.replace(job.task.problem, epsilon=epsilon))
        state = searcher.place(dataclasses.replace(job.blank, best_delta=around))
        curve: list[float] = []
        found, checked, enough, passes = None, math.nan, 0.0, 0
        # Checks that fail come out of the same allowance as the generations, with one pass kept for the last check.
        allowance = searcher.method.passes_of(steps) - job.passes - 1
        while len(curve) <= steps and (not stops or passes + self._cost(len(curve), False) <= allowance or not curve):
            if task.enough is not None:
                task = dataclasses.replace(task, enough=searcher.place(np.float32(enough)))
            paused = time.perf_counter()
            reply = yield Call(self.program, state, task)
            self.began += time.perf_counter() - paused - reply.seconds
            state = reply.state
            for best in reply.curve[: steps + 1 - len(curve)]:
                passes += self._cost(len(curve), best > enough)
                curve.append(best)
            self.on_progress(len(curve), curve[-1])
            if stops and curve[-1] > enough:
                found, checked, passes = self._check(protocol, state), curve[-1], passes + 1
                if found.fitness > 0:
                    break
                # Aim as much higher as it fell short.
                enough = float(np.float32(checked - np.nan_to_num(found.fitness)))
        if found is None or checked != curve[-1]:
            found, passes = self._check(protocol, state), passes + 1
        held = stops and found.fitness > 0
        self.responded |= held or bool(state.responded)
        self.attempts.append(Attempt(levels=float(protocol.levels.mean()), passes=passes, held=held))
        return found, curve

    def _cost(self, turn: int, enough: bool) -> int:
        """The passes of one turn. In a batch of samples, no lane is spared its backward pass."""
        passes = self.searcher.method.strategy.passes
        spared = turn == self.searcher.steps or (enough and self.job.task.enough is not None)
        return passes(0) if spared and self.program.lanes == 1 else passes(1) - passes(0)

    def _check(self, protocol: Pixels, state: State) -> _Found:
        delta = np.array(state.best_delta)
        image = apply_change(protocol, self.job.frame.image, self.job.edges, delta)
        return _Found(delta, image, self.job.fitness_of(image))
