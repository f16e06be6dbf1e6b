"""Where a box lies in the model's input: its cells, and sizes padded to a few buckets."""

import numpy as np

from coevo_jax.data.samples import Box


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
