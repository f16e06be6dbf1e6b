"""Photographs as upright 8-bit RGB arrays, and back to files."""

import contextlib
import io
import struct
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, PngImagePlugin, UnidentifiedImageError

from coevo_jax.data.reading import opened
from coevo_jax.errors import InputError
from coevo_jax.support.files import atomic

MAX_PIXELS = 60_000_000
SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".avif", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm")
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM")  # Pillow hands some others to outside programs.
_RIGHT_FORM = "give a PIL image, or an array of height x width x 3 as uint8 in [0, 255] or as floats in [0, 1]"
_PNG_METADATA = (b"eXIf", b"tEXt", b"zTXt", b"iTXt")


def load_image(path: Path | str) -> np.ndarray:
    """The file's picture as upright RGB, uint8 of height x width x 3."""
    with _open_image(path) as (image, _):
        return _from_pil(image)


def image_size(path: Path | str) -> tuple[int, int]:
    """The width and height of `load_image`'s result, where possible without decoding: a cut-off file may pass."""
    with _open_image(path) as (image, file):
        if image.format == "PNG" and _has_late_metadata(file):
            image.load()
        turned = image.format != "TIFF" and _orientation(image) > 4  # Pillow gives a TIFF's size upright.
        return (image.height, image.width) if turned else image.size


def as_pixels(image: Image.Image | np.ndarray) -> np.ndarray:
    """A caller's image in the form that `load_image` gives. One in any doubtful form is refused."""
    if isinstance(image, Image.Image):
        with _decoding("the image"):
            # Pillow's `rotate` and `transpose` keep the tag, as `convert` does: only a file's own is sure to hold.
            if not isinstance(image, ImageFile.ImageFile) and _orientation(image) != 1:
                raise InputError(
                    "was edited and still has an EXIF orientation, so it may or may not be upright: call "
                    "PIL.ImageOps.exif_transpose on it first or, if it is upright already, give numpy.asarray(image)"
                )
            return _from_pil(image)
    array = np.asarray(image)
    if array.dtype.kind not in "uif":
        raise InputError(f"the image is a {type(image).__name__} that holds no numbers: {_RIGHT_FORM}")
    if array.ndim == 3 and array.shape[0] in (1, 3, 4) and array.shape[2] > 4:
        raise InputError(f"the image has shape {array.shape}, channels first: {_RIGHT_FORM}")
    if array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)) or not array.size:
        raise InputError(f"the image has shape {array.shape}: {_RIGHT_FORM}")
    with _decoding("the image"):
        _check_size(array.shape[1], array.shape[0])
        return _from_pil(Image.fromarray(_to_bytes(array[..., 0] if array.shape[2:] == (1,) else array)))


def save_png(path: Path, pixels: np.ndarray) -> None:
    """Write a lossless file, atomically. Run-length coding suits noisy photographs and is the quickest."""
    with atomic(path) as file:
        Image.fromarray(pixels).save(file, "PNG", compress_level=1, compress_type=zlib.Z_RLE)


def resize(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """Pillow's bicubic resize on bytes, which is what the reference image processors use."""
    return np.array(Image.fromarray(pixels).resize((width, height), Image.Resampling.BICUBIC))


@contextlib.contextmanager
def _open_image(path: Path | str) -> Iterator[tuple[Image.Image, io.BufferedReader]]:
    with opened(path) as file, _decoding(str(path)):
        with warnings.catch_warnings(action="ignore"):  # Of huge sizes and of damage: both are refused here.
            image = Image.open(file, formats=_FORMATS)
        with image:
            _check_size(*image.size)
            yield image, file


@contextlib.contextmanager
def _decoding(name: str) -> Iterator[None]:
    """Turn any error of decoding into an InputError that begins with `name`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name} {error}") from None
    except UnidentifiedImageError:
        raise InputError(f"{name} is not an image ({', '.join(_FORMATS)}), or is cut off at its start") from None
    except Image.DecompressionBombError:
        raise InputError(f"{name} is past the limit of {MAX_PIXELS:,} pixels: scale it down, and its box") from None
    except MemoryError:
        raise  # No fault of the file.
    except Exception as error:  # Pillow's parsers raise nearly every kind.
        raise InputError(f"{name} is cut off or damaged ({error}): copy or download it again") from None


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"is {width} x {height}, past the limit of {MAX_PIXELS:,} pixels: scale it down, and its box")


def _has_late_metadata(png: io.BufferedReader) -> bool:
    """Whether an orientation may follow the pixels, where Pillow finds it only by decoding them."""
    png.seek(8)
    chunks, after_pixels = PngImagePlugin.ChunkStream(png), False
    with contextlib.suppress(struct.error, SyntaxError):  # The end of the file.
        while True:
            kind, start, length = chunks.read()
            if after_pixels and kind in _PNG_METADATA:
                return True
            after_pixels |= kind == b"IDAT"
            png.seek(start + length + 4)
    return False


def _orientation(image: Image.Image) -> int:
    """The EXIF orientation in what Pillow has read so far. Damaged EXIF has none, as in an image viewer."""
    try:
        with warnings.catch_warnings(action="ignore"):
            value = Image.Image.getexif(image).get(ExifTags.Base.Orientation)  # PNG's own method would decode.
    except Exception:
        return 1
    return int(value) if value is not None and value in range(2, 9) else 1


def _from_pil(image: Image.Image) -> np.ndarray:
    _check_size(*image.size)
    image.load()
    orientation = _orientation(image)
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):  # Pillow's conversion would clip these.
        sixteen_bits = image.format == "PPM" and image.mode == "I"
        image = Image.fromarray(_to_bytes(np.asarray(image, np.uint16 if sixteen_bits else None)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    if orientation != 1:
        # `exif_transpose` writes the other tags out again and fails on a damaged one, so it gets none.
        image = Image.fromarray(np.asarray(image))
        image.getexif()[ExifTags.Base.Orientation] = orientation
        ImageOps.exif_transpose(image, in_place=True)
    return np.array(image)


def _to_bytes(array: np.ndarray) -> np.ndarray:
    if array.dtype == np.uint8:
        return array
    full = 1 if array.dtype.kind == "f" else 65535 if array.dtype.name == "uint16" else 255
    low, high = float(array.min()), float(array.max())
    slack = full / 1000  # Undoing a normalisation leaves rounding errors.
    if not (-slack <= low and high <= full + slack):
        raise InputError(f"holds {array.dtype} values in [{low:.4g}, {high:.4g}]: {_RIGHT_FORM}, not normalised")
    return np.rint(array.astype(np.float32) * (255 / full)).astype(np.uint8)
