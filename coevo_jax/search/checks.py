"""Checks on the parts that users write. They run while the search is traced, and name the part at fault."""

import sysconfig
import traceback
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

_LIBRARIES = ("<", str(Path(__file__).parents[1]), *(sysconfig.get_path(name) for name in ("stdlib", "purelib")))


class PartError(TypeError):
    """An objective, step rule, operator or encoder does not fit the search."""


def explained(error: Exception) -> str:
    """An error as one message, with the last line of a user's code that it passed."""
    if isinstance(error, PartError):
        return str(error)
    own = own_frames(error)
    place = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}"


def own_frames(error: Exception) -> list[traceback.FrameSummary]:
    """The lines of a user's code that an error passed."""
    return [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(_LIBRARIES)]


def name_of(part: Any) -> str:
    """A function's name, or an object's class."""
    part = getattr(part, "function", part)
    return str(getattr(part, "__qualname__", type(part).__name__))


def described(value: Any) -> str:
    """A tree's arrays as their types and shapes."""
    return str(jax.tree.map(_spec, value)).replace("'", "")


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
    if not all(map(_is_float, jax.tree.leaves(state))):
        raise PartError(f"{name_of(part)} must give a state of float arrays, not {described(state)}")
    return state


def arrays(part: Any, what: str, value: Any) -> None:
    """Require a pytree of arrays and numbers."""
    if not all(map(_is_array, jax.tree.leaves(value))):
        raise PartError(f"{name_of(part)} must give {what} as a pytree of arrays, not {described(value)}")


def scalar(part: Any, what: str, value: Any) -> Array:
    """Require one floating-point number."""
    if not (_is_float(value) and jnp.shape(value) == ()):
        raise PartError(f"{name_of(part)} must give {what} as one float, not {described(value)}")
    return jnp.asarray(value)


def loss_and_fitness(part: Any, result: Any) -> tuple[Array, Array]:
    """Require what an objective returns."""
    if not (isinstance(result, tuple) and len(result) == 2):
        raise PartError(f"{name_of(part)} must give (loss, fitness), not {described(result)}")
    return scalar(part, "the loss", result[0]), scalar(part, "the fitness", result[1])


def same_arrays(part: Any, what: str, given: Any, wanted: Any, *, batched: bool = False) -> None:
    """Require the structure, shapes and types of `wanted`. A `batched` part saw no leading axis."""
    specs = [jax.tree.map(lambda leaf: _spec(leaf, int(batched)), tree) for tree in (given, wanted)]
    if jax.tree.flatten(specs[0]) != jax.tree.flatten(specs[1]):
        raise PartError(f"{name_of(part)} must give {what} as {specs[1]}, not {specs[0]}".replace("'", ""))


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, int | float) or (hasattr(leaf, "dtype") and hasattr(leaf, "shape"))


def _is_float(leaf: Any) -> bool:
    return _is_array(leaf) and jnp.issubdtype(jnp.result_type(leaf), jnp.floating)


def _spec(leaf: Any, skipped: int = 0) -> str:
    if not _is_array(leaf):
        return type(leaf).__name__
    dtype = leaf.dtype if isinstance(leaf, Array) else jnp.result_type(leaf)
    return f"{dtype}{list(jnp.shape(leaf)[skipped:])}"
