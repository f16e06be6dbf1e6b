"""Smooth stand-ins for the built-in defences. Only their gradients are used (BPDA, Athalye et al., 2018).

Each works on grey levels, in a canvas that holds the image at its top left.
"""

from collections.abc import Callable
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from coevo_jax.defences.built_in import as_jpeg, shrunk
from coevo_jax.models.resizing import Banded, resize_matrix
from coevo_jax.search import pytree

Size = tuple[int, int]  # Height and width.

_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]], np.float32)
_DCT = (np.cos(np.outer(np.arange(8), np.arange(8) + 0.5) * np.pi / 8) / np.sqrt([8, *[4] * 7])[:, None]).astype("f4")


@pytree
class Filter:
    """A linear filter along each axis."""

    rows: Banded
    columns: Banded

    @classmethod
    def of(cls, matrix: Callable[[int], np.ndarray], size: Size, canvas: Size) -> Self:
        """`matrix` gives the square matrix for an axis of some length."""
        padded = (np.pad(matrix(length), (0, room - length)) for length, room in zip(size, canvas, strict=True))
        return cls(*(Banded.of(one.astype(np.float32)) for one in padded))

    def __call__(self, levels: Array) -> Array:
        return self.rows(self.columns(levels, 1), 0)


def _blur(sigma: float, size: Size, canvas: Size) -> Filter:
    def matrix(length: int) -> np.ndarray:
        distances = np.abs(np.subtract.outer(*[np.arange(length, dtype=np.float32)] * 2))
        taps = np.exp(-0.5 * np.square((distances / sigma).clip(max=4))) * (distances <= 3 * sigma)
        return np.asarray(taps / taps.sum(axis=1, keepdims=True))

    return Filter.of(matrix, size, canvas)


def _rescale(factor: float, size: Size, canvas: Size) -> Filter:
    def matrix(length: int) -> np.ndarray:
        small = shrunk(length, factor)
        return np.asarray(resize_matrix(small, length, 0, small) @ resize_matrix(length, small, 0, length))

    return Filter.of(matrix, size, canvas)


@pytree
class Jpeg:
    """JPEG's colour space, halved chroma and cosine transform, with its rounding averaged over Gaussian noise.

    A coarsely rounded coefficient then has a gradient only where a step could take it across a threshold.

    Attributes:
        tables: The rounding steps for luma and for chroma.
        noise: Its standard deviation in grey levels, about the size of a step.
    """

    tables: Float[np.ndarray, "2 8 8"]
    noise: float = 4.0

    @classmethod
    def of(cls, quality: float, size: Size, canvas: Size) -> Self:
        tables = as_jpeg(np.zeros((1, 1, 3), np.uint8), quality).quantization
        return cls(np.array([tables[0], tables[1]], np.float32).reshape(2, 8, 8))

    def __call__(self, levels: Array) -> Array:
        height, width, _ = levels.shape
        planes = jnp.pad(levels - 128, ((0, -height % 16), (0, -width % 16), (0, 0))) @ _TO_YCBCR.T
        luma, chroma = planes[..., :1], planes[..., 1:]
        halved = chroma.reshape(len(chroma) // 2, 2, -1, 2, 2).mean(axis=(1, 3))
        chroma = _doubled(_doubled(self._rounded(halved, self.tables[1])).swapaxes(0, 1)).swapaxes(0, 1)
        planes = jnp.concatenate([self._rounded(luma, self.tables[0]), chroma], axis=2)
        return (planes @ np.linalg.inv(_TO_YCBCR).T + 128)[:height, :width]

    def _rounded(self, planes: Array, steps: np.ndarray) -> Array:
        """Rounding takes a sawtooth away, and the noise damps each wave of that."""
        blocks = planes.reshape(len(planes) // 8, 8, -1, 8, planes.shape[2])
        found = jnp.einsum("ui,aibjc,vj->abcuv", _DCT, blocks, _DCT)
        spread = jnp.maximum(self.noise / steps, 0.125)  # From here on, four waves are enough.
        waves = (
            (-1) ** n / (np.pi * n) * jnp.exp(-2 * (np.pi * n * spread) ** 2) * jnp.sin(2 * np.pi * n * found / steps)
            for n in range(1, 5)
        )
        return jnp.einsum("ui,abcuv,vj->aibjc", _DCT, found + steps * sum(waves), _DCT).reshape(planes.shape)


def _doubled(planes: Array) -> Array:
    """Twice the rows, interpolated as by libjpeg."""
    padded = jnp.concatenate([planes[:1], planes, planes[-1:]])
    return jnp.stack([3 * planes + padded[:-2], 3 * planes + padded[2:]], axis=1).reshape(-1, *planes.shape[1:]) / 4


STAND_INS: dict[str, Callable[[float, Size, Size], Filter | Jpeg]] = {
    "jpeg": Jpeg.of,
    "blur": _blur,
    "rescale": _rescale,
}
