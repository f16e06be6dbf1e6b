"""The built-in defences: Pillow's own operations on bytes."""

import io
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter, JpegImagePlugin

from coevo_jax.data.images import resize


class BuiltIn(NamedTuple):
    """A defence with one number: which it `allows`, and that in words."""

    apply: Callable[[np.ndarray, float], np.ndarray]
    allows: Callable[[float], bool]
    form: str


def as_jpeg(pixels: np.ndarray, quality: float) -> JpegImagePlugin.JpegImageFile:
    """The image as a JPEG file, opened."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=int(quality))
    file.seek(0)
    return JpegImagePlugin.JpegImageFile(file)


def shrunk(length: int, factor: float) -> int:
    """A side halfway through `rescale`."""
    return max(round(length * factor), 1)


def _jpeg(pixels: np.ndarray, quality: float) -> np.ndarray:
    return np.array(as_jpeg(pixels, quality))


def _blur(pixels: np.ndarray, sigma: float) -> np.ndarray:
    return np.array(Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(sigma)))


def _rescale(pixels: np.ndarray, factor: float) -> np.ndarray:
    height, width = pixels.shape[:2]
    return resize(resize(pixels, shrunk(width, factor), shrunk(height, factor)), width, height)


BUILT_IN = {
    "jpeg": BuiltIn(_jpeg, lambda value: value in range(1, 101), "a whole-number quality from 1 to 100, as jpeg:75"),
    "blur": BuiltIn(_blur, lambda value: 0 < value <= 100, "a sigma in pixels above 0 and up to 100, as blur:1.5"),
    "rescale": BuiltIn(_rescale, lambda value: 0 < value < 1, "a factor between 0 and 1, as rescale:0.5"),
}
