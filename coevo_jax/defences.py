"""Defences: what is done to an image before a judge sees it, written `NAME:VALUE`."""

import io
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter

from coevo_jax.data.images import resize
from coevo_jax.data.samples import shown
from coevo_jax.errors import InputError


class _Defence(NamedTuple):
    apply: Callable[[np.ndarray, float], np.ndarray]
    allows: Callable[[float], bool]
    form: str


def _jpeg(pixels: np.ndarray, quality: float) -> np.ndarray:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=int(quality))
    return np.array(Image.open(file))


def _blur(pixels: np.ndarray, sigma: float) -> np.ndarray:
    return np.array(Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(sigma)))


def _rescale(pixels: np.ndarray, factor: float) -> np.ndarray:
    height, width = pixels.shape[:2]
    return resize(resize(pixels, max(round(width * factor), 1), max(round(height * factor), 1)), width, height)


_DEFENCES = {
    "jpeg": _Defence(_jpeg, lambda value: value in range(1, 101), "a whole-number quality from 1 to 100, as jpeg:75"),
    "blur": _Defence(_blur, lambda value: 0 < value <= 100, "a sigma in pixels above 0 and up to 100, as blur:1.5"),
    "rescale": _Defence(_rescale, lambda value: 0 < value < 1, "a factor between 0 and 1, as rescale:0.5"),
}


def check(spec: str) -> str:
    """The canonical spelling of a defence, which is part of its key in a run folder."""
    name, value = _parse(spec)
    return f"{name}:{value!r}".removesuffix(".0")


def apply(spec: str, pixels: np.ndarray) -> np.ndarray:
    """The defended image, of the same size."""
    name, value = _parse(spec)
    return _DEFENCES[name].apply(pixels, value)


def _parse(spec: str) -> tuple[str, float]:
    name, _, number = (part.strip() for part in spec.lower().partition(":"))
    if name not in _DEFENCES:
        raise InputError(f"unknown defence {shown(spec)}: write it as jpeg:75, blur:1.5 or rescale:0.5")
    try:
        value = float(number)
    except ValueError:
        value = math.nan
    if not _DEFENCES[name].allows(value):
        raise InputError(f"the defence {shown(spec)} needs {_DEFENCES[name].form}")
    return name, value
