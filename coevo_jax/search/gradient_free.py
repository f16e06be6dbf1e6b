"""Operators that search by the fitness alone, for a `Strategy` whose `step` is None."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from coevo_jax.search import ranges
from coevo_jax.search.constraints import Constraint
from coevo_jax.search.operators import Operator
from coevo_jax.search.population import Population, Scored, per_candidate
from coevo_jax.search.trees import choose, pytree, static

# When the squares' area halves, in a search of 10,000 queries.
_HALVINGS = np.array([10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000], np.int32)


@pytree
class Square(Operator):
    """The Square Attack for L-infinity (Andriushchenko et al., 2020), on candidates of `[height, width, channels]`.

    It starts from vertical stripes at the budget's edge. Each generation sets one random square to that edge, with one
    sign for each channel, and keeps it if the fitness rises. The candidates of a population do not interact.

    Attributes:
        steps: The generations, to which the paper's schedule is scaled.
        area: The first squares' share of the region, p.
    """

    steps: int
    area: float = 0.05

    def __check_init__(self) -> None:
        ranges.positive(self, "steps", "area")
        ranges.within(self, "area", most=1)

    def start(self, key: Array, population: Population, constraint: Constraint) -> tuple[Population, Any]:
        if population.delta.ndim != 4:
            raise ValueError(f"Square needs candidates of [height, width, channels], not {population.delta.shape[1:]}")
        size, _, width, channels = population.delta.shape
        stripes = constraint.radius * jax.random.rademacher(key, (size, 1, width, channels), population.delta.dtype)
        memory = jnp.zeros((), jnp.int32), jnp.zeros_like(stripes), jnp.full(size, -jnp.inf, stripes.dtype)
        return Population(stripes, population.momentum), memory

    def __call__(
        self, key: Array, before: Scored, after: Scored, memory: Any, constraint: Constraint
    ) -> tuple[Population, Any]:
        count, kept, fitness = memory
        tried = after.population.delta
        kept = jnp.where(per_candidate((after.fitness > fitness) | (count == 0), tried), tried, kept)
        share = self.area / 2.0 ** (jnp.floor(count / self.steps * 10_000) > _HALVINGS).sum()
        keys = jax.random.split(key, len(kept))
        proposed = jax.vmap(lambda key, delta: _with_square(key, delta, share, constraint))(keys, kept)
        return Population(proposed, after.population.momentum), (count + 1, kept, jnp.maximum(fitness, after.fitness))


def _with_square(key: Array, delta: Array, share: Array, constraint: Constraint) -> Array:
    """The square lies in the rectangle around all that may change."""
    free = constraint.radius > 0
    spans = free.any(axis=(1, 2)), free.any(axis=(0, 2))
    first = jnp.stack([span.argmax() for span in spans])
    extent = jnp.stack([len(span) - span[::-1].argmax() for span in spans]) - first
    side = jnp.round(jnp.sqrt(share * extent.prod())).astype(int).clip(1, extent.min())
    place_key, sign_key = jax.random.split(key)
    top, left = first + jax.random.randint(place_key, (2,), 0, extent - side + 1)
    row, column, _ = jnp.indices(delta.shape, sparse=True)
    inside = (row >= top) & (row < top + side) & (column >= left) & (column < left + side)
    edge = constraint.radius * jax.random.rademacher(sign_key, delta.shape[-1:], delta.dtype)
    changed = constraint.project(jnp.where(inside, edge, delta))
    return jnp.where((changed == delta).all(), jnp.where(inside, -edge, delta), changed)  # No query is wasted.


@pytree
class Evosax(Operator):
    """One of evosax's algorithms. It works in units of the budget, in which each coordinate spans -1 to 1.

    Attributes:
        algorithm: Its class, or any function from `population_size` and `solution` to an instance.
        params: Those of its `default_params` to replace, such as `{"std_init": 0.5}`.
    """

    algorithm: Callable[..., Any] = static()
    params: dict[str, Any] | None = None

    def start(self, key: Array, population: Population, constraint: Constraint) -> tuple[Population, Any]:
        algorithm, params = self._made(population)
        asked = population.delta / jnp.where(constraint.radius > 0, constraint.radius, 1)
        if _has_mean(algorithm):
            init_key, ask_key = jax.random.split(key)
            asked, state = algorithm.ask(ask_key, algorithm.init(init_key, asked.mean(axis=0), params), params)
        else:  # Its true state waits for the first population's fitness.
            state = algorithm.init(key, asked, jnp.zeros(len(asked), asked.dtype), params)
        return Population(asked * constraint.radius, population.momentum), (jnp.ones((), bool), asked, state)

    def __call__(
        self, key: Array, before: Scored, after: Scored, memory: Any, constraint: Constraint
    ) -> tuple[Population, Any]:
        (first, asked, state), (algorithm, params) = memory, self._made(after.population)
        tell_key, ask_key = jax.random.split(key)
        finite = jnp.isfinite(after.fitness)
        worst = jnp.where(finite.any(), after.fitness.min(where=finite, initial=jnp.inf), 0)
        losses = -jnp.where(finite, after.fitness, worst)  # evosax minimises, and an infinity would spoil its sums.
        state, _ = algorithm.tell(tell_key, asked, losses, state, params)
        if not _has_mean(algorithm):
            state = choose(first, algorithm.init(tell_key, asked, losses, params), state)
        asked, state = algorithm.ask(ask_key, state, params)
        return Population(asked * constraint.radius, after.population.momentum), (first & False, asked, state)

    def _made(self, population: Population) -> tuple[Any, Any]:
        size, *shape = population.delta.shape
        with jax.ensure_compile_time_eval():  # Some algorithms take shapes from the arrays that they make here.
            algorithm = self.algorithm(population_size=size, solution=np.zeros(shape, population.delta.dtype))
            params = algorithm.default_params
        return algorithm, params.replace(**(self.params or {}))


def _has_mean(algorithm: Any) -> bool:
    """Whether it samples from a distribution. The others keep a population."""
    return hasattr(algorithm, "get_mean")
