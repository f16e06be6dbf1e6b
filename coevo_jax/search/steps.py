"""Step rules: how a gradient moves each candidate."""

from typing import Any, Protocol

import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from coevo_jax.search import ranges
from coevo_jax.search.constraints import Constraint, steepest
from coevo_jax.search.population import Population
from coevo_jax.search.trees import pytree


class StepRule(Protocol):
    """A `pytree` that moves one candidate. The loop maps it over the population and projects the result."""

    def __call__(self, candidate: Population, gradient: Array, progress: Array, constraint: Constraint) -> Population:
        """`progress` is t / T."""


class AdaptiveStep:
    """The base of step rules that watch the loss, and remember. A memory follows one candidate, so none is bred."""

    def init(self, delta: Array) -> Any:
        """One candidate's first memory: any pytree of arrays."""
        raise NotImplementedError

    def __call__(
        self,
        delta: Array,
        gradient: Array,
        loss: Array,
        memory: Any,
        generation: Array,
        steps: ArrayLike,
        constraint: Constraint,
    ) -> tuple[Array, Any]:
        """The candidate's next perturbation, which the loop projects, and its next memory."""
        raise NotImplementedError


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
        momentum = _accumulated(self.momentum, candidate, gradient, constraint, self.stabiliser)
        size = optax.cosine_decay_schedule(self.size, decay_steps=1, alpha=self.final)(progress)
        return Population(candidate.delta - size * constraint.radius * jnp.sign(momentum), momentum)


@pytree
class LevelStep:
    """Sign steps whose size is in grey levels, not a share of the budget, and shrinks with each step taken.

    A model is far from linear over more than a few levels, however large the budget is. In a `Ball` the steps follow
    the momentum itself, and their size is a root mean square.

    Attributes:
        steps: T, which turns the progress back into a count.
        first: The first step in grey levels, or the budget if that is less.
        decay: Step number t is the first over 1 + decay * t, unless that is below the floor.
        least, most: The floor starts at one grey level, or at the first step if that is less, clipped to these shares
            of the budget. It falls to 0 in a straight line: long steps leave poor optima, and short ones settle.
        momentum: mu.
    """

    steps: int
    first: float = 3.0
    decay: float = 0.3
    least: float = 0.1
    momentum: float = 0.8
    most: float = 0.6

    def __check_init__(self) -> None:
        ranges.positive(self, "steps")
        ranges.within(self, "first", "decay", "momentum")
        ranges.within(self, "least", "most", most=1)

    def __call__(self, candidate: Population, gradient: Array, progress: Array, constraint: Constraint) -> Population:
        momentum = _accumulated(self.momentum, candidate, gradient, constraint, SignStep.stabiliser)
        reach = steepest(jnp.ones_like(gradient), constraint).max()  # Of one coordinate, if all move alike.
        share = jnp.minimum(1, self.first / 255 / reach) / (1 + self.decay * progress * self.steps)
        one_level = jnp.minimum(1, self.first) / 255 / reach
        floor = jnp.maximum(jnp.minimum(one_level, self.most), self.least) * (1 - progress)
        return Population(candidate.delta - jnp.maximum(share, floor) * steepest(momentum, constraint), momentum)


def _accumulated(
    weight: float, candidate: Population, gradient: Array, constraint: Constraint, stabiliser: float
) -> Array:
    """Eq. 13. The mean runs over the coordinates that may change, so padding does not enter it."""
    free = constraint.radius > 0
    gradient = jnp.where(free, gradient, 0)
    mean = jnp.abs(gradient).sum() / jnp.maximum(free.sum(), 1)
    return weight * candidate.momentum + gradient / (mean + stabiliser)
