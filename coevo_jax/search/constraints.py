"""The sets that candidates must stay in."""

from typing import Protocol, runtime_checkable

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


def _require_radius(constraint: Constraint, advice: str) -> None:
    radius = constraint.radius
    if not (isinstance(radius, np.ndarray | Array) and jnp.issubdtype(radius.dtype, jnp.floating)):
        raise TypeError(f"{type(constraint).__name__}.radius must be a float array in a candidate's shape: {advice}")
    ranges.within(constraint, "radius")


def _in_unit_range(values: np.ndarray) -> np.ndarray:
    return (values >= 0) & (values <= 1)
