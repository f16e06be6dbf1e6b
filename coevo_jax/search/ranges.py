"""Checks on the settings of the built-in parts. Under `jit` or `vmap` a value may not be known, and then passes."""

import math
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def fails(test: Any, *values: Any) -> bool:
    """Whether the values are known, and `test` of them as NumPy arrays is false anywhere."""
    traced = any(isinstance(value, jax.core.Tracer) for value in values)
    return not traced and not np.all(test(*map(np.asarray, values)))


def within(part: Any, *fields: str, least: float = 0, most: float = math.inf) -> None:
    """Require fields that are finite numbers from `least` to `most`, or arrays of them."""
    for field in fields:
        name, value = f"{type(part).__name__}.{field}", getattr(part, field)
        if not (
            isinstance(value, numbers.Real | np.ndarray | jax.Array) and _is_kind(value, jnp.integer, jnp.floating)
        ):
            raise TypeError(f"{name} must be a number, not {value!r}")
        if fails(lambda x: np.isfinite(x) & (least <= x) & (x <= most), value):
            raise ValueError(f"{name} must be a finite number in [{least:g}, {most:g}], not {value}")


def positive(part: Any, *fields: str) -> None:
    """Require fields that are finite numbers above 0, or arrays of them."""
    within(part, *fields)
    for field in fields:
        if fails(lambda x: x > 0, getattr(part, field)):
            raise ValueError(f"{type(part).__name__}.{field} must be above 0")


def whole(name: str, value: Any, least: int) -> None:
    """Require an integer of `least` or more."""
    if not (isinstance(value, numbers.Integral | np.ndarray | jax.Array) and _is_kind(value, jnp.integer)):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if fails(lambda x: x >= least, value):
        raise ValueError(f"{name} must be at least {least}, not {value}")


def _is_kind(value: Any, *kinds: Any) -> bool:
    return any(jnp.issubdtype(jnp.result_type(value), kind) for kind in kinds)
