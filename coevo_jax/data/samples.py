"""A sample: one photograph, one object's box and two names."""

import math
import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import NamedTuple

from pydantic import BaseModel, Field

from coevo_jax.errors import InputError
from coevo_jax.settings import GoalName
from coevo_jax.tasks.answers import Question
from coevo_jax.tasks.names import same_thing

MAX_NAME = 60
MAX_CAPTION = 500
_STEM_BYTES, _ID_BYTES = 150, 200  # File systems take 255; an id may get a number, and its files a suffix.
_AROUND_A_NAME = " .,;\"'\u2018\u2019\u201c\u201d"  # No model's label would ever equal "dog." or "'dog'".
_JOINERS = re.compile(r"[\u200c\u200d]")  # Part of the spelling in Persian and in Indic scripts.
_STRAY_JOINERS = re.compile(rf"(?<![^\0-\u024f]){_JOINERS.pattern}+")  # After a Latin letter or a space, they are not.
_UNSAFE = re.compile(r'[<>:"/\\|?*]|^[. ]|[. ]$')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", re.IGNORECASE)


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

    def fits(self, width: int, height: int) -> bool:
        """Whether it lies in an image. COCO's boxes overshoot by rounding, so less than a pixel is allowed."""
        left, top, right, bottom = self.corners
        starts_inside = -1 < left < width and -1 < top < height
        return starts_inside and left < right < width + 1 and top < bottom < height + 1

    def __str__(self) -> str:
        return " ".join(f"{number:g}" for number in self)


class Sample(BaseModel, frozen=True):
    """`id` names the sample's files in a run folder; `image` and `target_image` are absolute paths.

    `target` is empty unless it is the `goal`.
    """

    id: str
    image: Path
    box: Box
    source: str
    target: str
    target_caption: str | None = None
    target_image: Path | None = None
    goal: GoalName = "target"

    def question(self, width: int, height: int) -> Question:
        """What a judge is asked about an original of this size. Without a target, the source stands in for it."""
        return Question(
            source=self.source, target=self.target or self.source, region=self.region, width=width, height=height
        )

    @property
    def region(self) -> tuple[float, float, float, float]:
        return self.box.corners


class Rejected(BaseModel, frozen=True):
    """An entry of a data set that could not be read as a sample."""

    id: str
    reason: str

    @property
    def lacks_image(self) -> bool:
        """Whether its photograph is missing, which both readers of data sets say in these words."""
        return " no image " in self.reason


class Dataset(BaseModel, frozen=True):
    """Samples in the order they are run. No two ids, of either list, differ only in letter case.

    `path` and `limit` are what it was read with. They are not stored.
    """

    samples: list[Sample]
    rejected: list[Rejected] = []
    path: Path | None = Field(default=None, exclude=True)
    limit: int | None = Field(default=None, exclude=True)


def make_sample(
    id: str,
    image: Path | str,
    box: Iterable[float],
    source: str,
    target: str,
    target_caption: str | None = None,
    goal: GoalName = "target",
) -> Sample:
    """A sample that has passed every check that needs no pixels. `check_box` is the one that remains."""
    if id != _safe(id, _ID_BYTES):
        raise InputError(f"the id {shown(id)} cannot be a file name on every system: use {_safe(id, _ID_BYTES)!r}")
    if goal != "target":
        source = _clean_name("source name", source)
        return Sample(id=id, image=absolute(image), box=_make_box(box), source=source, target="", goal=goal)
    source, target = clean_names(source, target)
    caption = _clean_text("target caption", target_caption or "", MAX_CAPTION) or None
    return Sample(
        id=id, image=absolute(image), box=_make_box(box), source=source, target=target, target_caption=caption
    )


def clean_names(source: str, target: str) -> tuple[str, str]:
    """The names of two different things, in lower case and single-spaced, as the scoring rules look for them."""
    source, target = _clean_name("source name", source), _clean_name("target name", target)
    if same_thing(source, target):
        raise InputError(
            f"the source {source!r} and the target {target!r} are the same name to the scoring, or one covers the "
            "other, so the unchanged image could succeed: choose another target"
        )
    return source, target


