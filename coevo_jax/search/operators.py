"""Evolutionary operators: how a measured population becomes the next one."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from coevo_jax.search import ranges
from coevo_jax.search.constraints import Constraint
from coevo_jax.search.population import Population, Scored, per_candidate, uniform
from coevo_jax.search.trees import pytree, take


class Operator:
    """The base of all operators. A subclass is a `pytree` whose fields are its settings."""

    smallest_population: ClassVar[int] = 1

    def init(self, population: Population) -> Any:
        """What the operator remembers between generations, at the start. Any pytree of arrays."""
        return ()

    def start(self, key: Array, population: Population, constraint: Constraint) -> tuple[Population, Any]:
        """The first population and memory, for an operator that has its own start in place of the random one."""
        return population, self.init(population)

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

    def __check_init__(self) -> None:
        ranges.within(self, "mutation")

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


def _unmeasured(population: Population) -> Scored:
    return Scored(population, jnp.full(len(population.delta), -jnp.inf, population.delta.dtype))


def _fitter(old: Scored, new: Scored) -> Scored:
    """Place by place, the new candidate unless the old one is better."""
    return jax.tree.map(lambda a, b: jnp.where(per_candidate(new.fitness >= old.fitness, a), b, a), old, new)


@pytree
class De(Operator):
    """Differential evolution, rand/1/bin (Storn and Price).

    A trial takes its gradient step, and then replaces its parent unless it is worse. The parents are the memory.
    A trial's momentum is its base vector's where it takes the mutant's coordinate, and its parent's elsewhere.
    """

    weight: float = 0.5
    crossover: float = 0.9
    smallest_population: ClassVar[int] = 4

    def __check_init__(self) -> None:
        ranges.within(self, "weight")
        ranges.within(self, "crossover", most=1)

    def init(self, population: Population) -> Scored:
        return _unmeasured(population)

    def __call__(
        self, key: Array, before: Scored, after: Scored, memory: Scored, constraint: Constraint
    ) -> tuple[Population, Scored]:
        survivors = _fitter(memory, after)
        parents, size = survivors.population, len(after.fitness)
        donor_key, cross_key, forced_key = jax.random.split(key, 3)
        offsets = 1 + jnp.argsort(jax.random.uniform(donor_key, (size, size - 1), parents.delta.dtype))[:, :3]
        base, plus, minus = (take(parents, (jnp.arange(size) + offset) % size) for offset in offsets.T)
        mutants = Population(base.delta + self.weight * (plus.delta - minus.delta), base.momentum)

        # One coordinate that may change always comes from the mutant.
        free = (constraint.radius > 0).ravel()
        forced = jax.random.randint(forced_key, (size, 1), 0, free.sum()) == jnp.where(free, free.cumsum() - 1, -1)
        crossed = jax.random.uniform(cross_key, parents.delta.shape, parents.delta.dtype) < self.crossover
        crossed |= forced.reshape(crossed.shape)
        return jax.tree.map(lambda new, old: jnp.where(crossed, new, old), mutants, parents), survivors


@pytree
class Pso(Operator):
    """Particle swarm optimisation (Kennedy and Eberhart), with inertia and one best for the whole swarm.

    A particle flies on from where its gradient step ends, and keeps its momentum. The memory is each particle's
    velocity, at first zero, and the best place at which it was measured, before or after a step.
    """

    inertia: float = 0.7
    own_pull: float = 1.5
    swarm_pull: float = 1.5
    smallest_population: ClassVar[int] = 2

    def __check_init__(self) -> None:
        ranges.within(self, "inertia", "own_pull", "swarm_pull")

    def init(self, population: Population) -> tuple[Array, Scored]:
        # Only the places matter, so the remembered momenta are empty.
        return jnp.zeros_like(population.delta), _places(_unmeasured(population))

    def __call__(
        self, key: Array, before: Scored, after: Scored, memory: tuple[Array, Scored], constraint: Constraint
    ) -> tuple[Population, tuple[Array, Scored]]:
        velocity, bests = memory
        bests = _fitter(_fitter(bests, _places(before)), _places(after))
        here, own = after.population.delta, bests.population.delta
        first, second = jax.random.uniform(key, (2, *here.shape), here.dtype)
        velocity = (
            self.inertia * velocity
            + self.own_pull * first * (own - here)
            + self.swarm_pull * second * (own[jnp.argmax(bests.fitness)] - here)
        )
        return Population(here + velocity, after.population.momentum), (velocity, bests)


def _places(measured: Scored) -> Scored:
    return Scored(Population(measured.population.delta, measured.population.momentum[..., :0]), measured.fitness)
