"""Everything that a run compiles: `embed` and `inspect` once, and `evolve` once for each bucket of shapes.

`step_gains` serves only `--recompute auto`, and `mean_token` only the losses that ask for it.
"""

import dataclasses
import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike

from coevo_jax.engine.problem import Problem
from coevo_jax.models.encoder import Encoder
from coevo_jax.models.goal import View
from coevo_jax.models.local import Scope
from coevo_jax.models.preprocessing import straight_through
from coevo_jax.objectives.base import Look, Loss
from coevo_jax.search import Batching, Objective, State, Strategy, advance, checks, initial_state, pytree, rounds, take
from coevo_jax.search.rounds import Rounds


def sample_keys(seed: int, sample_id: str) -> np.ndarray:
    """The bits of a sample's four random keys: for its goal, the image side, the loss's state and the preprocessor."""
    return np.frombuffer(hashlib.sha256(f"{seed} {sample_id}".encode()).digest(), "<u4").reshape(4, 2)


def _key(bits: Any) -> Array:
    return jax.random.wrap_key_data(bits, impl="threefry2x32")


@pytree
class SearchInputs:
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
    """A method's loss as a function of the perturbation: preprocess, encode and compare.

    Its state is the loss's own, and the number of the generation, from which the preprocessor gets its key. With a
    `store`, its passes are local. Under a random defence, the loss and the fitness are means over several draws.
    """

    model: Encoder
    inputs: SearchInputs
    store: list[Any] | None = None

    def init(self) -> Any:
        init = self.inputs.loss.init
        return checks.floats(init, init(_key(self.inputs.bits[2]), self.model, self.inputs.goal)), jnp.zeros(())

    def __call__(self, delta: Array, state: Any) -> tuple[Array, Array]:
        def drawn(moving: Any, key: Array) -> tuple[Array, Array]:
            loss, look = self.inputs.loss, self._look(moving[0], key)
            return checks.loss_and_fitness(loss, loss.evaluate(look, self.model, self.inputs.goal, moving[1]))

        moving, keys = (delta, state[0]), self._keys(state)
        if len(keys) == 1:
            return drawn(moving, keys[0])
        # Each draw takes its backward pass at once, so that only one draw's activations are held.
        fixed = jax.lax.stop_gradient(moving)
        results = jax.lax.map(lambda key: jax.value_and_grad(drawn, has_aux=True)(fixed, key), keys)
        (loss, fitness), gradient = jax.tree.map(lambda values: values.mean(axis=0), results)
        return straight_through(loss, optax.tree.vdot(gradient, moving)), fitness

    def fitness(self, delta: Array, state: Any) -> Array:
        def drawn(key: Array) -> Array:
            return _fitness(self.inputs.loss, self._look(delta, key)(self.model), self.inputs.goal)

        keys = self._keys(state)
        return drawn(keys[0]) if len(keys) == 1 else jax.lax.map(drawn, keys).mean()

    def update(self, state: Any, gradient: Any) -> Any:
        updated = self.inputs.loss.update(state[0], gradient[0])
        checks.same_arrays(self.inputs.loss.update, "the state", updated, state[0])
        return updated, state[1] + 1

    def refresh(self, delta: Array, state: Any) -> tuple[Array, Objective]:
        scope = Scope(self.inputs.problem.area)
        view = self._look(delta, self._keys(state)[0], scope)(self.model)
        return _fitness(self.inputs.loss, view, self.inputs.goal), dataclasses.replace(self, store=scope.store)

    def _keys(self, state: Any) -> Array:
        key, draws = jax.random.fold_in(_key(self.inputs.bits[3]), state[1].astype(int)), self.inputs.problem.draws
        return key[None] if draws == 1 else jax.random.split(key, draws)

    def _look(self, delta: Array, key: Array, filling: Scope | None = None) -> Look:
        problem = self.inputs.problem
        cells = jnp.asarray(problem.cells) if len(problem.cells) < problem.tokens else None
        pixels = problem.preprocessor(problem.as_saved(delta), key)

        def look(model: Any) -> View:
            if filling is None and self.store is None:
                hidden = model.trunk(pixels, cells)
            else:
                hidden = model.trunk(pixels, None, filling or Scope(problem.area, self.store))
                hidden = hidden if cells is None else hidden[cells]
            return View(model, hidden, jnp.asarray(problem.weights))

        return look