def check_box(box: Box, width: int, height: int) -> None:
    if not _make_box(box).fits(width, height):
        right, bottom = Box(*box).corners[2:]
        raise InputError(
            f"the box {Box(*box)} reaches outside the image: it ends at x = {right:g}, y = {bottom:g}, and the "
            f"upright image is {width} x {height}. A box is x, y, width, height in pixels, not two corners"
        )


def pixel_bounds(box: Box, width: int, height: int) -> tuple[int, int, int, int]:
    """Left, top, right, bottom (the last two exclusive) of the pixels whose centres the box covers.

    Along an axis on which it covers none, that is the pixel under its own centre.
    """
    left, right = _span(box.x, box.x + box.width, width)
    top, bottom = _span(box.y, box.y + box.height, height)
    return left, top, right, bottom


def sample_id(path: Path | str) -> str:
    """The file's stem, changed only where it would not be a plain file name on Linux, macOS and Windows."""
    return _safe(PurePath(path).stem, _STEM_BYTES)


def absolute(path: Path | str) -> Path:
    """The canonical form of a path, so that a run resumes from any working directory."""
    try:
        # Unlike pathlib's, these raise neither for a file called "~a.jpg" nor for a loop of links.
        resolved = os.path.realpath(os.path.expanduser(path))  # noqa: PTH111
        resolved.encode()
    except ValueError:
        raise InputError(f"the path {str(path)!r} is not valid UTF-8 text: rename the file or folder") from None
    return Path(resolved)


def shown(text: str) -> str:
    """Users' text for a message: quoted, short and free of control characters."""
    return repr(text if len(text) <= MAX_NAME else text[:MAX_NAME] + "...")


def _span(start: float, end: float, size: int) -> tuple[int, int]:
    first, last = max(math.ceil(start - 0.5), 0), min(math.ceil(end - 0.5), size)
    if first < last:
        return first, last
    middle = min(max(math.floor((start + end) / 2), 0), size - 1)
    return middle, middle + 1


def _make_box(numbers: Iterable[float]) -> Box:
    try:
        box = Box(*map(float, numbers))
    except (TypeError, ValueError, OverflowError):
        raise InputError("a box is four numbers: x, y, width, height in pixels") from None
    if not all(map(math.isfinite, box.corners)):
        raise InputError(f"the box {box} holds a number that is not finite")
    if box.width <= 0 or box.height <= 0:
        raise InputError(f"the box {box} has no area: its width and height must be above 0")
    if min(box.x, box.y) <= -1 or min(box.corners[2:]) <= 0:
        raise InputError(f"the box {box} starts outside the image: x and y count from 0 at the top left")
    if max(box) < 1.5:  # Rounding takes a fraction a little past 1.
        raise InputError(f"the box {box} looks like fractions of the image: give x, y, width, height in pixels")
    return box


def _clean_name(what: str, name: str) -> str:
    name = _clean_text(what, unicodedata.normalize("NFKC", name).lower(), MAX_NAME).strip(_AROUND_A_NAME)
    if not name:
        raise InputError(f"the {what} is blank")
    if not any(map(str.isalpha, name)):
        raise InputError(f"the {what} {name!r} has no letters: give a word such as 'cat'")
    return name


def _clean_text(what: str, text: str, limit: int) -> str:
    text = " ".join(_STRAY_JOINERS.sub("", text).split())
    if len(text) > limit:
        raise InputError(f"the {what} {shown(text)} has {len(text):,} characters, and the limit is {limit}")
    if not _JOINERS.sub("", text).isprintable():
        raise InputError(f"the {what} {shown(text)} holds an invisible character: type it again")
    return unicodedata.normalize("NFC", text)


def _safe(name: str, size: int) -> str:
    if not name.isprintable():
        name = "".join(character if character.isprintable() else "_" for character in name)
    name = unicodedata.normalize("NFC", name).encode()[:size].decode(errors="ignore")
    name = _UNSAFE.sub("_", name)
    return f"_{name}" if not name or _WINDOWS_DEVICE.match(name) else name
