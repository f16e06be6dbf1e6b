"""One sample as arrays of a few fixed shapes, so that photographs of many sizes share a compiled program."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int, UInt8

from coevo_jax.engine.defended import Defended
from coevo_jax.engine.geometry import active_cells, bucket, cell_bucket, touched_cells
from coevo_jax.engine.protocols import Edges, Frame, Pixels
from coevo_jax.methods import Method
from coevo_jax.models.encoder import Encoder
from coevo_jax.models.local import Area
from coevo_jax.models.preprocessing import FAINT, Preprocessor, Region, straight_through
from coevo_jax.search import Ball, BoundedBall, Bounds, Constraint, checks, pytree, static


@pytree
class _Narrowed:
    """A method's own feasible set, held within the run's."""

    radius: Array
    own: Constraint
    run: Constraint

    def project(self, candidates: Array) -> Array:
        projected = self.own.project(candidates)
        checks.same_arrays(self.own.project, "the candidates", projected, candidates)
        return self.run.project(projected)


@pytree
class _NarrowedBall(_Narrowed, Ball):
    """The same where the steps are to follow the gradient, not its sign."""


@pytree
class Problem:
    """The perturbation covers only the region, padded at the bottom and the right.

    Attributes:
        patch: The region's clean pixels.
        extent: The region's true height and width.
        cells, weights: The cells to compute, and each one's share of the pooled feature; padding has none.
        epsilon: The budget of each channel.
        tokens: How many the model makes of the image.
        area: The tokens of local passes, if it is searched by those.
        narrow: The method's `constraint`.
        draws: Those of a random defence that each measurement averages over.
        dithers: Whether `as_saved` rounds each value at a threshold of its own.
    """

    preprocessor: Preprocessor | Defended
    patch: UInt8[ArrayLike, "height width 3"]
    extent: Int[np.ndarray, "2"]
    cells: Int[np.ndarray, " cells"]
    weights: Float[np.ndarray, " cells"]
    epsilon: Float[ArrayLike, "3"]
    tokens: int = static()
    stays_in_range: bool = static()
    area: Area | None = None
    norm: str = static(default="linf")
    narrow: Callable[[Constraint, Array], Constraint] | None = static(default=None)
    draws: int = static(default=1)
    dithers: bool = static(default=False)

    def bounds(self) -> Constraint:
        """The feasible perturbations."""
        budget = self._budget()
        if self.narrow is None:
            return budget
        own = self.narrow(budget, jnp.asarray(self.patch, jnp.float32) / 255)
        checks.instance("what Method.constraint gives", own, Constraint, "a Constraint, with radius and project")
        checks.same_arrays(self.narrow, "the radius", own.radius, budget.radius)
        if self.norm == "l2":  # Steps are shares of the whole length, whatever each coordinate may do.
            return _NarrowedBall(jnp.where(own.radius > 0, budget.radius, 0), own, budget)
        return _Narrowed(jnp.minimum(own.radius, budget.radius), own, budget)

    @property
    def rounds_plainly(self) -> bool:
        """Whether `as_saved` has nothing to do."""
        return self.norm != "l2" and not self.dithers

    def as_saved(self, delta: Array) -> Array:
        """The change in whole grey levels, where plain rounding would not do. The gradient passes unchanged.

        Under L2 that could leave the budget. With `dithers` a step of a tenth of a level moves a tenth of the pixels at
        once, and not all of them five steps later.
        """
        if self.rounds_plainly:
            return delta
        if self.norm == "l2":
            rounded = self._budget().rounded(jax.lax.stop_gradient(delta), 1 / 255, may_grow=self.narrow is None)
        else:
            offsets = jax.random.uniform(jax.random.key(0), delta.shape, minval=-0.499, maxval=0.499)
            rounded = jnp.round(255 * delta + offsets) / 255
        return straight_through(rounded, delta)

    def _budget(self) -> Any:
        patch = jnp.asarray(self.patch, jnp.float32) / 255
        row, column, _ = jnp.indices(patch.shape, sparse=True)
        mask = (row < self.extent[0]) & (column < self.extent[1])
        if self.norm == "l2":
            return BoundedBall(jnp.broadcast_to(jnp.multiply(self.epsilon, mask), patch.shape), -patch, 1 - patch)
        bounds = Bounds.around(patch, self.epsilon, mask)
        return bounds if self.stays_in_range else Bounds(bounds.radius, -bounds.radius, bounds.radius)


def cell_weights(frame: Frame) -> np.ndarray:
    """Each cell's share of the pooled feature."""
    weights = np.zeros(frame.tokens, np.float32)
    weights[frame.cells] = 1 / len(frame.cells)
    return weights


def make_problem(
    frame: Frame,
    edges: Edges,
    protocol: Pixels,
    model: Encoder,
    method: Method,
    defence: str | None = None,
    draws: int = 1,
    *,
    bisected: bool = False,
) -> Problem:
    """The problem of changing the pixels within `edges`. If the budget is `bisected`, it also serves smaller ones."""
    left, top, right, bottom = edges
    extent = bottom - top, right - left
    covered = frame.image.shape[:2] if defence else extent
    below, beside = (bucket(length, model.size) - own for length, own in zip(covered, extent, strict=True))
    faint = protocol.norm == "linf" and (bisected or bool(protocol.levels.max() <= FAINT))
    region = Region(frame.image, edges, (below, beside), protocol.stays_in_range, faint)
    preprocessor = functools.partial(
        model.preprocessor.of, size=model.size, rounded=bool(defence) or method.needs.rounded_candidates
    )
    weights = cell_weights(frame)
    count = cell_bucket(len(frame.cells), frame.tokens) if method.loss.box_only else frame.tokens
    cells = np.sort(np.argsort(-weights, stable=True)[:count]).astype(np.int32)
    return Problem(
        preprocessor=Defended.of(defence, region, preprocessor) if defence else preprocessor(region),
        patch=np.pad(frame.image[top:bottom, left:right], ((0, below), (0, beside), (0, 0))),
        extent=np.array(extent, np.int32),
        cells=cells,
        weights=weights[cells],
        epsilon=(protocol.levels / 255).astype(np.float32),
        tokens=frame.tokens,
        stays_in_range=protocol.stays_in_range,
        norm=protocol.norm,
        narrow=method.constraint,
        draws=draws,
        # A method's own constraint may tie values together, which their own thresholds would undo.
        dithers=method.needs.rounded_candidates and protocol.stays_in_range and method.constraint is None,
    )


def make_local(problem: Problem, frame: Frame, model: Encoder, method: Method) -> tuple[Problem, float]:
    """The same problem for local passes, and the share of the cells that they compute."""
    height, width, _ = frame.image.shape
    needed = np.zeros(frame.tokens, bool)
    for grid in frame.grids:
        needed[grid] = touched_cells(frame.edges, width, height, grid.shape)
    needed[frame.cells] = True
    squares = needed.reshape(-1, model.grid, model.grid)
    filled = functools.partial(active_cells, windows=model.windows, among_tiles=len(squares) > 1)
    active = np.concatenate([filled(square) if square.any() else square for square in squares])
    cells = np.flatnonzero(active | (not method.loss.box_only)).astype(np.int32)
    weights = cell_weights(frame)[cells]
    return dataclasses.replace(problem, cells=cells, weights=weights, area=model.area(active)), float(active.mean())
