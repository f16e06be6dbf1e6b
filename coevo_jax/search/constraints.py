"""The sets that candidates must stay in."""

import functools
from collections.abc import Callable
from typing import Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from coevo_jax.search import ranges
from coevo_jax.search.trees import pytree


@runtime_checkable
class Constraint(Protocol):
    """A feasible set around zero."""

    @property
    def radius(self) -> Array:
        """How far each coordinate may move, in one candidate's shape. Random changes scale with it."""

    def project(self, candidates: Array) -> Array:
        """The nearest feasible points. Leading axes are batch axes."""


@pytree
class Bounds:
    """Each coordinate between `lower` and `upper`: the budget, the mask and the pixel range in one."""

    radius: Array
    lower: Array
    upper: Array

    def __check_init__(self) -> None:
        _require_radius(self, "Bounds.around(pixels, epsilon) makes one")
        if ranges.fails(np.less_equal, self.lower, self.upper):
            raise ValueError("Bounds.lower must not be above Bounds.upper")

    @classmethod
    def around(cls, pixels: ArrayLike, epsilon: ArrayLike, mask: ArrayLike = 1) -> "Bounds":
        """Changes of at most `epsilon` where `mask` is 1 that keep `pixels` inside [0, 1]."""
        if not jnp.issubdtype(jnp.result_type(pixels), jnp.floating):
            raise TypeError(f"pixels must be floats in [0, 1], not {jnp.result_type(pixels)}: divide bytes by 255")
        if ranges.fails(_in_unit_range, pixels):
            raise ValueError("pixels must lie in [0, 1]: neither normalised nor in [0, 255]")
        if ranges.fails(_in_unit_range, epsilon):
            raise ValueError("epsilon must lie in [0, 1]: 8 grey levels are 8/255")
        if ranges.fails(lambda mask: (mask == 0) | (mask == 1), mask):
            raise ValueError("the mask must hold only 0 and 1. For a budget that varies, give epsilon as an array")
        pixels = jnp.asarray(pixels)
        pixels = pixels.astype(jnp.promote_types(pixels.dtype, jnp.float32))  # Half precision loses small steps.
        radius = jnp.broadcast_to(jnp.multiply(epsilon, mask), pixels.shape).astype(pixels.dtype)
        return cls(radius, jnp.maximum(-radius, -pixels), jnp.minimum(radius, 1 - pixels))

    def project(self, candidates: Array) -> Array:
        """The projection and the mask of Eqs. 14, 16 and 17."""
        return jnp.clip(candidates, self.lower, self.upper)


@pytree
class Ball:
    """Candidates whose L2 norm, over all their axes, is at most the radius. It knows no pixel range.

    `radius` has one candidate's shape, as in `jnp.full(pixels.shape, 0.2)`. It may be 0 where nothing may change.
    """

    radius: Array

    def __check_init__(self) -> None:
        advice = "Ball(jnp.full(pixels.shape, 0.2)) has the radius 0.2"
        _require_radius(self, advice)
        if not self.radius.ndim or ranges.fails(lambda radius: (radius == 0) | (radius == radius.max()), self.radius):
            raise ValueError(f"Ball.radius must repeat one number over a candidate's shape: {advice}")

    def project(self, candidates: Array) -> Array:
        """The projection of Eqs. 2, 6 and 7."""
        candidates = jnp.where(self.radius > 0, candidates, 0)
        length = jnp.linalg.vector_norm(candidates, axis=tuple(range(-self.radius.ndim, 0)), keepdims=True)
        return jnp.where(length > self.radius, candidates * self.radius / length, candidates)


@pytree
class BoundedBall(Ball):
    """A `Ball` that also keeps each coordinate between `lower` and `upper`, such as the pixel range."""

    lower: Array
    upper: Array

    def project(self, candidates: Array) -> Array:
        """The nearest feasible point is the candidate scaled down and then clipped."""
        one = functools.partial(self._longest, self._clip, most=1.0, length=self.radius.max())
        return jax.vmap(one)(candidates.reshape(-1, *self.radius.shape)).reshape(candidates.shape)

    def rounded(self, candidate: Array, unit: float, *, may_grow: bool = True) -> Array:
        """A feasible candidate in whole multiples of `unit`, scaled so that rounding leaves it as long as it was.

        Plain rounding would leave the ball, or else wipe out a change that is thinly spread. The bounds must be whole.
        Without `may_grow` it is only ever scaled down.
        """
        # The sum of the squares is rounded too, so keep clear of the radius.
        length = jnp.minimum(jnp.linalg.vector_norm(candidate), (1 - 1e-4) * self.radius.max())
        most = jnp.maximum(16, unit / (jnp.abs(candidate).max() + 1e-12)) if may_grow else 1.0
        return self._longest(lambda x: unit * jnp.round(self._clip(x) / unit), candidate, most, length)

    def _clip(self, candidate: Array) -> Array:
        return jnp.where(self.radius > 0, candidate.clip(self.lower, self.upper), 0)

    @staticmethod
    def _longest(shaped: Callable[[Array], Array], candidate: Array, most: ArrayLike, length: Array) -> Array:
        """`shaped(scale * candidate)` for the largest scale up to `most` at which that is within `length`."""

        def halve(step: Array, scale: Array) -> Array:
            larger = jnp.minimum(scale + most / 2.0**step, most)
            return jnp.where(jnp.linalg.vector_norm(shaped(larger * candidate)) <= length, larger, scale)

        return shaped(jax.lax.fori_loop(0, 24, halve, jnp.zeros((), candidate.dtype)) * candidate)


def steepest(gradient: Array, constraint: Constraint) -> Array:
    """The step of the budget's full size that climbs most: along the gradient in a `Ball`, and else along its sign."""
    if not isinstance(constraint, Ball):
        return constraint.radius * jnp.sign(gradient)
    gradient = jnp.where(constraint.radius > 0, gradient, 0)
    gradient /= jnp.maximum(jnp.abs(gradient).max(), jnp.finfo(gradient.dtype).tiny)  # Its square must not vanish.
    return constraint.radius * gradient / jnp.maximum(jnp.linalg.vector_norm(gradient), 1)


def _require_radius(constraint: Constraint, advice: str) -> None:
    radius = constraint.radius
    if not (isinstance(radius, np.ndarray | Array) and jnp.issubdtype(radius.dtype, jnp.floating)):
        raise TypeError(f"{type(constraint).__name__}.radius must be a float array in a candidate's shape: {advice}")
    ranges.within(constraint, "radius")


def _in_unit_range(values: np.ndarray) -> np.ndarray:
    return (values >= 0) & (values <= 1)
