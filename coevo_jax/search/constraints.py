"""The sets that candidates must stay in."""

from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from coevo_jax.search.trees import pytree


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

    @classmethod
    def around(cls, pixels: ArrayLike, epsilon: ArrayLike, mask: ArrayLike = 1) -> "Bounds":
        """Changes of at most `epsilon` where `mask` is 1 that keep `pixels` inside [0, 1]."""
        if not jnp.issubdtype(jnp.result_type(pixels), jnp.floating):
            raise TypeError(f"pixels must be floats in [0, 1], not {jnp.result_type(pixels)}: divide bytes by 255")
        if _known_outside_unit_range(pixels):
            raise ValueError("pixels must lie in [0, 1]: neither normalised nor in [0, 255]")
        if _known_outside_unit_range(epsilon):
            raise ValueError("epsilon must lie in [0, 1]: 8 grey levels are 8/255")
        pixels = jnp.asarray(pixels)
        pixels = pixels.astype(jnp.promote_types(pixels.dtype, jnp.float32))  # Half precision loses small steps.
        radius = jnp.broadcast_to(jnp.multiply(epsilon, mask), pixels.shape).astype(pixels.dtype)
        return cls(radius, jnp.maximum(-radius, -pixels), jnp.minimum(radius, 1 - pixels))

    def project(self, candidates: Array) -> Array:
        """The projection and the mask of Eqs. 14, 16 and 17."""
        return jnp.clip(candidates, self.lower, self.upper)


@pytree
class Ball:
    """Vectors no longer than the radius, which `radius` repeats for each coordinate."""

    radius: Array

    def project(self, candidates: Array) -> Array:
        """The projection of Eqs. 2, 6 and 7."""
        length = jnp.linalg.norm(candidates, axis=-1, keepdims=True)
        return jnp.where(length > self.radius, candidates * self.radius / length, candidates)


def _known_outside_unit_range(values: ArrayLike) -> bool:
    """Under a transformation the values are not known, and pass."""
    return not isinstance(values, jax.core.Tracer) and not 0 <= np.min(values) <= np.max(values) <= 1
