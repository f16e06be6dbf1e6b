"""Auto-PGD's step rule (Croce and Hein, 2020, Algorithm 1)."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from coevo_jax.search import ranges
from coevo_jax.search.constraints import Constraint, steepest
from coevo_jax.search.steps import AdaptiveStep
from coevo_jax.search.trees import choose, pytree

# In percent of the search. The first stretch is 22 long, and each is 3 shorter than the last, but at least 6.
_CHECKPOINTS = np.array([22, 41, 57, 70, 80, 87, 93, 99], np.int32)


@pytree
class _Point:
    delta: Array
    gradient: Array
    loss: Array


@pytree
class _Progress:
    """One trajectory so far.

    Attributes:
        size: The step, as a share of the budget.
        checked, halved, best_then: The last checkpoint's generation, whether it halved the step, and its best loss.
        gains: The steps since then that lowered the loss.
    """

    last: _Point
    best: _Point
    size: Array
    checked: Array
    halved: Array
    best_then: Array
    gains: Array


@pytree
class AutoStep(AdaptiveStep):
    """Steps with momentum. At a checkpoint where the loss has stalled, it halves them and goes back to its best point.

    Attributes:
        first: The first step, as a share of the budget.
        weight: Alpha, the new step's weight against the one before it.
        success: Rho, the share of the steps between two checkpoints that must lower the loss.
    """

    first: float = 2.0
    weight: float = 0.75
    success: float = 0.75

    def __check_init__(self) -> None:
        ranges.positive(self, "first")
        ranges.within(self, "weight", "success", most=1)

    def init(self, delta: Array) -> _Progress:
        never, count = jnp.full((), jnp.inf, delta.dtype), jnp.zeros((), jnp.int32)
        start = _Point(delta, jnp.zeros_like(delta), never)
        return _Progress(start, start, jnp.asarray(self.first, delta.dtype), count, jnp.zeros((), bool), never, count)

    def __call__(
        self,
        delta: Array,
        gradient: Array,
        loss: Array,
        memory: _Progress,
        generation: Array,
        steps: ArrayLike,
        constraint: Constraint,
    ) -> tuple[Array, _Progress]:
        here = _Point(delta, gradient, loss.astype(delta.dtype))
        memory = dataclasses.replace(
            memory,
            best=choose(here.loss < memory.best.loss, here, memory.best),
            gains=memory.gains + ((generation > 0) & (here.loss < memory.last.loss)),
            best_then=jnp.where(generation == 0, here.loss, memory.best_then),
        )
        due = (generation == (_CHECKPOINTS * jnp.asarray(steps) + 99) // 100).any()
        memory = choose(due, self._checked(memory, generation), memory)
        here = choose(due & memory.halved, memory.best, here)
        plain = constraint.project(here.delta - memory.size * steepest(here.gradient, constraint))
        weight = jnp.where(generation == 0, 1, self.weight)
        moved = here.delta + weight * (plain - here.delta) + (1 - weight) * (here.delta - memory.last.delta)
        return moved, dataclasses.replace(memory, last=here)

    def _checked(self, memory: _Progress, generation: Array) -> _Progress:
        oscillates = memory.gains < self.success * (generation - memory.checked)
        halved = oscillates | (~memory.halved & (memory.best.loss == memory.best_then))
        size = jnp.where(halved, memory.size / 2, memory.size)
        return _Progress(memory.last, memory.best, size, generation, halved, memory.best.loss, 0 * memory.gains)
