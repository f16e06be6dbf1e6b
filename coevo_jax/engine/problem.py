"""One sample as arrays of a few fixed shapes, so that photographs of many sizes share a compiled program."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int, UInt8
from PIL import Image

from coevo_jax.data.images import resize
from coevo_jax.engine.geometry import bucket, cell_bucket, resize_matrix
from coevo_jax.engine.protocols import Edges, Frame, Pixels
from coevo_jax.search import Bounds, pytree, static


@pytree
class Unrounded:
    """The clean image in grey levels just before each of the two roundings of Pillow's resize.

    Attributes:
        across: The region's rows after the resize along them.
        down: The whole image after the resize down its columns.
    """

    across: Float[np.ndarray, "height 3 size"]
    down: Float[np.ndarray, "size size 3"]


@pytree
class Problem:
    """The perturbation covers only the region, padded at the bottom and the right.

    Attributes:
        clean: The clean image as the makers' processor resizes it.
        patch: The region's clean pixels.
        extent: The region's true height and width.
        rows, columns: The part of the resize that takes the region to the model's input.
        cells, weights: The cells to compute, and each one's share of the pooled feature; padding has none.
        epsilon: The budget of each channel.
        unrounded: Where given, the model sees each candidate as it would see the saved bytes.
    """

    clean: UInt8[ArrayLike, "size size 3"]
    patch: UInt8[ArrayLike, "height width 3"]
    extent: Int[np.ndarray, "2"]
    rows: Float[ArrayLike, "size height"]
    columns: Float[ArrayLike, "size width"]
    cells: Int[np.ndarray, " cells"]
    weights: Float[np.ndarray, " cells"]
    epsilon: Float[ArrayLike, "3"]
    unrounded: Unrounded | None
    stays_in_range: bool = static()

    def bounds(self) -> Bounds:
        """The feasible perturbations."""
        patch = jnp.asarray(self.patch, jnp.float32) / 255
        row, column, _ = jnp.indices(patch.shape, sparse=True)
        bounds = Bounds.around(patch, self.epsilon, (row < self.extent[0]) & (column < self.extent[1]))
        return bounds if self.stays_in_range else Bounds(bounds.radius, -bounds.radius, bounds.radius)

    def model_input(self, delta: Array) -> Float[Array, "size size 3"]:
        """The changed image at the model's size. The resize is linear, so only the change goes through it."""
        if self.unrounded is not None:
            levels = _through(jnp.round if self.stays_in_range else jnp.floor, delta * 255)
            across = _through(_byte, self.unrounded.across + self._across(levels)) - _byte(self.unrounded.across)
            return _through(_byte, self.unrounded.down + self._down(across)) / 255
        pixels = jnp.asarray(self.clean, jnp.float32) / 255 + self._down(self._across(delta))
        if not self.stays_in_range:
            return pixels
        # The makers' resize clips its overshoot. Unlike `clip`, this keeps the whole gradient at exactly 0 and 1.
        return jnp.where(pixels < 0, 0, jnp.where(pixels > 1, 1, pixels))

    def _across(self, change: Array) -> Array:
        return jnp.einsum("hwc,xw->hcx", change, self.columns, precision="highest")

    def _down(self, change: Array) -> Array:
        return jnp.einsum("yh,hcx->yxc", self.rows, change, precision="highest")


def _byte(levels: ArrayLike) -> Array:
    return jnp.floor(levels + 0.5).clip(0, 255)


def _through(rounding: Callable[[Array], Array], x: Array) -> Array:
    """The value of `rounding(x)` with the gradient of `x`."""
    fixed = jax.lax.stop_gradient(x)
    return rounding(fixed) + (x - fixed)


def _unrounded(image: np.ndarray, top: int, bottom: int, below: tuple[int, int], size: int) -> Unrounded:
    def as_floats(pixels: np.ndarray, height: int) -> np.ndarray:
        planes = (Image.fromarray(pixels[..., channel].astype(np.float32)) for channel in range(3))
        return np.stack([np.asarray(plane.resize((size, height), Image.Resampling.BICUBIC)) for plane in planes], 2)

    across = as_floats(image[top:bottom], bottom - top).swapaxes(1, 2)
    return Unrounded(np.pad(across, (below, (0, 0), (0, 0))), as_floats(resize(image, size, len(image)), size))


def cell_weights(frame: Frame, grid: int) -> np.ndarray:
    """Each cell's share of the pooled feature."""
    weights = np.zeros(grid**2, np.float32)
    weights[frame.cells] = 1 / len(frame.cells)
    return weights


def make_problem(
    frame: Frame, edges: Edges, protocol: Pixels, size: int, grid: int, box_only: bool, rounded: bool
) -> Problem:
    """The problem of changing the pixels within `edges`, for a loss that reads all cells or `box_only`."""
    left, top, right, bottom = edges
    height, width, _ = frame.image.shape
    below, beside = ((0, bucket(length, size) - length) for length in (bottom - top, right - left))
    weights = cell_weights(frame, grid)
    count = cell_bucket(len(frame.cells), grid) if box_only else grid**2
    cells = np.sort(np.argsort(-weights, stable=True)[:count]).astype(np.int32)
    return Problem(
        clean=resize(frame.image, size, size),
        patch=np.pad(frame.image[top:bottom, left:right], (below, beside, (0, 0))),
        extent=np.array([bottom - top, right - left], np.int32),
        rows=np.pad(resize_matrix(height, size, top, bottom), ((0, 0), below)),
        columns=np.pad(resize_matrix(width, size, left, right), ((0, 0), beside)),
        cells=cells,
        weights=weights[cells],
        epsilon=(protocol.levels / 255).astype(np.float32),
        unrounded=_unrounded(frame.image, top, bottom, below, size) if rounded else None,
        stays_in_range=protocol.stays_in_range,
    )
