import hashlib
import random
import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from coevo_jax.data.images import as_pixels, image_size, load_image, resize, save_png
from coevo_jax.errors import InputError
from coevo_jax.support.files import file_hash, hash_if_readable

PIXELS = np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8)


def png_by_hand(width, height, depth=8, rows=b""):
    """An RGB PNG, for what Pillow does not write."""
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(rows),
        b"IEND",
    ]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.mark.parametrize(
    ("mode", "colour", "suffix", "expected"),
    [
        ("1", 1, "png", (255, 255, 255)),
        ("L", 90, "jpg", (90, 90, 90)),
        ("LA", (90, 255), "png", (90, 90, 90)),
        ("P", (200, 30, 10), "gif", (200, 30, 10)),
        ("RGBA", (200, 30, 10, 255), "png", (200, 30, 10)),
        ("RGBA", (200, 30, 10, 0), "png", (255, 255, 255)),
        ("RGBA", (0, 0, 255, 51), "png", (204, 204, 255)),
        ("CMYK", (0, 255, 255, 0), "jpg", (255, 0, 0)),
        ("I;16", 90 * 257, "png", (90, 90, 90)),
        ("I;16", 200, "png", (1, 1, 1)),
        ("I;16", 90 * 257, "pgm", (90, 90, 90)),
        ("I;16B", 90 * 257, "tif", (90, 90, 90)),
        ("F", 0.2, "tif", (51, 51, 51)),
    ],
)
def test_every_mode_loads_to_the_right_colour(tmp_path, mode, colour, suffix, expected):
    Image.new(mode, (9, 6), colour).save(path := tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(load_image(path), np.full((6, 9, 3), expected, np.uint8), strict=True)


def test_a_transparent_palette_entry_is_white(tmp_path):
    Image.new("P", (9, 6), (200, 30, 10)).save(tmp_path / "a.png", transparency=0)
    assert (load_image(tmp_path / "a.png") == 255).all()


def test_sixteen_bit_colour_is_scaled(tmp_path):
    (tmp_path / "a.png").write_bytes(png_by_hand(1, 1, 16, b"\0" + struct.pack(">3H", 257, 90 * 257, 65535)))
    assert load_image(tmp_path / "a.png").tolist() == [[[1, 90, 255]]]


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_are_upright(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(PIXELS).save(path := tmp_path / f"a.{suffix}", exif=exif, lossless=True)
    with path.open("rb") as file:
        expected = np.asarray(ImageOps.exif_transpose(Image.open(file)))
    assert image_size(path) == expected.shape[1::-1] == ((24, 40) if orientation > 4 else (40, 24))
    np.testing.assert_array_equal(load_image(path), expected)
    with path.open("rb") as file:
        np.testing.assert_array_equal(as_pixels(Image.open(file)), expected)


def sideways(path, **options):
    """A file that shows PIXELS when it is upright."""
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.Make: "A maker", ExifTags.Base.XResolution: 72})
    Image.fromarray(np.rot90(PIXELS)).save(path, exif=exif, **options)
    return path


def test_an_orientation_after_the_pixels_counts(tmp_path):
    data = sideways(path := tmp_path / "a.png").read_bytes()
    exif, pixels, end = (data.index(kind) - 4 for kind in (b"eXIf", b"IDAT", b"IEND"))
    path.write_bytes(data[:exif] + data[pixels:end] + data[exif:pixels] + data[end:])
    assert image_size(path) == (40, 24)
    np.testing.assert_array_equal(load_image(path), PIXELS)
    with Image.open(path) as image:
        np.testing.assert_array_equal(as_pixels(image), PIXELS)


def test_a_callers_image_is_never_turned_twice(tmp_path):
    with Image.open(sideways(tmp_path / "a.png")) as image:
        turned = image.rotate(-90, expand=True)
        for edited in (turned, image.transpose(Image.Transpose.ROTATE_270), image.convert("L")):
            with pytest.raises(InputError, match="may or may not be upright"):
                as_pixels(edited)
        for clear in (image, image, ImageOps.exif_transpose(image), np.asarray(turned)):
            np.testing.assert_array_equal(as_pixels(clear), PIXELS)
        ImageOps.exif_transpose(image, in_place=True)
        np.testing.assert_array_equal(as_pixels(image), PIXELS)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize("exif", [b"MM\0*", b"garbage!garbage", b"MM\0*\0\0\0\x08\xff\xff"])
