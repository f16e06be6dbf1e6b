"""Where a box lies in the model's input: the resize as matrices, the box's cells, and sizes padded to a few buckets."""

import math

import numpy as np

from coevo_jax.data.samples import Box


def resize_matrix(length: int, size: int, start: int, stop: int) -> np.ndarray:
    """Columns `start` to `stop` of the [size, length] matrix of Pillow's bicubic resize along one axis."""
    scale = length / size
    stretch = max(scale, 1)  # Shrinking widens the filter, against aliasing.
    centres = (np.arange(size)[:, None] + 0.5) * scale
    places = np.floor(centres - 2 * stretch).astype(int) + np.arange(math.ceil(4 * stretch) + 2)
    x = np.abs(places + 0.5 - centres) / stretch
    taps = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, np.where(x < 2, ((2.5 - 0.5 * x) * x - 4) * x + 2, 0))
    taps *= (places >= 0) & (places < length)
    taps /= taps.sum(axis=1, keepdims=True)
    rows, columns = np.nonzero((places >= start) & (places < stop))
    matrix = np.zeros((size, stop - start), np.float32)
    matrix[rows, places[rows, columns] - start] = taps[rows, columns]
    return matrix


def covered_cells(box: Box, width: int, height: int, grid: int) -> np.ndarray:
    """The cells, numbered row by row, that the box covers by half or more; failing that, those it covers most."""

    def shares(start: float, end: float, length: int) -> np.ndarray:
        edges = np.arange(grid)
        return (np.minimum(edges + 1, end * grid / length) - np.maximum(edges, start * grid / length)).clip(0)

    left, top, right, bottom = box.corners
    covered = np.outer(shares(top, bottom, height), shares(left, right, width))
    return np.flatnonzero(covered >= min(0.5, covered.max()) * (1 - 1e-9))


def bucket(length: int, size: int) -> int:
    """What a region's side is padded to for a model with input `size`: 512, 768, 1024, 1536 and so on for 768."""
    length = max(length, size * 2 // 3)
    power = 1 << (length - 1).bit_length()
    return power * 3 // 4 if length <= power * 3 // 4 else power


def cell_bucket(count: int, grid: int) -> int:
    """How many cells the last layer computes: a third of them where that is enough, otherwise all."""
    return grid**2 // 3 if count <= grid**2 // 3 else grid**2
