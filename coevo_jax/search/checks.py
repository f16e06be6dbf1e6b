"""Checks on the parts that users write. They run while the search is traced, and name the part at fault."""

import contextlib
from collections.abc import Iterator
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array


class PartError(TypeError):
    """An objective, step rule, operator or encoder does not fit the search."""


def name_of(part: Any) -> str:
    """A function's name, or an object's class."""
    part = getattr(part, "function", part)
    return str(getattr(part, "__qualname__", type(part).__name__))


def described(value: Any, skipped: int = 0) -> str:
    """A tree's arrays as their types and shapes, without the first `skipped` axes."""
    return str(jax.tree.map(lambda leaf: _spec(leaf, skipped), value)).replace("'", "")


@contextlib.contextmanager
def must_give(part: Any, wanted: str, given: Any, skipped: int = 0) -> Iterator[None]:
    """Turn the failure of chex's assertions about `given`, or of making arrays of it, into a PartError."""
    try:
        yield
    except (AssertionError, TypeError, ValueError):
        raise PartError(f"{name_of(part)} must give {wanted}, not {described(given, skipped)}") from None


def instance(name: str, value: Any, kind: Any, wanted: str) -> None:
    """Require an argument of a type."""
    if not isinstance(value, kind):
        raise PartError(f"{name} must be {wanted}, not {name_of(value)}")


def pytrees(*parts: Any) -> None:
    """Require parts that can be arguments of a compiled program."""
    for part in parts:
        for path, leaf in jax.tree.leaves_with_path(part):
            if _is_array(leaf):
                continue
            if not path:
                what = f"{name_of(part)}()" if isinstance(part, type) else "its class decorated with @pytree"
                raise PartError(f"{name_of(part)} is no pytree: the search needs an instance, {what}")
            raise PartError(
                f"{type(part).__name__}{jax.tree_util.keystr(path)} is a {type(leaf).__name__}, not an array or a "
                "number: declare its field with static(), or decorate its class with @pytree"
            )


def floats(part: Any, state: Any) -> Any:
    """Require a state that can be differentiated."""
    with must_give(part, "a state of float arrays", state):
        chex.assert_type(jax.tree.leaves(_as_arrays(state)), float)
    return state


def arrays(part: Any, what: str, value: Any) -> None:
    """Require a pytree of arrays and numbers."""
    if not all(map(_is_array, jax.tree.leaves(value))):
        raise PartError(f"{name_of(part)} must give {what} as a pytree of arrays, not {described(value)}")


def scalar(part: Any, what: str, value: Any) -> Array:
    """Require one floating-point number."""
    with must_give(part, f"{what} as one float", value):
        array = jnp.asarray(value)
        chex.assert_rank(array, 0)
        chex.assert_type(array, float)
    return array


def loss_and_fitness(part: Any, result: Any) -> tuple[Array, Array]:
    """Require what an objective returns."""
    if not (isinstance(result, tuple) and len(result) == 2):
        raise PartError(f"{name_of(part)} must give (loss, fitness), not {described(result)}")
    return scalar(part, "the loss", result[0]), scalar(part, "the fitness", result[1])


def same_arrays(part: Any, what: str, given: Any, wanted: Any, *, batched: bool = False) -> None:
    """Require the structure, shapes and types of `wanted`. A `batched` part saw no leading axis."""
    with must_give(part, f"{what} as {described(wanted, batched)}", given, batched):
        chex.assert_trees_all_equal_shapes_and_dtypes(_as_arrays(given), _as_arrays(wanted))


def _as_arrays(tree: Any) -> Any:
    return jax.tree.map(jnp.asarray, tree)


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, int | float) or (hasattr(leaf, "dtype") and hasattr(leaf, "shape"))


def _spec(leaf: Any, skipped: int) -> str:
    if not _is_array(leaf):
        return type(leaf).__name__
    dtype = leaf.dtype if isinstance(leaf, Array) else jnp.result_type(leaf)
    return f"{dtype}{list(jnp.shape(leaf)[skipped:])}"
