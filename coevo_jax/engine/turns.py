"""A search at one budget, from one call of its compiled program to the next: by whole passes, or by local ones."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from coevo_jax.engine import programs
from coevo_jax.engine.executor import Executor, PreparedSample
from coevo_jax.engine.scheduler import Call, Reply, Search
from coevo_jax.engine.watch import Watch
from coevo_jax.objectives.passes import CHECK
from coevo_jax.search import State
from coevo_jax.search.rounds import COMPARISON, Rounds

Caller = Callable[[Call], Search[Reply]]


@dataclasses.dataclass
class Spent:
    """Runs of the encoder, by kind."""

    whole: int = 0
    local: int = 0

    @property
    def passes(self) -> int:
        return self.whole + self.local


class Turns:
    """Whole passes. The search starts around the perturbation `around`.

    Attributes:
        curve: The best fitness after each turn, as far as it is known.
        first, best: The first fitness that was measured, and the best so far.
    """

    def __init__(
        self, executor: Executor, prepared: PreparedSample, levels: np.ndarray, spent: Spent, around: Any
    ) -> None:
        self.executor, self.spent, self.program = executor, spent, executor.program(prepared)
        problem = dataclasses.replace(prepared.inputs.problem, epsilon=executor.place((levels / 255).astype("float32")))
        self.inputs = dataclasses.replace(prepared.inputs, problem=problem)
        self.curve: list[float] = []
        self.first, self.best = np.nan, -np.inf
        self._carried: Any = executor.place(self._starting(prepared.blank, around))

    def _starting(self, blank: Any, around: Any) -> Any:
        return dataclasses.replace(blank, best_delta=around)

    @property
    def state(self) -> State:
        """The search as it stands."""
        return self._carried  # type: ignore[no-any-return]

    @property
    def finished(self) -> bool:
        """Whether the last turn has been measured."""
        return len(self.curve) > self.executor.steps

    @property
    def next_passes(self) -> int:
        """The most that the next call's first turn takes."""
        return self._passes(len(self.curve), good_enough=False)

    def take_over(self, local: "LocalTurns") -> None:
        """Go on from where local passes have got to. An operator forgets the fitness values that those gave it."""
        state, operator = local.state, self.executor.method.strategy.operator
        # As a copy: a call uses up its arrays, so none may be there twice.
        memory = jax.tree.map(np.array, operator.init(state.population) if operator else ())
        self._carried = dataclasses.replace(state, memory=self.executor.place(memory))
        self.first, self.best = local.first, local.best
        self.curve = local.curve + [local.best] * (local.generation - len(local.curve))

    @property
    def best_delta(self) -> np.ndarray:
        """The best candidate, to be rounded to bytes."""
        problem, delta = self.inputs.problem, self.state.best_delta
        return np.array(delta if problem.rounds_plainly else programs.as_saved(problem, delta))

    def run(self, call: Caller, enough: float) -> Search[None]:
        """Make one call. A fitness above `enough` may spare some passes, if the method stops on success."""
        for best in (yield from self._call(call, enough)).curve[: self.executor.steps + 1 - len(self.curve)]:
            self.spent.whole += self._passes(len(self.curve), best > enough)
            self.curve.append(best)
        self.best = self.curve[-1]

    def _call(self, call: Caller, enough: float) -> Search[Reply]:
        if self.inputs.enough is not None:
            self.inputs = dataclasses.replace(self.inputs, enough=self.executor.place(np.float32(enough)))
        reply = yield from call(Call(self.program, self._carried, self.inputs))
        self._carried, self.first = reply.state, reply.curve[0] if np.isnan(self.first) else self.first
        return reply

    def _passes(self, turn: int, good_enough: bool) -> int:
        """Of one turn. In a batch of samples, none is spared its backward pass."""
        method = self.executor.method
        spared = turn == self.executor.steps or (good_enough and self.inputs.enough is not None)
        return method.cost.measurement if spared and self.program.batch_size == 1 else method.cost.generation


class LocalTurns(Turns):
    """Rounds of local passes. What a round has gained is known only when the next one has measured its anchor.

    Attributes:
        generation: The turns that have run.
    """

    generation = 0

    def _starting(self, blank: Rounds, around: Any) -> Rounds:
        return dataclasses.replace(blank, state=super()._starting(blank.state, around))

    @property
    def state(self) -> State:
        return self._carried.state  # type: ignore[no-any-return]

    @property
    def next_passes(self) -> int:
        """With the refresh that must follow, to measure what the round has found."""
        turns = self._passes_until(min(self.generation + self.program.length, self.executor.steps + 1))
        return CHECK + turns + CHECK * bool(turns)

    def run(self, call: Caller, enough: float, watch: Watch | None = None) -> Search[None]:
        start, promised = self.generation, float(self._carried.promised)
        (best,) = (yield from self._call(call, enough)).curve
        if missing := start - len(self.curve):
            self.curve += [self.best] * (missing - 1) + [best]
        generation, measured = jax.device_get((self.state.generation, self._carried.measured))
        self.spent.whole += CHECK
        self.spent.local += self._passes_until(int(generation))
        self.best, self.generation = best, int(generation)
        # After the last step, whole passes have nothing left to do, unless the search starts again.
        if watch and (self.generation < self.executor.steps or not start):
            watch.refreshed(start, promised, float(measured))
            if not watch.reason and watch.wants_comparison(start):
                watch.compared(start, *self.executor.step_gains(self._carried, self.inputs, start))
                self.spent.whole += COMPARISON

    def close(self, call: Caller) -> Search[None]:
        """Measure the last round's best candidate, if a search that stops on success has left it waiting."""
        if self.generation > len(self.curve):
            yield from self.run(call, -np.inf)

    def _passes_until(self, generation: int) -> int:
        return sum(self._passes(turn, good_enough=False) for turn in range(self.generation, generation))
