"""Step rules: how a gradient moves each candidate."""

from typing import Any, Protocol

import jax.numpy as jnp
import optax
from jax import Array

from coevo_jax.search import ranges
from coevo_jax.search.constraints import Constraint
from coevo_jax.search.population import Population
from coevo_jax.search.trees import pytree


class StepRule(Protocol):
    """A `pytree` that moves one candidate. The loop maps it over the population and projects the result."""

    def __call__(self, candidate: Population, gradient: Array, progress: Array, constraint: Constraint) -> Population:
        """`progress` is t / T."""


@pytree
class SignStep:
    """Momentum of the normalised gradient, and a sign step on a cosine schedule (Eqs. 13 and 14).

    Attributes:
        size: The first step as a share of the budget: alpha / epsilon.
        momentum: mu.
        final: The share of the first step that the schedule falls to; 1 keeps the step constant.
        stabiliser: epsilon_0.
    """

    size: float = 0.25
    momentum: float = 0.9
    final: float = 0.1
    stabiliser: float = 1e-12

    def __check_init__(self) -> None:
        ranges.within(self, "size", "momentum", "final")
        ranges.positive(self, "stabiliser")

    def __call__(self, candidate: Population, gradient: Array, progress: Array, constraint: Constraint) -> Population:
        # The mean runs over the coordinates that may change, so padding does not enter it.
        free = constraint.radius > 0
        gradient = jnp.where(free, gradient, 0)
        mean = jnp.abs(gradient).sum() / jnp.maximum(free.sum(), 1)
        momentum = self.momentum * candidate.momentum + gradient / (mean + self.stabiliser)
        size = optax.cosine_decay_schedule(self.size, decay_steps=1, alpha=self.final)(progress)
        return Population(candidate.delta - size * constraint.radius * jnp.sign(momentum), momentum)


@pytree
class LevelStep:
    """Sign steps whose size is in grey levels, not a share of the budget, and shrinks with each step taken.

    A model is far from linear over more than a few levels, however large the budget is.

    Attributes:
        steps: T, which turns the progress back into a count.
        first: The first step in grey levels, or the budget if that is less.
        decay: Step number t is the first over 1 + decay * t.
        least: The share of the budget below which no step falls.
        momentum: mu.
    """

    steps: int
    first: float = 3.0
    decay: float = 0.3
    least: float = 0.1
    momentum: float = 0.7

    def __check_init__(self) -> None:
        ranges.positive(self, "steps")
        ranges.within(self, "first", "decay", "momentum")
        ranges.within(self, "least", most=1)

    def __call__(self, candidate: Population, gradient: Array, progress: Array, constraint: Constraint) -> Population:
        share = jnp.minimum(1, self.first / 255 / constraint.radius.max()) / (1 + self.decay * progress * self.steps)
        size: Any = jnp.maximum(share, self.least)
        return SignStep(size, self.momentum, final=1.0)(candidate, gradient, progress, constraint)
