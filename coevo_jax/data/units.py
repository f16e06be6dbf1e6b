"""Noticing that a data set's boxes are not x, y, width, height in pixels.

One box given as two corners or a centre often still fits its image, so only many boxes together show the mistake.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from coevo_jax.data.samples import Box
from coevo_jax.errors import InputError

BOXES_CHECKED = 100
_OTHER_FORMS: dict[str, Callable[[float, float, float, float], Box]] = {
    "two corners (left, top, right, bottom)": lambda x, y, right, bottom: Box(x, y, right - x, bottom - y),
    "a centre and a size": lambda x, y, width, height: Box(x - width / 2, y - height / 2, width, height),
    "y, x, height, width": lambda y, x, height, width: Box(x, y, width, height),
    "two corners (top, left, bottom, right)": lambda y, x, bottom, right: Box(x, y, right - x, bottom - y),
}


class BoxOnImage(NamedTuple):
    box: Box
    image: str
    size: tuple[int, int]


def check_units(boxes: Iterable[BoxOnImage], where: str) -> None:
    """Refuse a set whose boxes are in another form. One bad box is never enough, however often it is repeated."""
    different = list({(one.box, one.size): one for one in boxes}.values())
    if cause := _outside(different) or _percent(different):
        raise InputError(f"{where}: {cause}. Give each box as x, y, width, height in pixels from the image's top left")


def _outside(boxes: list[BoxOnImage]) -> str | None:
    outside = [one for one in boxes if not one.box.fits(*one.size)]
    if len({one.box for one in outside}) < 2 or len(outside) < len(boxes) / 5:
        return None
    box, image, (width, height) = outside[0]
    found = (
        f"{len(outside)} of {len(boxes)} boxes checked leave their image, as {box} does {image} ({width} x {height})"
    )
    misfits = {form: sum(not read(*one.box).fits(*one.size) for one in boxes) for form, read in _OTHER_FORMS.items()}
    if forms := [form for form, count in misfits.items() if count <= len(outside) / 4]:
        return f"{found}. They look like {' or '.join(forms)}"
    if len(outside) >= 8 and len(outside) > len(boxes) / 2:
        return f"{found}. They may be in other units, or drawn on larger images"
    return None


def _percent(boxes: list[BoxOnImage]) -> str | None:
    on_large_images = {one.box for one in boxes if max(one.size) >= 300}
    if len(on_large_images) >= 5 and all(max(one.box) < 101 for one in boxes):
        return f"none of {len(boxes)} boxes checked has a number above 100. They look like percent or fractions"
    return None