as_saved = jax.jit(Problem.as_saved)


@jax.jit
def embed(model: Encoder, ids: Array, attention_mask: Array) -> Array:
    """The vector of one tokenised text."""
    return model.embed(ids[0], attention_mask[0])


def _fitness(loss: Loss, view: View, goal: Any) -> Array:
    return checks.scalar(loss, "the fitness", loss.fitness(view, goal))


def _view(model: Encoder, image: Array, weights: Array) -> View:
    return View(model, model.trunk(image.astype(jnp.float32) / 255), weights)


@jax.jit
def mean_token(model: Encoder, image: Array) -> Array:
    """The mean feature of bytes at the model's size."""
    return model(image.astype(jnp.float32) / 255).mean(axis=0)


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


def start(model: Encoder, inputs: SearchInputs, around: ArrayLike = 0) -> State | Rounds:
    """A sample's first state: `Rounds` if its passes are local."""
    key, problem = _key(inputs.bits[1]), inputs.problem
    state = initial_state(key, OnSample(model, inputs), problem.bounds(), inputs.strategy, around)
    return state if problem.area is None else Rounds.of(state)


def blank_state(model: Encoder, inputs: SearchInputs) -> Any:
    """What `evolve` takes at generation 0: zeros of the right shapes. The search starts around its `best_delta`."""
    return _zeros(jax.eval_shape(start, model, inputs))


def _zeros(shapes: Any) -> Any:
    return jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), shapes)


@functools.partial(jax.jit, static_argnames=("layers", "batching", "length"), donate_argnames="states")
def evolve(
    states: Sequence[Any],
    weights: Sequence[Array],
    batch: Sequence[SearchInputs],
    *,
    layers: Any,
    batching: Batching,
    length: int,
) -> list[tuple[Any, Array]]:
    """For each sample of a batch, `length` turns of the image-side search and the best fitness after each.

    With local passes the turns make one round, and there is one best fitness: from before them. The model comes
    flattened, as `weights` and `layers`, since walking its layers would add milliseconds to every call.
    """
    model = layers.unflatten(weights)

    def one(carried: Any, inputs: SearchInputs) -> tuple[Any, Array]:
        state: State = carried if inputs.problem.area is None else carried.state
        carried = jax.lax.cond(state.generation == 0, lambda: start(model, inputs, state.best_delta), lambda: carried)
        search = _key(inputs.bits[1]), OnSample(model, inputs), inputs.problem.bounds(), inputs.strategy, batching
        if inputs.problem.area is None:
            return advance(*search, carried, inputs.steps, length, inputs.enough, under_vmap=len(batch) > 1)
        carried = rounds.run_round(*search, carried, inputs.steps, length, inputs.enough)
        return carried, carried.state.best_fitness[None]

    if len(batch) == 1:
        return [one(states[0], batch[0])]
    results = jax.vmap(one)(*jax.tree.map(lambda *leaves: jnp.stack(leaves), *zip(states, batch, strict=True)))
    return [take(results, place) for place in range(len(batch))]


@jax.jit
def step_gains(model: Encoder, inputs: SearchInputs, carried: Rounds, generation: Array) -> tuple[Array, Array]:
    """What the last round's first step gained, and a whole one would have. `inputs` are those of whole passes."""
    bounds, progress = inputs.problem.bounds(), generation / inputs.steps
    return rounds.step_gains(OnSample(model, inputs), bounds, inputs.strategy, carried, progress)
