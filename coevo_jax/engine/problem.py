"""One sample as arrays of a few fixed shapes, so that photographs of many sizes share a compiled program."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float, Int, UInt8

from coevo_jax.engine.geometry import active_cells, bucket, cell_bucket, touched_cells
from coevo_jax.engine.protocols import Edges, Frame, Pixels
from coevo_jax.methods import Method
from coevo_jax.models.encoder import Encoder
from coevo_jax.models.local import Area
from coevo_jax.models.preprocessing import Preprocessor, Region
from coevo_jax.search import Bounds, pytree, static


@pytree
class Problem:
    """The perturbation covers only the region, padded at the bottom and the right.

    Attributes:
        patch: The region's clean pixels.
        extent: The region's true height and width.
        cells, weights: The cells to compute, and each one's share of the pooled feature; padding has none.
        epsilon: The budget of each channel.
        area: The tokens of local passes, if it is searched by those.
    """

    preprocessor: Preprocessor
    patch: UInt8[ArrayLike, "height width 3"]
    extent: Int[np.ndarray, "2"]
    cells: Int[np.ndarray, " cells"]
    weights: Float[np.ndarray, " cells"]
    epsilon: Float[ArrayLike, "3"]
    stays_in_range: bool = static()
    area: Area | None = None

    def bounds(self) -> Bounds:
        """The feasible perturbations."""
        patch = jnp.asarray(self.patch, jnp.float32) / 255
        row, column, _ = jnp.indices(patch.shape, sparse=True)
        bounds = Bounds.around(patch, self.epsilon, (row < self.extent[0]) & (column < self.extent[1]))
        return bounds if self.stays_in_range else Bounds(bounds.radius, -bounds.radius, bounds.radius)


def cell_weights(frame: Frame, grid: int) -> np.ndarray:
    """Each cell's share of the pooled feature."""
    weights = np.zeros(grid**2, np.float32)
    weights[frame.cells] = 1 / len(frame.cells)
    return weights


def make_problem(frame: Frame, edges: Edges, protocol: Pixels, model: Encoder, method: Method) -> Problem:
    """The problem of changing the pixels within `edges`."""
    left, top, right, bottom = edges
    below, beside = (bucket(length, model.size) - length for length in (bottom - top, right - left))
    region = Region(frame.image, edges, (below, beside), protocol.stays_in_range)
    weights = cell_weights(frame, model.grid)
    count = cell_bucket(len(frame.cells), model.grid) if method.loss.box_only else model.grid**2
    cells = np.sort(np.argsort(-weights, stable=True)[:count]).astype(np.int32)
    return Problem(
        preprocessor=model.preprocessor.of(region, model.size, rounded=method.needs.rounded_candidates),
        patch=np.pad(frame.image[top:bottom, left:right], ((0, below), (0, beside), (0, 0))),
        extent=np.array([bottom - top, right - left], np.int32),
        cells=cells,
        weights=weights[cells],
        epsilon=(protocol.levels / 255).astype(np.float32),
        stays_in_range=protocol.stays_in_range,
    )


def make_local(problem: Problem, frame: Frame, model: Encoder, method: Method) -> tuple[Problem, float]:
    """The same problem for local passes, and the share of the cells that they compute."""
    height, width, _ = frame.image.shape
    needed = touched_cells(frame.edges, width, height, model.grid)
    needed.flat[frame.cells] = True
    active = active_cells(needed, model.windows)
    cells = np.flatnonzero(active | (not method.loss.box_only)).astype(np.int32)
    weights = cell_weights(frame, model.grid)[cells]
    return dataclasses.replace(problem, cells=cells, weights=weights, area=model.area(active)), float(active.mean())
