"""Populations of perturbations, and how they are ranked."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from coevo_jax.search.constraints import Constraint
from coevo_jax.search.trees import pytree


@pytree
class Population:
    """Perturbations and their momenta (Eq. 10), so that one `take` moves both."""

    delta: Float[Array, "size ..."]
    momentum: Float[Array, "size ..."]


@pytree
class Scored:
    """A population and its fitness. Higher is better, and a NaN has become minus infinity."""

    population: Population
    fitness: Float[Array, " size"]


def scored(population: Population, fitness: Array) -> Scored:
    """Pair a population with its fitness, ranking NaN worst."""
    return Scored(population, jnp.where(jnp.isnan(fitness), -jnp.inf, fitness))


def uniform(key: Array, size: int, constraint: Constraint) -> Array:
    """`size` draws from U(-radius, radius)."""
    radius = constraint.radius
    return radius * jax.random.uniform(key, (size, *radius.shape), radius.dtype, -1, 1)


def random_population(
    key: Array, size: int, constraint: Constraint, centre: ArrayLike = 0, spread: float = 1
) -> Population:
    """A feasible uniform start without momentum (Eqs. 2 and 9)."""
    delta = constraint.project(spread * uniform(key, size, constraint) + centre)
    return Population(delta, jnp.zeros_like(delta))


def per_candidate(values: Array, like: Array) -> Array:
    """Shape one value for each candidate so that it broadcasts against a population's array."""
    return values.reshape(-1, *(1,) * (like.ndim - 1))
