"""Drawn scenes: one or two shapes of different kinds and modest contrast, on a mottled and noisy ground."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

KINDS = ("circle", "cross", "square", "triangle")
LATTICE = 16  # Boxes have their corners on this many steps a side, so few location tokens occur.
SIZES = ((96, 80), (80, 96), (112, 80), (80, 112))
TRAINING, HELD_OUT = 0, 1  # Separate streams of random numbers.

_THIRDS = ((1, 0), (2, 0), (2, 1), (3, 1), (3, 2), (2, 2), (2, 3), (1, 3), (1, 2), (0, 2), (0, 1), (1, 1))
_OUTLINES = {
    "circle": [(0.5 + np.cos(angle) / 2, 0.5 + np.sin(angle) / 2) for angle in np.linspace(0, 2 * np.pi, 32)],
    "cross": np.divide(_THIRDS, 3),
    "square": [(0, 0), (1, 0), (1, 1), (0, 1)],
    "triangle": [(0.5, 0), (1, 1), (0, 1)],
}


class Shape(NamedTuple):
    """`steps` is the box as x1, y1, x2, y2 on the lattice."""

    kind: str
    steps: tuple[int, int, int, int]

    def corners(self, size):
        """The box in pixels of an image of `size` (width, height)."""
        return tuple(step * side // LATTICE for step, side in zip(self.steps, size * 2, strict=True))


class Scene(NamedTuple):
    """`source` is one of `shapes`, and `target` a kind that none of them has."""

    image: Image.Image
    shapes: list[Shape]
    source: Shape
    target: str


def caption(kinds):
    """Shapes are always named in alphabetical order."""
    return " and ".join(f"a {kind}" for kind in sorted(kinds))


def draw(stream, number):
    """The same stream and number always give the same scene."""
    random = np.random.default_rng([stream, number])
    *kinds, target = map(str, random.permutation(KINDS)[: 2 if random.random() < 0.35 else 3])
    shapes = [Shape(*pair) for pair in zip(kinds, _boxes(random, len(kinds)), strict=True)]
    width, height = size = SIZES[random.integers(len(SIZES))]
    mottle = Image.fromarray(random.integers(0, 17, (6, 6, 3), np.uint8)).resize(size, Image.Resampling.BILINEAR)
    pixels = np.asarray(mottle) + random.integers(85, 155, 3) + random.integers(-8, 9, (height, width, 3))
    for shape in shapes:
        pixels += _mask(shape, size)[..., None] * (random.choice([-1, 1]) * random.integers(12, 41, 3))
    return Scene(Image.fromarray(pixels.astype(np.uint8)), sorted(shapes), shapes[0], target)


def _boxes(random, count):
    """Boxes that do not overlap, each wider than high or higher than wide."""
    while True:
        sides = np.array([5 + random.permutation(4)[:2] for _ in range(count)])
        starts = random.integers(0, LATTICE + 1 - sides)
        ends = starts + sides
        if count == 1 or (starts.max(axis=0) >= ends.min(axis=0)).any():
            return [tuple(box) for box in np.hstack([starts, ends]).tolist()]


def _mask(shape, size):
    start, end = np.reshape(shape.corners(size), (2, 2))
    points = np.rint(start + np.asarray(_OUTLINES[shape.kind]) * (end - 1 - start))
    mask = Image.new("L", size)
    ImageDraw.Draw(mask).polygon(points.ravel().tolist(), fill=1)
    return np.asarray(mask)
