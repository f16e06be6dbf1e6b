"""Evolutionary operators: how a measured population becomes the next one."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from coevo_jax.search.constraints import Constraint
from coevo_jax.search.population import Population, Scored, per_candidate, uniform
from coevo_jax.search.trees import pytree, take


class Operator:
    """The base of all operators. A subclass is a `pytree` whose fields are its settings."""

    smallest_population: ClassVar[int] = 1

    def init(self, population: Population) -> Any:
        """What the operator remembers between generations, at the start. Any pytree of arrays."""
        return ()

    def __call__(
        self, key: Array, before: Scored, after: Scored, memory: Any, constraint: Constraint
    ) -> tuple[Population, Any]:
        """The next population and memory, from the population before and after its gradient step.

        The loop projects the result, so an operator cannot leave the feasible set.
        """
        raise NotImplementedError


@pytree
class Rcga(Operator):
    """The paper's real-coded genetic algorithm, for both sides (Eqs. 5-8 and 15-18).

    A third of the population, at least two, survives. The other places go to mutants of the elites, taken in turn,
    and to children of two distinct elites; an odd place goes to a mutant. Offspring inherit momentum as they do
    the perturbation, but without the noise.
    """

    mutation: float = 0.1
    smallest_population: ClassVar[int] = 3

    def __call__(
        self, key: Array, before: Scored, after: Scored, memory: Any, constraint: Constraint
    ) -> tuple[Population, Any]:
        size = len(after.fitness)
        n_elites = max(2, size // 3)
        n_children = (size - n_elites) // 2
        n_mutants = size - n_elites - n_children
        noise_key, first_key, second_key, share_key = jax.random.split(key, 4)

        order = jnp.argsort(-after.fitness, stable=True)[:n_elites]
        elites = take(after.population, jnp.where(after.fitness[order] > -jnp.inf, order, order[0]))

        parents = take(elites, jnp.arange(n_mutants) % n_elites)
        mutants = Population(
            parents.delta + self.mutation * uniform(noise_key, n_mutants, constraint), parents.momentum
        )

        first = jax.random.randint(first_key, (n_children,), 0, n_elites)
        second = (first + jax.random.randint(second_key, (n_children,), 1, n_elites)) % n_elites
        share = per_candidate(jax.random.uniform(share_key, (n_children,), elites.delta.dtype), elites.delta)
        children = jax.tree.map(lambda genes: share * genes[first] + (1 - share) * genes[second], elites)

        return jax.tree.map(lambda *groups: jnp.concatenate(groups), elites, mutants, children), memory
