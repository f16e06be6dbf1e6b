"""Everything that a run compiles: `encode` and `guide` once, and `evolve` once for each bucket of shapes."""

import functools
import hashlib

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from coevo_jax.engine.problem import Problem, pooled
from coevo_jax.models.encoder import Encoder
from coevo_jax.objectives.alignment import Alignment, AlignmentLoss
from coevo_jax.search import Batching, Minimise, State, Strategy, advance, initial_state


def sample_keys(seed: int, sample_id: str) -> np.ndarray:
    """The bits of a sample's two random keys, for the text side and the image side."""
    return np.frombuffer(hashlib.sha256(f"{seed} {sample_id}".encode()).digest()[:16], "<u4").reshape(2, 2)


def _key(bits: Array) -> Array:
    return jax.random.wrap_key_data(bits, impl="threefry2x32")


@jax.jit
def encode(model: Encoder, image: Array, weights: Array) -> Array:
    """The pooled feature of bytes at the model's size."""
    return pooled(weights, model(image.astype(jnp.float32) / 255))


@jax.jit
def guide(
    model: Encoder, alignment: Alignment, bits: Array, names: tuple[Array, Array], clean: Array, measured: Array
) -> tuple[AlignmentLoss, Array]:
    """A sample's loss, from its tokenised source and target and its clean feature, and the fitness of `measured`."""
    source, target = jax.vmap(model.embed)(*names)
    loss = alignment(_key(bits), source, target, clean)
    return loss, -loss(measured)


def loss_of(delta: Array, model: Encoder, problem: Problem, loss: AlignmentLoss) -> Array:
    """One candidate's loss: resize, encode, pool and compare."""
    cells = jnp.asarray(problem.cells) if len(problem.cells) < model.grid**2 else None
    return loss(pooled(problem.weights, model(problem.model_input(delta), cells)))


def _start(bits: Array, problem: Problem, strategy: Strategy) -> State:
    return initial_state(_key(bits), Minimise(loss_of), problem.bounds(), strategy)


def blank_state(bits: np.ndarray, problem: Problem, strategy: Strategy) -> State:
    """What `evolve` takes at generation 0: zeros of the right shapes."""
    return jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), jax.eval_shape(_start, bits, problem, strategy))


@functools.partial(jax.jit, static_argnames=("batching", "length"), donate_argnames="state")
def evolve(
    state: State,
    model: Encoder,
    problem: Problem,
    loss: AlignmentLoss,
    strategy: Strategy,
    bits: Array,
    steps: Array,
    *,
    batching: Batching,
    length: int,
) -> tuple[State, Array]:
    """`length` turns of the image-side search, and the best fitness after each."""
    state = jax.lax.cond(state.generation == 0, lambda: _start(bits, problem, strategy), lambda: state)
    objective = Minimise(loss_of, (model, problem, loss))
    return advance(_key(bits), objective, problem.bounds(), strategy, batching, state, steps, length)
