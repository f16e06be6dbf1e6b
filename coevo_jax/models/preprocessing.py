"""The view that a model has of a changed image: a differentiable map from the change to the model's input."""

from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, UInt8
from PIL import Image

from coevo_jax.data.images import resize
from coevo_jax.models.resizing import Banded, resize_matrix
from coevo_jax.search import pytree, static

FAINT = 2  # In grey levels. A change of at most so many is no larger than the resize's rounding errors.


class Region(NamedTuple):
    """The pixels of `image` that may change. A change has `padding` more rows and columns, which must not count.

    Attributes:
        in_range: Whether changes keep the pixels in [0, 1] and are rounded to the nearest byte when they are saved.
            Otherwise they may leave that range, and are truncated.
        faint: Whether the search may be for a rounded change of at most `FAINT` grey levels.
    """

    image: UInt8[np.ndarray, "height width 3"]
    edges: tuple[int, int, int, int]
    padding: tuple[int, int]
    in_range: bool
    faint: bool = False


class Preprocessor(Protocol):
    """A pytree for one sample. Samples whose arrays have the same shapes share a compiled program."""

    @staticmethod
    def exact(image: np.ndarray, size: int) -> np.ndarray:
        """The bytes that the model's own processor makes of an image, before it normalises them."""

    @classmethod
    def of(cls, region: Region, size: int, *, rounded: bool) -> Self:
        """With `rounded`, the model sees each change as it would see the saved bytes."""

    def __call__(self, delta: Array, key: Array) -> Array:
        """The model's input in [0, 1] for a change of the region. `key` is new in each generation."""


@pytree
class Unrounded:
    """An image in grey levels just before each of the two roundings of Pillow's resize.

    Attributes:
        across: The region's rows after the resize along them.
        down: The whole image after the resize down its columns.
    """

    across: Float[Any, "height size 3"]
    down: Float[Any, "size size 3"]


@pytree
class Stretch:
    """Pillow's bicubic resize to a square. It is linear, so only the change goes through it.

    Attributes:
        clean: The resized clean image.
        rows, columns: The part of the resize that takes the region to the model's input.
        secants: Whether a faint change's gradient is the slope between whole grey levels, roundings included. Where
            an image is shrunk, one pixel seldom moves a rounded value, and that slope would be mostly 0.
    """

    clean: UInt8[ArrayLike, "size size 3"]
    rows: Banded
    columns: Banded
    unrounded: Unrounded | None
    in_range: bool = static()
    secants: bool = static()

    @staticmethod
    def exact(image: np.ndarray, size: int) -> np.ndarray:
        return resize(image, size, size)

    @classmethod
    def of(cls, region: Region, size: int, *, rounded: bool) -> Self:
        image, (left, top, right, bottom), (below, beside), in_range, faint = region
        return cls(
            clean=cls.exact(image, size),
            rows=Banded.of(np.pad(resize_matrix(image.shape[0], size, top, bottom), ((0, 0), (0, below)))),
            columns=Banded.of(np.pad(resize_matrix(image.shape[1], size, left, right), ((0, 0), (0, beside)))),
            unrounded=_unrounded(image, top, bottom, (0, below), size) if rounded else None,
            in_range=in_range,
            secants=rounded and faint and max(image.shape[:2]) <= size,
        )

    def __call__(self, delta: Array, key: Array) -> Float[Array, "size size 3"]:
        if self.unrounded is not None:
            levels = saved_levels(delta, self.in_range)
            return (_with_secants if self.secants else Stretch.resized)(self, levels) / 255
        pixels = jnp.asarray(self.clean, jnp.float32) / 255 + self.rows(self.columns(delta, 1), 0)
        if not self.in_range:
            return pixels
        # Pillow's resize clips its overshoot. Unlike `clip`, this keeps the whole gradient at exactly 0 and 1.
        return jnp.where(pixels < 0, 0, jnp.where(pixels > 1, 1, pixels))

    def changed(self, levels: Array) -> Unrounded:
        """`unrounded`, for the image with this change in whole grey levels."""
        assert self.unrounded is not None
        across = self.unrounded.across + self.columns(levels, 1)
        return Unrounded(across, self.unrounded.down + self.rows(to_byte(across) - to_byte(self.unrounded.across), 0))

    def resized(self, levels: Array) -> Array:
        """The bytes that Pillow makes of that image. The gradient is that of the resize without rounding."""
        return to_byte(self.changed(levels).down)


def _secants(stretch: Stretch, levels: Array, cotangent: Array) -> Array:
    """Each pixel's slope over two grey levels, through both roundings, while all other pixels stay as they are.

    The two levels are those that lead from its change towards zero, or -1 to 1 if it has none.
    """
    image, moves = stretch.changed(levels), jnp.arange(-2.0, 3.0)[:, None, None, None]

    def shift(values: Array, change: Array) -> Array:
        return to_byte(values + change) - to_byte(values)

    # What it is worth to move each byte that lies between the two resizes.
    worth = stretch.rows.over_outputs(
        lambda rows, weights: cotangent[rows] * shift(image.down[rows], moves * weights[:, None, None])
    )

    def slope(columns: Array, weights: Array) -> Array:
        def gain(move: Array) -> Array:
            moved = shift(image.across[:, columns], move * weights[:, None]).clip(-2, 2)
            return jnp.where(moved == moves, worth[:, :, columns], 0).sum(axis=0)

        return gain(1 - jnp.sign(levels)) - gain(-1 - jnp.sign(levels))

    return stretch.columns.over_outputs(slope) / 2


def _backward(kept: tuple[Stretch, Array], cotangent: Array) -> tuple[None, Array]:
    """The secants let a search turn the rounding errors to its use. To a larger change they add only noise."""
    largest = jnp.abs(kept[1]).max()
    return None, jax.lax.cond(
        (largest > 0) & (largest <= FAINT),
        _secants,
        lambda stretch, levels, cotangent: jax.vjp(stretch.resized, levels)[1](cotangent)[0],
        *kept,
        cotangent,
    )


_with_secants = jax.custom_vjp(Stretch.resized)
_with_secants.defvjp(lambda stretch, levels: (stretch.resized(levels), (stretch, levels)), _backward)


def saved_levels(delta: Array, in_range: bool) -> Array:
    """A change in whole grey levels, as it is saved. The gradient passes unchanged."""
    return straight_through((jnp.round if in_range else jnp.floor)(delta * 255), delta * 255)


def to_byte(levels: Any) -> Array:
    """Grey levels as Pillow rounds them. The gradient passes unchanged."""
    return straight_through(jnp.floor(levels + 0.5).clip(0, 255), levels)


def straight_through(value: Array, x: Array) -> Array:
    """`value`, with the gradient of `x`."""
    return jax.lax.stop_gradient(value) + (x - jax.lax.stop_gradient(x))


def _unrounded(image: np.ndarray, top: int, bottom: int, below: tuple[int, int], size: int) -> Unrounded:
    def as_floats(pixels: np.ndarray, height: int) -> np.ndarray:
        planes = (Image.fromarray(pixels[..., channel].astype(np.float32)) for channel in range(3))
        return np.stack([np.asarray(plane.resize((size, height), Image.Resampling.BICUBIC)) for plane in planes], 2)

    across = as_floats(image[top:bottom], bottom - top)
    return Unrounded(np.pad(across, (below, (0, 0), (0, 0))), as_floats(resize(image, size, len(image)), size))
