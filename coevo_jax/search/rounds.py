"""The same loop on a cheaper objective that is exact at one candidate, the anchor, and near enough around it.

A round measures the anchor exactly, runs some turns on the cheaper objective, and takes their best candidate as the
next anchor. Only anchors can become the search's best, so its fitness is always an exact one.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from coevo_jax.search.batching import Batching
from coevo_jax.search.constraints import Constraint
from coevo_jax.search.loop import State, Strategy, run_turns
from coevo_jax.search.objective import Objective
from coevo_jax.search.population import Population
from coevo_jax.search.trees import pytree, take

COMPARISON = 5  # The passes of `step_gains`: a forward and a backward one, and three measurements.


@pytree
class Rounds:
    """A search between two rounds.

    Attributes:
        anchor, promised: The candidate that the next round measures, and its fitness on the cheaper objective.
        measured: The exact fitness of the last round's anchor.
        origin, stepped: The first candidate when the last round began, and its perturbation one step later.
        objective_state: The one under which it took that step.
    """

    state: State
    anchor: Array
    promised: Array
    measured: Array
    origin: Population
    stepped: Array
    objective_state: Any

    @classmethod
    def of(cls, state: State) -> "Rounds":
        """Before the first round."""
        first = take(state.population, 0)
        return cls(
            state, first.delta, state.best_fitness, state.best_fitness, first, first.delta, state.objective_state
        )


def run_round(
    key: Array,
    objective: Objective,
    constraint: Constraint,
    strategy: Strategy,
    batching: Batching,
    rounds: Rounds,
    steps: ArrayLike,
    length: int,
    enough: ArrayLike | None = None,
) -> Rounds:
    """Measure the anchor and, unless its fitness is above `enough`, run `length` turns as `advance` does.

    After the last turn, one more round measures the last anchor.
    """
    state = rounds.state
    measured, cheaper = objective.refresh(rounds.anchor, state.objective_state)
    measured = measured.astype(state.best_fitness.dtype)

    def turns() -> tuple[State, Array]:
        afresh = dataclasses.replace(state, best_delta=rounds.anchor, best_fitness=jnp.full_like(measured, -jnp.inf))
        after, _, stepped = run_turns(key, cheaper, constraint, strategy, batching, afresh, steps, length)
        return after, stepped[0]

    def rest() -> tuple[State, Array]:
        return dataclasses.replace(state, best_delta=rounds.anchor, best_fitness=measured), rounds.stepped

    after, stepped = turns() if enough is None else jax.lax.cond(measured > enough, rest, turns)
    better = measured > state.best_fitness
    kept = dataclasses.replace(
        after,
        best_delta=jnp.where(better, rounds.anchor, state.best_delta),
        best_fitness=jnp.where(better, measured, state.best_fitness),
    )
    # An objective may give no fitness with its gradient. The anchor must still follow the search.
    anchor = jnp.where(after.best_fitness > -jnp.inf, after.best_delta, after.population.delta[0])
    return Rounds(kept, anchor, after.best_fitness, measured, take(state.population, 0), stepped, state.objective_state)


def step_gains(
    objective: Objective,
    constraint: Constraint,
    strategy: Strategy,
    rounds: Rounds,
    progress: Array,
) -> tuple[Array, Array]:
    """The exact fitness that the last round's first step gained, and what a step on the exact objective would have."""
    origin, state = rounds.origin, rounds.objective_state
    gradient = jax.grad(lambda delta: objective(delta, state)[0])(origin.delta)
    gradient = jnp.where(jnp.isfinite(gradient).all(), gradient, 0)
    rule: Any = strategy.step
    exact_step = constraint.project(rule(origin, gradient, progress, constraint).delta)
    candidates = jnp.stack([origin.delta, rounds.stepped, exact_step])
    before, cheaper, exact = jax.lax.map(lambda delta: objective.fitness(delta, state), candidates)
    return cheaper - before, exact - before
