"""Where the tokens of a local pass lie in each of DaViT's stages. The tables are made on the host, once a sample."""

import math
from typing import Any

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Int

from coevo_jax.models.layers import PatchConv
from coevo_jax.models.local import Area, Selection
from coevo_jax.search import pytree


@pytree
class StageArea(Area):
    """The tokens of one stage that lie under the active cells, row by row.

    Attributes:
        inputs, pieces: The tokens of the stage before, and those of them that each piece of the strided convolution
            reads. The first stage has neither, since it reads the whole image.
        neighbours: For each tap of a 3 x 3 kernel, the row that it reads, as in `ops.stencil`.
        windows: The windows that hold the tokens, filled up with others.
        places: Takes the tokens to their places in those windows.
    """

    inputs: Selection | None
    pieces: tuple[Selection, ...]
    neighbours: Int[ArrayLike, "9 tokens"]
    windows: Int[ArrayLike, " windows"]
    places: Selection


@pytree
class TowerArea(Area):
    """The active cells, and their tokens in each stage."""

    stages: tuple[StageArea, ...]


def most_windows(cells: int, scale: int, window: int, side: int) -> int:
    """How many windows a square of `cells` can touch, in a stage with `side` tokens a side and `scale` to a cell's."""
    length = math.ceil(math.sqrt(cells)) * scale + window - math.gcd(scale, window)
    return math.ceil(min(length, side) / window) ** 2


def windows_of(rows: Any, columns: Any, window: int, side: int) -> Any:
    """The number of the window that holds each token."""
    return rows // window * math.ceil(side / window) + columns // window


def tower_area(cells: np.ndarray, convs: list[PatchConv], sides: list[int], window: int) -> TowerArea:
    """For a mask of the last stage's cells, whose tokens must fit `most_windows` in every stage."""
    stages: list[StageArea] = []
    before = np.empty((0, 0), np.int32)
    for conv, side in zip(convs, sides, strict=True):
        scale = side // len(cells)
        rows, columns = np.nonzero(cells.repeat(scale, axis=0).repeat(scale, axis=1))
        count = len(rows)
        tokens = Selection.of(rows * side + columns, side**2)
        slots = np.reshape(tokens.inverse, (side, side))
        around = np.pad(slots, 1, constant_values=count)
        own = windows_of(rows, columns, window, side)
        untouched = np.bincount(own, minlength=math.ceil(side / window) ** 2) == 0
        windows = np.argsort(untouched, stable=True)[: most_windows(int(cells.sum()), scale, window, side)]
        places = (np.unique(own, return_inverse=True)[1] * window + rows % window) * window + columns % window
        from_windows = Selection.of(places, len(windows) * window**2)
        stages.append(
            StageArea(
                tokens=tokens,
                inputs=stages[-1].tokens if stages else None,
                pieces=conv.pieces(rows, columns, before, np.size(stages[-1].tokens.index)) if stages else (),
                neighbours=np.stack([around[rows + i, columns + j] for i in range(3) for j in range(3)]),
                windows=windows.astype(np.int32),
                places=Selection(from_windows.inverse, from_windows.index),
            )
        )
        before = slots
    return TowerArea(stages[-1].tokens, tuple(stages))
