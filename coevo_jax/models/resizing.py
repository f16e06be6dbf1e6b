"""Pillow's resize along one axis, as a linear map that reads only the few pixels under its filter."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from coevo_jax.models.fusion import unfused
from coevo_jax.search import pytree

# Taps are padded to a multiple of these, so that photographs of 200 to 1500 pixels share a program at a size of 768.
_TAPS, _TRANSPOSED_TAPS = 8, 16


class Filter(NamedTuple):
    """A resampling filter: a pixel's weight at a distance, which is 0 from `reach` on."""

    reach: int
    weight: Callable[[np.ndarray], np.ndarray]


BICUBIC = Filter(2, lambda x: np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2))
LANCZOS = Filter(3, lambda x: np.sinc(x) * np.sinc(x / 3))


def resize_matrix(length: int, size: int, start: int, stop: int, resample: Filter = BICUBIC) -> np.ndarray:
    """Columns `start` to `stop` of the [size, length] matrix of the resize."""
    scale = length / size
    stretch = max(scale, 1)  # Shrinking widens the filter, against aliasing.
    reach = resample.reach * stretch
    centres = (np.arange(size)[:, None] + 0.5) * scale
    places = np.floor(centres - reach).astype(int) + np.arange(math.ceil(2 * reach) + 2)
    x = np.abs(places + 0.5 - centres) / stretch
    taps = np.where(x < resample.reach, resample.weight(x), 0)
    taps *= (places >= 0) & (places < length)
    taps /= taps.sum(axis=1, keepdims=True)
    rows, columns = np.nonzero((places >= start) & (places < stop))
    matrix = np.zeros((size, stop - start), np.float32)
    matrix[rows, places[rows, columns] - start] = taps[rows, columns]
    return matrix


@pytree
class _Taps:
    """A sparse matrix: for each row, the columns of its entries and their values."""

    index: Int[ArrayLike, "groups taps rows"]
    weights: Float[ArrayLike, "groups taps rows"]

    @classmethod
    def of(cls, matrix: np.ndarray, group: int) -> Self:
        count = max(1, math.ceil(np.count_nonzero(matrix, axis=1).max() / group)) * group
        padded = np.pad(matrix, ((0, 0), (0, count)))
        index = np.argsort(padded == 0, axis=1, stable=True)[:, :count]
        weights = np.take_along_axis(padded, index, axis=1)
        index = np.where(weights, index, 0).astype(np.int32)
        return cls(*(part.T.reshape(-1, group, len(matrix)) for part in (index, weights)))


@functools.partial(jax.jit, static_argnums=0)
def _times(axis: int, taps: _Taps, x: Array) -> Array:
    @jax.custom_batching.sequential_vmap  # One image at a time stays in a CPU's cache.
    def one(taps: Any, x: Array) -> Array:
        x = x.swapaxes(0, axis)
        rows = x.reshape(len(x), -1)
        total = _weighted(rows, taps.index[0], taps.weights[0])
        others = taps.index[1:], taps.weights[1:]
        total, _ = jax.lax.scan(lambda total, group: (total + _weighted(rows, *group), None), total, others)
        return total.reshape(-1, *x.shape[1:]).swapaxes(0, axis)

    return one(taps, x)  # type: ignore[no-any-return]


@unfused
def _weighted(x: Array, index: Array, weights: Array) -> Array:
    read = (x.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False) for rows in index)
    return functools.reduce(jnp.add, (weight[:, None] * rows for weight, rows in zip(weights, read, strict=True)))


@pytree
class Banded:
    """A matrix with few entries in each row and column. Both ways it only gathers, which repeats exactly on a GPU."""

    forward: _Taps
    backward: _Taps

    @classmethod
    def of(cls, matrix: np.ndarray) -> Self:
        return cls(_Taps.of(matrix, _TAPS), _Taps.of(matrix.T, _TRANSPOSED_TAPS))

    def __call__(self, x: Array, axis: int) -> Array:
        """The product along one axis of `x`."""
        return _product(axis, self, x)

    def over_outputs(self, term: Callable[[Array, Array], Array]) -> Array:
        """The sum of `term(index, weights)`, which name one output for each input and its weight, over all of them.

        A term must be 0 where the weight is.
        """
        index, weights = (jnp.concatenate(jnp.asarray(part)) for part in (self.backward.index, self.backward.weights))
        count, first = weights.any(axis=1).sum(), term(index[0], weights[0])
        return jax.lax.fori_loop(1, count, lambda tap, total: total + term(index[tap], weights[tap]), first)  # type: ignore[no-any-return]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _product(axis: int, matrix: Banded, x: Array) -> Array:
    return _times(axis, matrix.forward, x)  # type: ignore[no-any-return]


_product.defvjp(
    lambda axis, matrix, x: (_times(axis, matrix.forward, x), matrix.backward),
    lambda axis, taps, cotangent: (None, _times(axis, taps, cotangent)),
)
