"""The one loop that serves every method (Eqs. 9-18)."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from coevo_jax.search import checks, ranges
from coevo_jax.search.batching import Batching
from coevo_jax.search.constraints import Constraint
from coevo_jax.search.objective import Objective
from coevo_jax.search.operators import Operator, Rcga
from coevo_jax.search.population import Population, Scored, per_candidate, random_population, scored
from coevo_jax.search.steps import AdaptiveStep, SignStep, StepRule
from coevo_jax.search.trees import choose, pytree, static


@pytree
class Strategy:
    """How the image side searches. The defaults are the paper's.

    Without an operator each candidate follows its own trajectory, and no pass is spent on selection. Without a step
    no gradient is taken, and the operator alone searches. `noise` is the share of the budget that the random start
    spans; 0 starts from the clean image.

    `near` is for a fitness that means success above 0. A candidate that fails by less takes half a step, since whole
    ones would zigzag across a narrow success.
    """

    population: int = static(default=9)
    step: StepRule | AdaptiveStep | None = SignStep()
    operator: Operator | None = Rcga()
    noise: float = 1.0
    near: float = 0.0

    def __check_init__(self) -> None:
        ranges.whole("Strategy.population", self.population, 1)
        ranges.within(self, "noise", most=1)
        ranges.within(self, "near")
        if self.step is None and self.operator is None:
            raise ValueError("a Strategy needs a step or an operator: without both, nothing would move")
        if isinstance(self.step, AdaptiveStep) and self.operator is not None:
            raise ValueError(f"{checks.name_of(self.step)} follows each candidate's own path: give operator=None")

    def passes(self, steps: int) -> int:
        """Forward and backward runs of the objective in a search of `steps` generations."""
        ranges.whole("steps", steps, 0)
        each = 2 * (self.step is not None) + (self.operator is not None)
        return self.population * (each * steps + 1)


@pytree
class State:
    """A search between two generations.

    `memory` is the operator's, or that of an `AdaptiveStep`. `responded` says whether any gradient so far was finite
    and not zero everywhere or, without gradients, whether any fitness was finite.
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


def initial_state(
    key: Array, objective: Objective, constraint: Constraint, strategy: Strategy, start: ArrayLike = 0
) -> State:
    """Eqs. 9 and 10, around `start`."""
    operator = strategy.operator
    checks.instance("the objective", objective, Objective, "an Objective, such as Minimise(function)")
    checks.instance("the constraint", constraint, Constraint, "a Constraint, such as Bounds.around(pixels, epsilon)")
    checks.instance("Strategy.step", strategy.step, Callable | None, "a StepRule or None")
    checks.instance("Strategy.operator", operator, Operator | None, "an Operator or None")
    smallest = 1 if operator is None else operator.smallest_population
    if strategy.population < smallest:
        raise ValueError(f"the population must be at least {smallest}, not {strategy.population}")
    population = random_population(jax.random.fold_in(key, 0), strategy.population, constraint, start, strategy.noise)
    memory = jax.vmap(strategy.step.init)(population.delta) if isinstance(strategy.step, AdaptiveStep) else ()
    if operator is not None:
        first, memory = operator.start(jax.random.fold_in(key, 2**31), population, constraint)
        checks.same_arrays(operator.start, "the population", first, population)
        population = population if first is population else Population(constraint.project(first.delta), first.momentum)
    return State(
        generation=jnp.zeros((), jnp.int32),
        population=population,
        memory=memory,
        objective_state=checks.floats(objective.init, objective.init()),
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
    enough: ArrayLike | None = None,
    *,
    under_vmap: bool = False,
) -> tuple[State, Array]:
    """Run a search of `steps` generations on for `length` turns, and return the best fitness after each.

    Turn number `steps` only measures the final population, and later turns do nothing. `steps` is data, so one
    compiled program serves searches of any length. On trajectories without an operator, a candidate whose fitness is
    above `enough` is spared its backward pass.

    Set `under_vmap` if the states of a `vmap` are at different turns. Nothing can be skipped there, and `lax.cond`
    would copy the objective's weights for each state.
    """
    turns = state, steps, length, enough
    return run_turns(key, objective, constraint, strategy, batching, *turns, under_vmap=under_vmap)[:2]