def test_damaged_exif_does_not_hide_a_sound_picture(tmp_path, suffix, exif):
    Image.fromarray(PIXELS).save(clean := tmp_path / f"clean.{suffix}")
    Image.fromarray(PIXELS).save(path := tmp_path / f"a.{suffix}", exif=b"Exif\0\0" + exif, dpi=(72, 72))
    assert image_size(path) == (40, 24)
    np.testing.assert_array_equal(load_image(path), load_image(clean))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif", "bmp", "gif", "ppm"])
def test_a_damaged_file_is_read_at_its_stated_size_or_named(tmp_path, suffix):
    whole, draw = sideways(path := tmp_path / f"a.{suffix}").read_bytes(), random.Random(0)
    for _ in range(60):
        data = bytearray(whole)
        data[draw.randrange(150) * draw.choice((1, -1))] = draw.randrange(256)
        path.write_bytes(data)
        try:
            assert load_image(path).shape[1::-1] == image_size(path)
        except InputError as error:
            assert str(path) in str(error)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif", "bmp", "gif"])
@pytest.mark.parametrize("share", [0.02, 0.5, 0.9])
def test_a_cut_off_image_is_refused(tmp_path, suffix, share):
    Image.fromarray(PIXELS).save(path := tmp_path / f"a.{suffix}")
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(InputError, match=rf"a\.{suffix} is .*cut off"):
        load_image(path)


@pytest.mark.parametrize("read", [load_image, image_size])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"<html>Not found</html>", "is not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "is not an image"),
        *((png_by_hand(side, side), "limit of 60,000,000 pixels") for side in (8_000, 10_000, 100_000)),
    ],
)
def test_a_bad_file_is_refused_from_its_header(tmp_path, read, content, cause):
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read(tmp_path / "a.png")


@pytest.mark.parametrize("read", [load_image, image_size])
def test_a_missing_file_or_a_folder_is_refused(tmp_path, read):
    with pytest.raises(InputError, match="does not exist"):
        read(tmp_path / "a.jpg")
    with pytest.raises(InputError, match="is a folder"):
        read(tmp_path)


def test_the_size_needs_no_pixel_data(tmp_path):
    (tmp_path / "a.png").write_bytes(png_by_hand(4000, 3000))
    assert image_size(tmp_path / "a.png") == (4000, 3000)


@pytest.mark.parametrize(
    "image",
    [
        PIXELS,
        PIXELS.astype(np.int64),
        PIXELS / 255 + 1e-6,
        (PIXELS / 255).astype(np.float16),
        PIXELS.astype(np.uint16) * 257,
        np.dstack([PIXELS, np.full((24, 40), 255, np.uint8)]),
        Image.fromarray(PIXELS),
    ],
)
def test_clear_forms_give_the_same_pixels(image):
    np.testing.assert_array_equal(as_pixels(image), PIXELS, strict=True)


def test_a_grey_array_gets_three_channels():
    for grey in (PIXELS[..., 0], PIXELS[..., :1]):
        np.testing.assert_array_equal(as_pixels(grey), PIXELS[..., [0, 0, 0]])


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (PIXELS / 255 * 4.6 - 2, r"in \[-2, 2.6\]"),
        (PIXELS.astype(np.float32), r"float32 values in \[0, 255\]"),
        (PIXELS * np.nan, "nan"),
        (PIXELS.astype(np.int64) * 257, "int64 values"),
        (PIXELS.transpose(2, 0, 1), "channels first"),
        (PIXELS[None], "shape"),
        (PIXELS[:0], "shape"),
        ("a.jpg", "str"),
    ],
)
def test_doubtful_forms_are_refused_with_the_right_one(image, cause):
    with pytest.raises(InputError, match=cause + r".*height x width x 3 as uint8 in \[0, 255\]"):
        as_pixels(image)


def test_a_saved_png_is_lossless_and_hashed(tmp_path):
    save_png(path := tmp_path / "new" / "a.png", PIXELS)
    np.testing.assert_array_equal(load_image(path), PIXELS)
    assert list(path.parent.iterdir()) == [path]
    assert file_hash(path) == hashlib.sha256(path.read_bytes()).hexdigest()


def test_resize_takes_the_width_first():
    assert resize(PIXELS, 7, 5).shape == (5, 7, 3)


def test_a_missing_file_or_a_folder_has_no_hash(tmp_path):
    for path in (tmp_path / "a.jpg", tmp_path):
        assert hash_if_readable(path) is None
        with pytest.raises(OSError, match=r"No such file|not a file"):
            file_hash(path)
