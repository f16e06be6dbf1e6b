"""How Idefics3's processor makes tiles of an image: exactly, and as a differentiable map of a change."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int, UInt8
from PIL import Image

from coevo_jax.models.preprocessing import Region, saved_levels, to_byte
from coevo_jax.models.resizing import LANCZOS, Banded, resize_matrix
from coevo_jax.search import pytree, static
from coevo_jax.settings import MAX_EDGE

Size = tuple[int, int]  # Height and width.
Squares = UInt8[np.ndarray, "tiles size size 3"]
_FIXED_POINT = 2.0**22  # Pillow's weights are whole multiples of its inverse.


@dataclasses.dataclass(frozen=True)
class Tiling:
    """The image is scaled to `longest_edge`, stretched to whole tiles of `size`, and cut up row by row.

    If that gives several tiles, an overview follows them: all of them, shrunk to one.
    """

    size: int
    longest_edge: int
    splits: bool

    def sizes(self, width: int, height: int) -> list[Size]:
        """The image's size after each resize. The arithmetic is the processor's, since its rounding decides tiles."""
        edge, wide, ratio = self.longest_edge, width >= height, width / height
        short = int(edge / ratio if wide else edge * ratio)
        short = max(short + short % 2, 1)
        height, width = (short, edge) if wide else (edge, short)
        if max(width, height) > MAX_EDGE:
            height, width = (max(side, 1) for side in _scaled(width, height, MAX_EDGE))
        edge = math.ceil(max(width, height) / self.size) * self.size
        rows, columns = (math.ceil(side / self.size) for side in _scaled(width, height, edge))
        if not self.splits or rows * columns == 1:
            return [(height, width), (self.size, self.size)]
        return [(height, width), (rows * self.size, columns * self.size), (self.size, self.size)]

    def layout(self, width: int, height: int) -> tuple[int, int]:
        """The rows and the columns of tiles."""
        height, width = self.sizes(width, height)[1]
        return height // self.size, width // self.size

    def exact(self, image: np.ndarray) -> Squares:
        """The processor's tiles, before it normalises them."""
        stages = [image]
        for size in self.sizes(image.shape[1], len(image)):
            stages.append(_resized(stages[-1], size))
        return np.concatenate([_cut(stage, self.size) for stage in stages[2:]])


def _scaled(width: int, height: int, edge: int) -> Size:
    ratio = width / height
    return (int(edge / ratio), edge) if width >= height else (edge, int(edge * ratio))


def _resized(pixels: np.ndarray, size: Size) -> np.ndarray:
    return np.asarray(Image.fromarray(pixels).resize(size[::-1], Image.Resampling.LANCZOS))


def _cut(image: Any, size: int) -> Any:
    height, width, channels = image.shape
    tiles = image.reshape(height // size, size, width // size, size, channels).swapaxes(1, 2)
    return tiles.reshape(-1, size, size, channels)


@pytree
class Tiles:
    """An image of which only some tiles can change.

    Attributes:
        changing: The numbers of those tiles.
        others: The tokens of the others, and zeros in place of theirs.
    """

    pixels: Float[Array, "tiles size size 3"]
    changing: Int[ArrayLike, " changing"]
    others: Float[ArrayLike, "tiles tokens width"]


@pytree
class _Pass:
    """A resize along one axis, after which Pillow rounds to bytes. `unrounded` is the clean image just before that."""

    matrix: Banded
    unrounded: Float[ArrayLike, "height width 3"]
    axis: int = static()

    def __call__(self, change: Array, to_bytes: Callable[[Array], Array]) -> Array:
        clean = jnp.asarray(self.unrounded)
        return to_bytes(clean + self.matrix(change, self.axis)) - to_bytes(clean)


@pytree
class TileView:
    """A `Preprocessor` for one sample. The resizes are linear, so only the change goes through them, in grey levels.

    Attributes:
        clean: The clean image's tiles.
        passes: Two for each resize. Sides are padded to whole tiles, so that photographs share a compiled program.
        changing, others: As in `Tiles`.
    """

    clean: UInt8[ArrayLike, "tiles size size 3"]
    passes: tuple[_Pass, ...]
    changing: Int[ArrayLike, " changing"]
    others: Float[ArrayLike, "tiles tokens width"]
    rounded: bool = static()
    in_range: bool = static()

    @classmethod
    def of(cls, region: Region, tiling: Tiling, encode: Callable[..., np.ndarray], *, rounded: bool) -> Self:
        """`encode(tiles, which)` gives the tokens of the tiles in a mask, and zeros for the others."""
        image, (left, top, right, bottom), padding, in_range, _ = region
        clean, spans, padded = tiling.exact(image), [(top, bottom), (left, right)], list(padding)
        reached, passes, changing = [np.ones(stop - start, bool) for start, stop in spans], [], []
        for size in tiling.sizes(image.shape[1], len(image)):
            for axis in (1, 0):
                matrix = resize_matrix(image.shape[axis], size[axis], *spans[axis], LANCZOS)
                matrix = np.rint(matrix * _FIXED_POINT) / _FIXED_POINT
                reached[axis] = matrix[:, reached[axis]].any(axis=1)
                spare = -size[axis] % tiling.size
                banded = Banded.of(np.pad(matrix, ((0, spare), (0, padded[axis]))))
                spans[axis], padded[axis] = (0, size[axis]), spare

                shape = (len(image), size[1]) if axis else size
                planes = [_resized(image[..., channel].astype(np.float32), shape) for channel in range(3)]
                unrounded = np.stack(planes, axis=2)[slice(*spans[0])]
                passes.append(_Pass(banded, np.pad(unrounded, ((0, padded[0]), (0, padded[1]), (0, 0))), axis))
                image = _resized(image, shape)
            if len(passes) > 2:
                changing += _cut(np.outer(*reached)[..., None], tiling.size).any(axis=(1, 2, 3)).tolist()
        others = encode(clean, ~np.array(changing))
        return cls(clean, tuple(passes), np.flatnonzero(changing).astype(np.int32), others, rounded, in_range)

    def __call__(self, delta: Array, key: Array) -> Tiles:
        change, changes = saved_levels(delta, self.in_range) if self.rounded else 255 * delta, []
        for across, down in zip(self.passes[::2], self.passes[1::2], strict=True):
            changes.append(change := down(across(change, self._to_bytes), self._to_bytes))
        clean = jnp.asarray(self.clean, jnp.float32)
        pixels = clean + jnp.concatenate([_cut(change, clean.shape[1]) for change in changes[1:]])
        return Tiles(pixels / 255, self.changing, self.others)

    def _to_bytes(self, levels: Array) -> Array:
        if self.rounded:
            return to_byte(levels)
        # Only the filter's overshoot is cut off. Flat white or black is within rounding, and keeps its gradient.
        return (
            jnp.where((levels < -0.5) | (levels > 255.5), levels.clip(-0.5, 255.5), levels) if self.in_range else levels
        )


@dataclasses.dataclass(frozen=True)
class Tiler:
    """What a port gives as its `preprocessor`. `encode` is as in `TileView.of`."""

    tiling: Tiling
    encode: Callable[..., np.ndarray]

    def exact(self, image: np.ndarray, size: int) -> Squares:
        """As `Preprocessor.exact`."""
        return self.tiling.exact(image)

    def of(self, region: Region, size: int, *, rounded: bool) -> TileView:
        """As `Preprocessor.of`."""
        return TileView.of(region, self.tiling, self.encode, rounded=rounded)
