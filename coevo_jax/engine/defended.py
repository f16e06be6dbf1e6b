"""A defence in front of a model's preprocessor. The value is the real defence's, and the gradient a stand-in's."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Int, UInt8

from coevo_jax import defences
from coevo_jax.engine.stand_ins import STAND_INS, Size
from coevo_jax.models.preprocessing import Preprocessor, Region, saved_levels, straight_through, to_byte
from coevo_jax.search import pytree, static
from coevo_jax.support import own_code


@pytree
class _Stage:
    """One defence on a canvas of grey levels.

    Attributes:
        stand_in: That of a built-in defence.
        size: The image's, for a user's JAX function. That sees no padding, and so is compiled for each size.
    """

    stage: defences.Stage = static()
    stand_in: Any = None
    size: Size | None = static(default=None)

    @classmethod
    def of(cls, stage: defences.Stage, size: Size, canvas: Size) -> Self:
        if stage.value is not None:
            return cls(stage, STAND_INS[stage.name](stage.value, size, canvas))
        return cls(stage, size=size if stage.defence.in_jax else None)

    def __call__(self, levels: Array, extent: ArrayLike, key: Array) -> Array:
        smooth = self.stand_in(levels) if self.stand_in else self._own(levels, key) if self.size else levels
        if self.stage.defence.on_bytes is None:
            return straight_through(jnp.round(smooth.clip(0, 255)), smooth)
        # Pillow and NumPy cannot be compiled, so the loop calls out to them.
        pixels, seed = jax.lax.stop_gradient(levels).astype(jnp.uint8), jax.random.bits(key, dtype=jnp.uint32)
        real = jax.pure_callback(self._on_host, pixels, pixels, extent, seed, vmap_method="sequential")
        return straight_through(real.astype(levels.dtype), smooth)

    def _own(self, levels: Array, key: Array) -> Array:
        image = tuple(map(slice, self.size or ()))
        with own_code.blamed(f"--defence {self.stage}"):
            return levels.at[image].set(255 * self.stage.in_jax(levels[image] / 255, key).astype(levels.dtype))

    def _on_host(self, canvas: Any, extent: Any, seed: Any) -> np.ndarray:
        canvas, image = np.array(canvas), tuple(map(slice, np.asarray(extent)))
        canvas[image] = self.stage(canvas[image], int(seed))
        return np.asarray(canvas)


@pytree
class Defended:
    """A defence may change any pixel, so the model's own preprocessor gets the whole image as its region.

    Attributes:
        canvas: The clean image, padded to the shape of a change, so that photographs of many sizes share a program.
        extent: The image's height and width.
        corner: The top and the left of the region that the search may change.
    """

    inner: Preprocessor
    stages: tuple[_Stage, ...]
    canvas: UInt8[ArrayLike, "height width 3"]
    extent: Int[np.ndarray, "2"]
    corner: Int[np.ndarray, "2"]
    in_range: bool = static()

    @classmethod
    def of(cls, defence: str, region: Region, preprocessor: Any) -> Self:
        """`preprocessor` makes the model's own for a region. With its padding, `region` must cover the image's size."""
        image, (left, top, right, bottom), (below, beside), in_range, _ = region
        size, canvas = (len(image), image.shape[1]), (bottom - top + below, right - left + beside)
        padding = canvas[0] - size[0], canvas[1] - size[1]
        return cls(
            inner=preprocessor(Region(image, (0, 0, size[1], size[0]), padding, True)),
            stages=tuple(_Stage.of(stage, size, canvas) for stage in defences.stages(defence)),
            canvas=np.pad(image, ((0, padding[0]), (0, padding[1]), (0, 0)), mode="edge"),
            extent=np.array(size, np.int32),
            corner=np.array([top, left], np.int32),
            in_range=in_range,
        )

    def __call__(self, delta: Array, key: Array) -> Any:
        clean = jnp.asarray(self.canvas, delta.dtype)
        levels = to_byte(clean + saved_levels(jnp.roll(delta, self.corner, axis=(0, 1)), self.in_range))
        inner_key, *keys = jax.random.split(key, 1 + len(self.stages))
        for stage, its_key in zip(self.stages, keys, strict=True):
            levels = stage(levels, self.extent, its_key)
        return self.inner((levels - clean) / 255, inner_key)
