"""The threat models: what may change, by how much, and how the result becomes bytes."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np

from coevo_jax.data.images import resize
from coevo_jax.data.samples import Box, pixel_bounds
from coevo_jax.engine.geometry import covered_cells
from coevo_jax.errors import InputError, SearchError
from coevo_jax.objectives.passes import L2_HALVINGS
from coevo_jax.settings import Settings, grey_levels

Edges = tuple[int, int, int, int]
Grids = Callable[[int, int], list[np.ndarray]]  # As `Encoder.grids`.


@dataclasses.dataclass(frozen=True)
class Frame:
    """The image that is changed, the box's pixels in it (left, top, right, bottom) and the cells that are pooled.

    A cell goes by the number of its token, and `grids` says where each of those lies.
    """

    image: np.ndarray
    edges: Edges
    cells: np.ndarray
    grids: list[np.ndarray]

    @property
    def tokens(self) -> int:
        """How many the model makes of the image."""
        return sum(grid.size for grid in self.grids)


class Pixels:
    """The change is made on the original's pixels, in whole grey levels."""

    stays_in_range = True
    norm = "linf"

    def __init__(self, epsilon: float, std: Sequence[float]) -> None:
        self.levels = np.full(3, float(grey_levels(epsilon)))

    def budget(self) -> str:
        """The budget in words."""
        return f"Budget: {self.levels[0]:g} of 255 grey levels."

    def frame(self, original: np.ndarray, box: Box, size: int, grids: Grids) -> Frame:
        """Place a sample for a model with input `size`."""
        height, width, _ = original.shape
        its = grids(width, height)
        cells = np.concatenate([grid.flat[covered_cells(box, width, height, grid.shape)] for grid in its])
        return Frame(original, pixel_bounds(box, width, height), cells, its)

    def whole_levels(self, change: np.ndarray) -> np.ndarray:
        """A change in grey levels as it is saved."""
        return np.rint(change)

    def allows(self, change: np.ndarray) -> bool:
        """Whether a change in grey levels is within the budget."""
        return bool((np.abs(change) <= self.levels + 1e-3).all())

    def size(self, image: np.ndarray, original: np.ndarray) -> float:
        """The least budget, in grey levels, that allows the image."""
        return int((np.maximum(image, original) - np.minimum(image, original)).max())

    def between(self, failed: float, held: float) -> "Pixels | None":
        """The next budget to try, in the search for the smallest. None once that is known."""
        return Pixels((failed + held) // 2 / 255, ()) if held - failed > 1 else None


class Euclidean(Pixels):
    """`--norm l2`: `levels` bounds the length of the whole change."""

    norm = "l2"

    def __init__(self, epsilon: float, std: Sequence[float]) -> None:
        self.levels = np.full(3, 255 * epsilon)

    def budget(self) -> str:
        return f"Budget: an L2 length of {self.levels[0] / 255:g}, with pixels in [0, 1]."

    def allows(self, change: np.ndarray) -> bool:
        return _length(self.whole_levels(change)) <= float(self.levels[0])

    def size(self, image: np.ndarray, original: np.ndarray) -> float:
        return _length(np.subtract(image, original, dtype=np.int16))

    def between(self, failed: float, held: float) -> Pixels | None:
        known = held - failed <= max(0.05 * held, self.levels[0] / 2**L2_HALVINGS)
        return None if known else Euclidean((failed + held) / 2 / 255, ())


def _length(change: np.ndarray) -> float:
    return math.sqrt(np.einsum("ijk,ijk->", change, change, dtype=np.float64))


class Crossvlad(Pixels):
    """As the benchmark's code: epsilon bounds the normalised input, and the pixel range is enforced only at saving."""

    stays_in_range = False

    def __init__(self, epsilon: float, std: Sequence[float]) -> None:
        self.levels = 255 * epsilon * np.asarray(std)

    def budget(self) -> str:
        return (
            f"Budget: about {self.levels.mean():.1f} of 255 grey levels, as epsilon bounds the normalised input. "
            f"Truncation to bytes makes that up to {np.ceil(self.levels.max()):g}."
        )

    def frame(self, original: np.ndarray, box: Box, size: int, grids: Grids) -> Frame:
        height, width, _ = original.shape
        scales = (size / width, size / height) * 2
        left, top, right, bottom = (min(max(int(v * s), 0), size) for v, s in zip(box.corners, scales, strict=True))

        def lines(start: int, end: int, count: int) -> slice:
            return slice(-(-start * count // size), end * count // size + 1)

        its = grids(size, size)
        cells = np.concatenate(
            [grid[lines(top, bottom, len(grid)), lines(left, right, grid.shape[1])].ravel() for grid in its]
        )
        if not (len(cells) and left < right and top < bottom):
            raise InputError("the benchmark's rule gives this box no cell: it crosses no line of the token grid")
        return Frame(resize(original, size, size), (left, top, right, bottom), cells, its)

    def whole_levels(self, change: np.ndarray) -> np.ndarray:
        return np.floor(change)


PROTOCOLS = {"pixels": Pixels, "crossvlad": Crossvlad}


def make_protocol(settings: Settings, std: Sequence[float]) -> Pixels:
    """The one that checked settings name, for a model whose normalisation divides by `std`."""
    kind = Euclidean if settings.norm == "l2" else PROTOCOLS[settings.protocol]
    return kind(float(settings.epsilon), std)


def apply_change(protocol: Pixels, image: np.ndarray, edges: Edges, delta: np.ndarray) -> np.ndarray:
    """The bytes to save. `delta` is in [0, 1] units, padded to its bucket, and is checked rather than trusted."""
    left, top, right, bottom = edges
    change = delta[: bottom - top, : right - left] * 255
    if not protocol.allows(change) or np.count_nonzero(change) != np.count_nonzero(delta):
        raise SearchError("the search left its budget or its region")
    changed = image.copy()
    changed[top:bottom, left:right] = (image[top:bottom, left:right] + protocol.whole_levels(change)).clip(0, 255)
    return changed
