"""Where a box lies in the model's input: its cells, and sizes padded to a few buckets."""

import math
from collections.abc import Callable

import numpy as np

from coevo_jax.data.samples import Box

Shape = int | tuple[int, ...]  # Of a grid: its side, or its rows and columns.

# The cells of a local pass, as the side of a square over the grid's. The second holds a box of a quarter of the image.
_ACTIVE_SIDES = (11 / 24, 13 / 24, 15 / 24, 18 / 24)
# For one tile of several, of which a box may touch only the rim. On a whole image so few cells weaken the search.
_RIM_SIDE = 9 / 24


def covered_cells(box: Box, width: int, height: int, grid: Shape) -> np.ndarray:
    """The cells, numbered row by row, that the box covers by half or more; failing that, those it covers most."""

    def shares(start: float, end: float, length: int, count: int) -> np.ndarray:
        edges = np.arange(count)
        return (np.minimum(edges + 1, end * count / length) - np.maximum(edges, start * count / length)).clip(0)

    (left, top, right, bottom), (rows, columns) = box.corners, np.broadcast_to(grid, 2)
    covered = np.outer(shares(top, bottom, height, rows), shares(left, right, width, columns))
    return np.flatnonzero(covered >= min(0.5, covered.max()) * (1 - 1e-9))


def active_cells(
    needed: np.ndarray,
    windows: Callable[[int], list[tuple[np.ndarray, int]]] = lambda count: [],
    *,
    among_tiles: bool = False,
) -> np.ndarray:
    """The mask of the cells that a local pass computes: the `needed` ones, and the nearest others to fill a bucket.

    The bucket is the smallest whose cells can stay within the limits of `windows`, which is as `Encoder.windows`.
    """
    grid = len(needed)
    places = np.indices(needed.shape).reshape(2, -1).T
    distances = np.square(places[:, None] - places[needed.ravel()]).sum(axis=2).min(axis=1)
    sides = (_RIM_SIDE, *_ACTIVE_SIDES) if among_tiles else _ACTIVE_SIDES
    for count in (math.ceil(side * grid - 1e-9) ** 2 for side in sides):
        limits, active = windows(count), np.zeros(grid**2, bool)
        used = [np.zeros(touched.shape[1], bool) for touched, _ in limits]
        for cell in np.argsort(distances, stable=True):
            more = [its | touched[cell] for its, (touched, _) in zip(used, limits, strict=True)]
            if all(its.sum() <= most for its, (_, most) in zip(more, limits, strict=True)):
                used, active[cell] = more, True
            if active.sum() == count:
                break
        if active.sum() == count and active[needed.ravel()].all():
            return active.reshape(needed.shape)
    return np.ones_like(needed)


def touched_cells(edges: tuple[int, int, int, int], width: int, height: int, grid: Shape) -> np.ndarray:
    """The mask of the cells that hold some of the pixels within `edges`."""
    (left, top, right, bottom), (rows, columns) = edges, np.broadcast_to(grid, 2)
    touched = np.zeros((rows, columns), bool)
    down = slice(top * rows // height, -(-bottom * rows // height))
    touched[down, left * columns // width : -(-right * columns // width)] = True
    return touched


def bucket(length: int, size: int) -> int:
    """What a region's side is padded to for a model with input `size`: 512, 768, 1024, 1536 and so on for 768."""
    length = max(length, size * 2 // 3)
    power = 1 << (length - 1).bit_length()
    return power * 3 // 4 if length <= power * 3 // 4 else power


def cell_bucket(count: int, tokens: int) -> int:
    """How many cells the last layer computes: a third of them where that is enough, otherwise all."""
    return tokens // 3 if count <= tokens // 3 else tokens
