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
from coevo_jax.engine.scheduler import Call, ChunkTooLarge, Reply, Search
from coevo_jax.engine.turns import LocalTurns, Spent, Turns
from coevo_jax.engine.watch import Watch
from coevo_jax.errors import InputError
from coevo_jax.objectives.passes import CHECK
from coevo_jax.runs.records import Attempt, Recomputed, SearchLog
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


class _SampleSearch:
    """One sample's search. The time that the device spends on other samples is left out, by moving `began` on."""

    def __init__(self, executor: Executor, sample: Sample, original: np.ndarray, on_progress: OnProgress) -> None:
        self.began, self.executor, self.on_progress = time.perf_counter(), executor, on_progress
        self.prepared = executor.prepare(sample, original)
        self.attempts: list[Attempt] = []
        self.responded = not executor.steps
        if not math.isfinite(self.prepared.clean_fitness or 0):
            raise InputError("the model's features of the clean image are not finite")
        self.program = executor.program(self.prepared.local or self.prepared)
        self.spent = Spent(whole=self.prepared.passes)
        self.watch = Watch(executor.steps) if executor.recompute == "auto" else None
        self.local_generations, self.first_fitness = 0, math.nan
        if self.prepared.clean_fitness is not None:
            on_progress(0, self.prepared.clean_fitness)

    def run(self, original: np.ndarray) -> Search[tuple[np.ndarray, SearchLog]]:
        """Search within the budget and then, if the smallest one is wanted, within smaller ones."""
        executor = self.executor
        found, curve = yield from self._attempt(executor.protocol, self.prepared.blank_delta)
        clean_fitness = self.first_fitness if self.prepared.clean_fitness is None else self.prepared.clean_fitness
        smallest = None
        if executor.settings.smallest_epsilon and found.fitness > 0:
            # Bisection. Each try starts from the last success, scaled down to the new budget.
            failed, smallest = 0.0, executor.protocol.size(found.image, original)
            while smaller := executor.protocol.between(failed, smallest):
                levels = float(smaller.levels[0])
                tried, its_curve = yield from self._attempt(smaller, found.delta * (levels / smallest))
                if tried.fitness > 0:
                    found, curve, smallest = tried, its_curve, smaller.size(tried.image, original)
                else:
                    failed = levels
        curve = [*curve[:-2], curve[-1]]  # The last turn only measures, and counts with the generation before it.
        if not np.isfinite([clean_fitness, found.fitness]).all():
            raise InputError("the fitness is not finite, so the search had nothing to go by")
        share = (self.prepared.local or self.prepared).share
        redrawn = (executor.draws - 1) * (self.spent.passes - self.prepared.passes)
        return found.image, SearchLog(
            clean_fitness=clean_fitness,
            fitness=found.fitness,
            curve=[best if math.isfinite(best) else clean_fitness for best in curve],
            passes=self.spent.passes + redrawn,
            work=self.spent.whole + share * self.spent.local + redrawn,
            recomputed=Recomputed(
                share=share,
                local_generations=self.local_generations,
                reason=self.prepared.why_whole or (self.watch.reason if self.watch else None),
                comparisons=self.watch.comparisons if self.watch else [],
            ),
            seconds=time.perf_counter() - self.began,
            attempts=self.attempts if executor.method.needs.stop_on_success else [],
            smallest_levels=smallest,
            margin=executor.margin,
            responded=self.responded,
        )

    def _attempt(self, protocol: Pixels, around: Any) -> Search[tuple[_Found, list[float]]]:
        """Search within one budget. Gives the best candidate, and the best fitness after each turn."""
        executor, prepared, spent = self.executor, self.prepared, self.spent
        stops, before = executor.method.needs.stop_on_success, spent.passes
        turns = (LocalTurns if prepared.local else Turns)(
            executor, prepared.local or prepared, protocol.levels, spent, around
        )
        margin = executor.margin
        found, checked, enough = None, math.nan, margin
        # Checks that fail come out of the same allowance as the generations, with one pass kept for the last check.
        limit = before + executor.method.cost.most(executor.steps, executor.recompute) - prepared.passes - CHECK
        while not turns.finished and (not stops or spent.passes + turns.next_passes <= limit or spent.passes == before):
            if isinstance(turns, LocalTurns):
                turns = yield from self._round(turns, enough, protocol, around)
            else:
                yield from turns.run(self._call, enough)
            if math.isfinite(turns.best):
                self.on_progress(len(turns.curve), turns.best)
            if stops and turns.best > enough:
                found, checked = self._check(protocol, turns), turns.best
                if found.fitness > margin:
                    break
                # The saved bytes failed, so ask the next candidate for that much more.
                lowest = max(np.nan_to_num(found.fitness), margin - executor.model.most_drift)
                enough = float(np.float32(checked + margin - lowest))
        if isinstance(turns, LocalTurns) and not (found and found.fitness > margin):
            yield from turns.close(self._call)
        if found is None or checked != turns.best:
            found = self._check(protocol, turns)
        self.first_fitness = turns.first
        held = stops and found.fitness > 0
        self.responded |= held or bool(turns.state.responded)
        self.attempts.append(
            Attempt(levels=float(protocol.levels.mean()), passes=executor.draws * (spent.passes - before), held=held)
        )
        return found, turns.curve or [turns.best]

    def _round(self, turns: LocalTurns, enough: float, protocol: Pixels, around: Any) -> Search[Turns]:
        """One round of local passes. Gives what the search goes on with."""
        start, steps = turns.generation, self.executor.steps
        yield from turns.run(self._call, enough, self.watch)
        self.local_generations += min(turns.generation, steps) - min(start, steps)
        if not (self.watch and self.watch.reason):
            return turns
        whole = Turns(self.executor, self.prepared, protocol.levels, self.spent, around)
        if start:
            whole.take_over(turns)
        else:  # Starting again costs one round, and gives the very image of `--recompute all`.
            self.local_generations = 0
        return whole

    def _call(self, call: Call) -> Search[Reply]:
        self.program, paused = call.program, time.perf_counter()
        reply = yield call
        self.began += time.perf_counter() - paused - reply.seconds
        return reply

    def _check(self, protocol: Pixels, turns: Turns) -> _Found:
        self.spent.whole += CHECK
        delta = turns.best_delta
        image = apply_change(protocol, self.prepared.frame.image, self.prepared.edges, delta)
        return _Found(delta, image, self.prepared.fitness_of(image))
