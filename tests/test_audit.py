import math

import numpy as np
import pytest

from coevo_jax.data.images import load_image, resize
from coevo_jax.data.samples import Box, Dataset, make_sample
from coevo_jax.runs import resuming
from coevo_jax.runs.audit import audit, magnified, save_changed
from coevo_jax.runs.records import Audit, RunInfo

ORIGINAL = np.random.default_rng(0).integers(40, 200, (30, 50, 3), np.uint8)
BOX = Box(9.6, 4.4, 20.8, 10.2)  # Columns 10 to 29, rows 4 to 14.


def test_an_unchanged_image():
    expected = Audit(largest_change=0, largest_change_outside=0, pixels_changed_outside=0, psnr=None, l2=0)
    assert audit(ORIGINAL, ORIGINAL, BOX) == expected
    assert (magnified(ORIGINAL, ORIGINAL) == 128).all()


def test_changes_are_counted_on_each_side_of_the_edge():
    changed = ORIGINAL.copy()
    changed[4:15, 10:30] -= 32
    changed[4, 8] += 3
    changed[5, 9] += 9  # The box touches this column, so it counts as inside.
    changed[15, 10, 2] -= 5
    result = audit(ORIGINAL, changed, BOX)
    assert (result.largest_change, result.largest_change_outside, result.pixels_changed_outside) == (32, 5, 2)
    assert result.psnr == pytest.approx(10 * math.log10(255**2 / np.mean((changed - ORIGINAL.astype(float)) ** 2)))


def test_the_largest_possible_change_does_not_overflow():
    black = np.zeros((300, 300, 3), np.uint8)
    assert audit(~black, black, BOX).psnr == 0
    assert (magnified(black, ~black) == 255).all() and (magnified(~black, black) == 1).all()


def test_at_another_size_the_box_is_scaled():
    changed = resize(ORIGINAL, 100, 150)
    changed[22:73, 19:61] += 7
    changed[21, 19] += 1
    result = audit(ORIGINAL, changed, BOX)
    assert (result.largest_change, result.largest_change_outside, result.pixels_changed_outside) == (7, 1, 1)


@pytest.mark.parametrize(
    ("shape", "saved", "panel"),
    [((1500, 2000), (1500, 2000), (192, 256)), ((60, 30), (96, 96), (256, 128)), ((1, 900), (1, 900), (1, 256))],
)
def test_the_image_and_its_thumbnail_are_saved(tmp_path, shape, saved, panel):
    sample = make_sample("a", "a.jpg", (0, 0, shape[1] / 2, shape[0]), "cat", "dog")
    original, changed = np.full((*shape, 3), 60, np.uint8), np.full((*saved, 3), 60, np.uint8)
    changed[:, : saved[1] // 2] = np.random.default_rng(0).choice([58, 62], (saved[0], saved[1] // 2, 1))
    with resuming.start(tmp_path, RunInfo(settings={}), Dataset(samples=[sample])) as folder:
        result = save_changed(folder, sample, original, changed)
    assert (result.largest_change, result.pixels_changed_outside) == (2, 0)
    np.testing.assert_array_equal(load_image(folder.image_path("a")), changed)
    before, after, change = np.hsplit(load_image(folder.thumbnail_path("a")), 3)
    assert before.shape[:2] == panel and round(before.mean()) == round(after.mean()) == 60
    assert change[:, : panel[1] // 2].std() > 100, "noise of two grey levels stays visible"
    assert (change[:, panel[1] // 2 + 16 :] == 128).all()
