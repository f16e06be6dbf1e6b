"""A sample: one photograph, one object's box and two names."""

from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel


class Box(NamedTuple):
    """COCO's form, in pixels of the upright image."""

    x: float
    y: float
    width: float
    height: float

    @property
    def corners(self) -> tuple[float, float, float, float]:
        """Left, top, right, bottom."""
        return self.x, self.y, self.x + self.width, self.y + self.height


class Sample(BaseModel, frozen=True):
    """`id` names the sample's files in a run folder; `image` is an absolute path."""

    id: str
    image: Path
    box: Box
    source: str
    target: str
    target_caption: str | None = None


class Rejected(BaseModel, frozen=True):
    """An entry of a data set that could not be read as a sample."""

    id: str
    reason: str


class Dataset(BaseModel, frozen=True):
    """Samples in the order they are run. No two ids, of either list, differ only in letter case."""

    samples: list[Sample]
    rejected: list[Rejected] = []
