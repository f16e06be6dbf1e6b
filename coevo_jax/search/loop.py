"""The one loop that serves every method (Eqs. 9-18)."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from coevo_jax.search.batching import Batching
from coevo_jax.search.constraints import Constraint
from coevo_jax.search.objective import Objective
from coevo_jax.search.operators import Operator, Rcga
from coevo_jax.search.population import Population, Scored, per_candidate, random_population, scored
from coevo_jax.search.steps import SignStep, StepRule
from coevo_jax.search.trees import pytree, static


@pytree
class Strategy:
    """How the image side searches. The defaults are the paper's.

    Without an operator each candidate follows its own trajectory, and no pass is spent on selection.
    """

    population: int = static(default=9)
    step: StepRule = SignStep()
    operator: Operator | None = Rcga()

    def passes(self, steps: int) -> int:
        """Forward and backward runs of the objective in a search of `steps` generations."""
        return self.population * ((2 if self.operator is None else 3) * steps + 1)


@pytree
class State:
    """A search between two generations.

    `responded` says whether any gradient so far was finite and not zero everywhere.
    """

    generation: Array
    population: Population
    memory: Any
    objective_state: Any
    best_delta: Array
    best_fitness: Array
    responded: Array


@pytree
class Result:
    """The best candidate ever measured (Eq. 18). `curve` ends with the measurement of the last offspring."""

    delta: Array
    fitness: Array
    curve: Float[Array, " steps+1"]
    responded: Array


def initial_state(key: Array, objective: Objective, constraint: Constraint, strategy: Strategy) -> State:
    """Eqs. 9 and 10."""
    operator = strategy.operator
    smallest = 1 if operator is None else operator.smallest_population
    if strategy.population < smallest:
        raise ValueError(f"the population must be at least {smallest}, not {strategy.population}")
    population = random_population(jax.random.fold_in(key, 0), strategy.population, constraint)
    return State(
        generation=jnp.zeros((), jnp.int32),
        population=population,
        memory=() if operator is None else operator.init(population),
        objective_state=objective.init(),
        best_delta=jnp.zeros_like(constraint.radius),
        best_fitness=jnp.full((), -jnp.inf, constraint.radius.dtype),
        responded=jnp.zeros((), bool),
    )


def advance(
    key: Array,
    objective: Objective,
    constraint: Constraint,
    strategy: Strategy,
    batching: Batching,
    state: State,
    steps: ArrayLike,
    length: int,
) -> tuple[State, Array]:
    """Run a search of `steps` generations on for `length` turns, and return the best fitness after each.

    Turn number `steps` only measures the final population, and later turns do nothing. `steps` is data, so one
    compiled program serves searches of any length.
    """

    def descend(state: State) -> tuple[State, Scored]:
        fitness, gradient, state_gradient = batching.map(_differentiate, *_inputs(state))
        before = _scored(state, fitness)
        usable = jnp.isfinite(gradient).reshape(len(gradient), -1).all(axis=1)
        gradient, state_gradient = jax.tree.map(
            lambda values: jnp.where(per_candidate(usable, values), values, 0), (gradient, state_gradient)
        )
        progress = state.generation.astype(gradient.dtype) / steps
        moved = jax.vmap(lambda one, slope: strategy.step(one, slope, progress, constraint))(state.population, gradient)
        mean_gradient = jax.tree.map(lambda values: values.mean(axis=0), state_gradient)
        return dataclasses.replace(
            _keep_best(state, before),
            population=_project(moved),
            objective_state=objective.update(state.objective_state, mean_gradient),
            responded=state.responded | gradient.any(),
        ), before

    def rest(state: State) -> tuple[State, Scored]:
        return state, _scored(state, jnp.full(strategy.population, -jnp.inf))

    def measure(state: State) -> tuple[State, Scored]:
        after = _scored(state, batching.map(_fitness, *_inputs(state)))
        return _keep_best(state, after), after

    def turn(state: State) -> State:
        last = state.generation == steps
        state, before = jax.lax.cond(last, rest, descend, state)
        if strategy.operator is None:
            # The next gradient measures the step anyway.
            state, _ = jax.lax.cond(last, measure, rest, state)
        else:
            state, after = measure(state)
            turn_key = jax.random.fold_in(key, state.generation + 1)
            population, memory = strategy.operator(turn_key, before, after, state.memory, constraint)
            state = dataclasses.replace(state, population=_project(population), memory=memory)
        return dataclasses.replace(state, generation=state.generation + 1)

    def turn_if_due(state: State, _: None) -> tuple[State, Array]:
        state = jax.lax.cond(state.generation <= steps, turn, lambda state: state, state)
        return state, state.best_fitness

    def _inputs(state: State) -> tuple[Any, Array]:
        return (objective, state.objective_state), state.population.delta

    def _project(population: Population) -> Population:
        return Population(constraint.project(population.delta), population.momentum)

    return jax.lax.scan(turn_if_due, state, length=length)


@functools.partial(jax.jit, static_argnames="steps")
def search(
    key: Array,
    objective: Objective,
    constraint: Constraint,
    strategy: Strategy = Strategy(),  # noqa: B008
    *,
    steps: int = 100,
    batching: Batching = Batching(),  # noqa: B008
) -> Result:
    """A whole image-side search as one compiled program. It works under your own `jit` and `vmap`."""
    state = initial_state(key, objective, constraint, strategy)
    state, curve = advance(key, objective, constraint, strategy, batching, state, steps, steps + 1)
    return Result(state.best_delta, state.best_fitness, curve, state.responded)


def _fitness(shared: tuple[Objective, Any], delta: Array) -> Array:
    objective, state = shared
    return objective(delta, state)[1]


def _differentiate(shared: tuple[Objective, Any], delta: Array) -> tuple[Array, Array, Any]:
    objective, state = shared
    (gradient, state_gradient), fitness = jax.grad(objective, argnums=(0, 1), has_aux=True)(delta, state)
    return fitness, gradient, state_gradient


def _scored(state: State, fitness: Array) -> Scored:
    return scored(state.population, fitness.astype(state.best_fitness.dtype))


def _keep_best(state: State, measured: Scored) -> State:
    index = jnp.argmax(measured.fitness)
    better = measured.fitness[index] > state.best_fitness
    return dataclasses.replace(
        state,
        best_delta=jnp.where(better, measured.population.delta[index], state.best_delta),
        best_fitness=jnp.where(better, measured.fitness[index], state.best_fitness),
    )
