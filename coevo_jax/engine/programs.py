"""Everything that a run compiles: `embed` and `inspect` once, and `evolve` once for each bucket of shapes.

`mean_token` and `say` serve only the losses that ask for them.
"""

import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from coevo_jax.engine.problem import Problem
from coevo_jax.judges.thresholds import MOST_STARTS
from coevo_jax.models.encoder import Encoder
from coevo_jax.objectives.base import Look, Loss, View
from coevo_jax.search import Batching, Objective, State, Strategy, advance, checks, initial_state, pytree, take


def sample_keys(seed: int, sample_id: str) -> np.ndarray:
    """The bits of a sample's three random keys: for its goal, for the image side and for the loss's state."""
    return np.frombuffer(hashlib.sha256(f"{seed} {sample_id}".encode()).digest()[:24], "<u4").reshape(3, 2)


def _key(bits: Any) -> Array:
    return jax.random.wrap_key_data(bits, impl="threefry2x32")


@pytree
class Task:
    """All that the search of one sample takes, but the model. `enough` is as in `advance`."""

    problem: Problem
    loss: Loss
    goal: Any
    strategy: Strategy
    bits: np.ndarray
    steps: ArrayLike
    enough: ArrayLike | None


@pytree
class OnSample(Objective):
    """A method's loss as a function of the perturbation: resize, encode and compare."""

    model: Encoder
    task: Task

    def init(self) -> Any:
        init = self.task.loss.init
        return checks.floats(init, init(_key(self.task.bits[2]), self.model, self.task.goal))

    def __call__(self, delta: Array, state: Any) -> tuple[Array, Array]:
        loss = self.task.loss
        return checks.loss_and_fitness(loss, loss.evaluate(self._look(delta), self.model, self.task.goal, state))

    def fitness(self, delta: Array, state: Any) -> Array:
        return _fitness(self.task.loss, self._look(delta)(self.model), self.task.goal)

    def update(self, state: Any, gradient: Any) -> Any:
        updated = self.task.loss.update(state, gradient)
        checks.same_arrays(self.task.loss.update, "the state", updated, state)
        return updated

    def _look(self, delta: Array) -> Look:
        problem = self.task.problem
        cells = jnp.asarray(problem.cells) if len(problem.cells) < self.model.grid**2 else None
        return lambda model: View(model, model.trunk(problem.model_input(delta), cells), jnp.asarray(problem.weights))


@jax.jit
def embed(model: Encoder, ids: Array, real: Array) -> Array:
    """The vector of one tokenised text."""
    return model.embed(ids[0], real[0])


def _fitness(loss: Loss, view: View, goal: Any) -> Array:
    return checks.scalar(loss, "the fitness", loss.fitness(view, goal))


def _view(model: Encoder, image: Array, weights: Array) -> View:
    return View(model, model.trunk(image.astype(jnp.float32) / 255), weights)


@jax.jit
def mean_token(model: Encoder, image: Array) -> Array:
    """The mean feature of bytes at the model's size."""
    return model(image.astype(jnp.float32) / 255).mean(axis=0)


@jax.jit
def say(model: Any, image: Array, prompt: Array, said: Array, words: Array) -> Array:
    """Florence-2's greedy answer about bytes at its size, from the first `words` ids."""

    def allowed(place: Array) -> Array:
        ids = jnp.arange(len(model.words))
        return (ids < words) & ((ids != said[1]) | (place < MOST_STARTS))

    hidden = model.trunk(image.astype(jnp.float32) / 255)
    return jnp.asarray(model.say(hidden, prompt, jnp.ones(len(prompt), bool), said, allowed))


def _prepared(model: Encoder, loss: Loss, bits: Array, described: Any, weights: Array, image: Array) -> Any:
    return loss.prepare(_key(bits[0]), described, _view(model, image, weights))


def blank_goal(*arguments: Any) -> Any:
    """What `inspect` takes with the clean image, given its arguments up to that: zeros of the goal's shapes."""
    return _zeros(jax.eval_shape(_prepared, *arguments))


@jax.jit
def inspect(
    model: Encoder, loss: Loss, bits: Array, described: Any, weights: Array, image: Array, goal: Any, clean: Array
) -> tuple[Any, Array]:
    """The goal, and the fitness of bytes at the model's size. If they are `clean`, the goal is made from them."""
    view = _view(model, image, weights)
    goal = jax.lax.cond(clean, lambda: loss.prepare(_key(bits[0]), described, view), lambda: goal)
    return goal, _fitness(loss, view, goal)


def start(model: Encoder, task: Task, around: ArrayLike = 0) -> State:
    """A sample's first state."""
    return initial_state(_key(task.bits[1]), OnSample(model, task), task.problem.bounds(), task.strategy, around)


def blank_state(model: Encoder, task: Task) -> State:
    """What `evolve` takes at generation 0: zeros of the right shapes. The search starts around its `best_delta`."""
    return _zeros(jax.eval_shape(start, model, task))  # type: ignore[no-any-return]


def _zeros(shapes: Any) -> Any:
    return jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), shapes)


@functools.partial(jax.jit, static_argnames=("batching", "length"), donate_argnames="states")
def evolve(
    states: Sequence[State], model: Encoder, tasks: Sequence[Task], *, batching: Batching, length: int
) -> list[tuple[State, Array]]:
    """For each sample of a batch, `length` turns of the image-side search and the best fitness after each."""

    def one(state: State, task: Task) -> tuple[State, Array]:
        state = jax.lax.cond(state.generation == 0, lambda: start(model, task, state.best_delta), lambda: state)
        key, objective, bounds = _key(task.bits[1]), OnSample(model, task), task.problem.bounds()
        turns = state, task.steps, length, task.enough
        return advance(key, objective, bounds, task.strategy, batching, *turns, lanes=len(tasks) > 1)

    if len(tasks) == 1:
        return [one(states[0], tasks[0])]
    results = jax.vmap(one)(*jax.tree.map(lambda *leaves: jnp.stack(leaves), *zip(states, tasks, strict=True)))
    return [take(results, place) for place in range(len(tasks))]