def run_turns(
    key: Array,
    objective: Objective,
    constraint: Constraint,
    strategy: Strategy,
    batching: Batching,
    state: State,
    steps: ArrayLike,
    length: int,
    enough: ArrayLike | None = None,
    *,
    under_vmap: bool = False,
) -> tuple[State, Array, Array]:
    """As `advance`. It also gives the first candidate after each turn's gradient step, before any operator."""
    ranges.whole("steps", steps, 0)
    ranges.whole("length", length, 0)
    branch: Callable[..., Any] = _select if under_vmap else jax.lax.cond

    def descend(state: State, enough: ArrayLike | None = None) -> tuple[State, Scored]:
        loss, fitness, gradient, state_gradient = batching.map(
            functools.partial(_differentiate, branch), *_inputs(state, enough)
        )
        before = _scored(state, fitness)
        usable = jnp.isfinite(gradient).reshape(len(gradient), -1).all(axis=1)
        gradient, state_gradient = jax.tree.map(
            lambda values: jnp.where(per_candidate(usable, values), values, 0), (gradient, state_gradient)
        )
        moved, memory = _step(strategy.step, state, gradient, loss, steps, constraint)
        is_near = per_candidate((fitness > -strategy.near) & (fitness < 0), moved.delta)
        moved = Population(jnp.where(is_near, (state.population.delta + moved.delta) / 2, moved.delta), moved.momentum)
        adapted = objective.update(state.objective_state, jax.tree.map(lambda x: x.mean(axis=0), state_gradient))
        checks.same_arrays(objective.update, "the state", adapted, state.objective_state)
        return dataclasses.replace(
            _keep_best(state, before),
            population=_project(moved),
            memory=memory,
            objective_state=adapted,
            responded=state.responded | gradient.any(),
        ), before

    def rest(state: State) -> tuple[State, Scored]:
        return state, _scored(state, jnp.full(strategy.population, -jnp.inf))

    def measure(state: State) -> tuple[State, Scored]:
        after = _scored(state, batching.map(_fitness, *_inputs(state)))
        return _keep_best(state, after), after

    def turn(state: State) -> tuple[State, Array]:
        last = state.generation == steps
        if strategy.operator is None and enough is not None:
            state, _ = descend(state, jnp.where(last, -jnp.inf, enough))
        elif strategy.operator is None:
            # The next gradient measures the step anyway.
            state, _ = branch(last, measure, descend, state)
        elif strategy.step is not None:
            state, before = branch(last, rest, descend, state)
        stepped = state.population.delta[0]
        if strategy.operator is not None:
            state, after = measure(state)
            if strategy.step is None:
                before = after
                state = dataclasses.replace(state, responded=jnp.isfinite(state.best_fitness))
            turn_key = jax.random.fold_in(key, state.generation + 1)
            bred = strategy.operator(turn_key, before, after, state.memory, constraint)
            checks.same_arrays(strategy.operator, "(population, memory)", bred, (state.population, state.memory))
            population, memory = bred
            state = dataclasses.replace(state, population=_project(population), memory=memory)
        return dataclasses.replace(state, generation=state.generation + 1), stepped

    def turn_if_due(state: State, _: None) -> tuple[State, tuple[Array, Array]]:
        state, stepped = branch(state.generation <= steps, turn, lambda state: (state, state.best_delta), state)
        return state, (state.best_fitness, stepped)

    def _inputs(state: State, *more: Any) -> tuple[Any, Array]:
        return (objective, state.objective_state, *more), state.population.delta

    def _project(population: Population) -> Population:
        return Population(constraint.project(population.delta), population.momentum)

    state, (curve, stepped) = jax.lax.scan(turn_if_due, state, length=length)
    return state, curve, stepped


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
    checks.instance("the strategy", strategy, Strategy, "a Strategy")
    checks.instance("batching", batching, Batching, "a Batching")
    ranges.whole("steps", steps, 0)
    checks.pytrees(objective, constraint, strategy.step, strategy.operator)
    return _search(key, objective, constraint, strategy, steps, batching)


@functools.partial(jax.jit, static_argnames="steps")
def _search(
    key: Array, objective: Objective, constraint: Constraint, strategy: Strategy, steps: int, batching: Batching
) -> Result:
    state = initial_state(key, objective, constraint, strategy)
    state, curve = advance(key, objective, constraint, strategy, batching, state, steps, steps + 1)
    return Result(state.best_delta, state.best_fitness, curve, state.responded)


def _step(
    rule: Any, state: State, gradient: Array, loss: Array, steps: ArrayLike, constraint: Constraint
) -> tuple[Population, Any]:
    """The population after its gradient step, and the memory."""
    population = state.population
    if isinstance(rule, AdaptiveStep):
        each = jax.vmap(functools.partial(rule, generation=state.generation, steps=steps, constraint=constraint))
        delta, memory = result = each(population.delta, gradient, loss, state.memory)
        checks.same_arrays(rule, "(delta, memory)", result, (population.delta, state.memory), batched=True)
        return Population(delta, population.momentum), memory
    progress = state.generation.astype(gradient.dtype) / steps
    moved = jax.vmap(lambda one, grad: rule(one, grad, progress, constraint))(population, gradient)
    checks.same_arrays(rule, "the candidate", moved, population, batched=True)
    return moved, state.memory


def _fitness(shared: tuple[Objective, Any], delta: Array) -> Array:
    objective, state = shared
    return objective.fitness(delta, state)


def _select(condition: Array, chosen: Callable[..., Any], other: Callable[..., Any], *operands: Any) -> Any:
    """As `lax.cond`, but it runs both."""
    return choose(condition, chosen(*operands), other(*operands))


def _differentiate(
    branch: Callable[..., Any], shared: tuple[Objective, Any, Array | None], delta: Array
) -> tuple[Any, ...]:
    """The loss, the fitness, and the gradients for the candidate and for the objective's state."""
    objective, state, enough = shared
    loss, backward, fitness = jax.vjp(functools.partial(_checked, objective), delta, state, has_aux=True)
    if enough is None:
        return loss, fitness, *backward(jnp.ones_like(loss))
    zeros = jax.tree.map(jnp.zeros_like, (delta, state))
    return loss, fitness, *branch(fitness > enough, lambda: zeros, lambda: backward(jnp.ones_like(loss)))


def _checked(objective: Objective, delta: Array, state: Any) -> tuple[Array, Array]:
    return checks.loss_and_fitness(objective, objective(delta, state))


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
