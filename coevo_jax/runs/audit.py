"""What a saved image really changed, in numbers and as a picture."""

import math
import uuid

import numpy as np
from PIL import Image

from coevo_jax.data.images import resize, save_png
from coevo_jax.data.samples import Box, Sample
from coevo_jax.runs.folder import RunFolder
from coevo_jax.runs.records import Audit, Original, Record, SavedImage
from coevo_jax.support.files import atomic, hash_if_readable

PANEL = 256


def audit(original: np.ndarray, changed: np.ndarray, box: Box) -> Audit:
    """Compare two uint8 images. Where `changed` has another size, the original and its box are brought to that size."""
    across, down = changed.shape[1] / original.shape[1], changed.shape[0] / original.shape[0]
    box = Box(box.x * across, box.y * down, box.width * across, box.height * down)
    resized, original = original.shape != changed.shape, _resized_like(original, changed)
    change = np.maximum(original, changed)
    change -= np.minimum(original, changed)
    largest = int(change.max())
    squares = int(np.einsum("ijk,ijk->", change, change, dtype=np.int64))  # Widens piece by piece, without a copy.
    # Tools round a box's edges in different ways, so a pixel that the box touches counts as inside.
    left, top, right, bottom = (max(edge, 0) for edge in box.corners)
    change[math.floor(top) : math.ceil(bottom), math.floor(left) : math.ceil(right)] = 0
    return Audit(
        largest_change=largest,
        largest_change_outside=int(change.max()),
        pixels_changed_outside=int(np.count_nonzero(change[..., 0] | change[..., 1] | change[..., 2])),
        psnr=10 * math.log10(255**2 * change.size / squares) if squares else None,
        resized=resized,
        l2=math.sqrt(squares) / 255,
    )


def magnified(original: np.ndarray, changed: np.ndarray) -> np.ndarray:
    """The change, at the size of `changed`: none is mid-grey, and the largest reaches black or white."""
    change = np.subtract(changed, _resized_like(original, changed), dtype=np.int16)
    largest = max(int(change.max()), -int(change.min()), 1)
    change *= 127  # 255 * 127 fits in 16 bits.
    change += largest // 2
    change //= largest
    change += 128
    return change.astype(np.uint8)


def finished_record(
    folder: RunFolder, sample: Sample, original: Original, pixels: np.ndarray, changed: np.ndarray
) -> Record:
    """Save a changed image, and give its sample's record, which is not stored yet."""
    path = folder.image_path(sample.id)
    if path.exists() and folder.record_path(sample.id).exists():  # Not the saved image, and perhaps an only copy.
        (folder.results / "replaced").mkdir(exist_ok=True)
        path.replace(folder.results / "replaced" / f"{sample.id}-{uuid.uuid4().hex[:8]}.png")
    found, saved = save_changed(folder, sample, pixels, changed), SavedImage.of(path)
    target = hash_if_readable(sample.target_image) if sample.target_image else None
    return Record(sample=sample, status="done", original=original, audit=found, saved=saved, target_sha256=target)


def save_changed(folder: RunFolder, sample: Sample, original: np.ndarray, changed: np.ndarray) -> Audit:
    """Write the sample's PNG and its thumbnail (original, changed, magnified change), and audit the change."""
    save_png(folder.image_path(sample.id), changed)
    before = _resized_like(original, changed)
    height, width = original.shape[:2]
    size = (max(round(PANEL * width / max(width, height)), 1), max(round(PANEL * height / max(width, height)), 1))
    # The change is noise, which averaging would turn to plain grey: its panel is made of single pixels.
    panels = [
        _shrunk(before, size),
        _shrunk(changed, size),
        magnified(_subsampled(before, size), _subsampled(changed, size)),
    ]
    with atomic(folder.thumbnail_path(sample.id)) as file:
        Image.fromarray(np.hstack(panels)).save(file, "JPEG", quality=80)
    return audit(original, changed, sample.box)


def _resized_like(original: np.ndarray, changed: np.ndarray) -> np.ndarray:
    return original if original.shape == changed.shape else resize(original, changed.shape[1], changed.shape[0])


def _shrunk(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC, reducing_gap=2))


def _subsampled(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    rows = ((np.arange(size[1]) + 0.5) * pixels.shape[0] / size[1]).astype(int)
    columns = ((np.arange(size[0]) + 0.5) * pixels.shape[1] / size[0]).astype(int)
    return pixels[np.ix_(rows, columns)]
