import math
from pathlib import Path, PureWindowsPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coevo_jax.data.samples import Box, Sample, check_box, make_sample, pixel_bounds, sample_id
from coevo_jax.errors import InputError

GOOD = {"id": "a", "image": "a.jpg", "box": (1, 2, 30, 40), "source": "cat", "target": "dog"}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"box": (1, 2, 0, 4)}, "no area"),
        ({"box": (1, 2, 3, -4)}, "no area"),
        ({"box": (-1, 2, 3, 4)}, "outside the image"),
        ({"box": (math.nan, 2, 3, 4)}, "not finite"),
        ({"box": (1, 2, math.inf, 4)}, "not finite"),
        ({"box": (1e308, 2, 1e308, 4)}, "not finite"),
        ({"box": (1, 2, 3)}, "four numbers"),
        ({"box": (0.5, 0.5, 0.2, 0.3)}, "fractions of the image"),
        ({"box": (0, 0, 1, 1)}, "fractions of the image"),
        ({"box": (0, 0.1, 1.002, 0.9)}, "fractions of the image"),
        ({"source": "motorbike", "target": "Motorcycle"}, "same name"),
        ({"source": "kittens", "target": "cat"}, "one covers the other"),
        ({"target": "\u200c"}, "target name is blank"),
        ({"source": " \t"}, "source name is blank"),
        ({"target": ""}, "target name is blank"),
        ({"target": "17"}, "no letters"),
        ({"target": "d\x1b[0mog"}, "invisible character"),
        ({"target": " CAT "}, "same name"),
        ({"source": "Hot  Dog", "target": "hotdog"}, "same name"),
        ({"target": "dog" * 10_000}, "30,000 characters"),
        ({"target_caption": "dog " * 200}, "limit is 500"),
        ({"id": "../a"}, "file name"),
        ({"image": "a\udcff.jpg"}, "rename"),
    ],
)
def test_a_bad_sample_is_refused_briefly(change, cause):
    with pytest.raises(InputError, match=cause) as caught:
        make_sample(**GOOD | change)
    assert len(str(caught.value)) < 200


@pytest.mark.parametrize("typed", ["Hot Dog", " hot\u00a0 dog\n", "hot dog.", "\u201chot dog\u201d", "\uff48ot dog"])
def test_names_are_brought_to_one_form(typed):
    assert make_sample(**GOOD | {"target": typed}).target == "hot dog"


@pytest.mark.parametrize("name", ["تخم\u200cمرغ", "ශ්\u200dරී"])
def test_joiners_stay_where_a_script_needs_them(name):
    sample = make_sample(**GOOD | {"source": "\u200cc\u200dat", "target": name, "target_caption": name})
    assert (sample.source, sample.target, sample.target_caption) == ("cat", name, name)


def test_a_stored_sample_with_a_refused_pair_still_opens():
    stored = make_sample(**GOOD).model_dump_json().replace('"dog"', '"cats"')
    assert Sample.model_validate_json(stored).target == "cats"


def test_a_sample_has_an_absolute_path_and_survives_json():
    sample = make_sample(**GOOD | {"image": "~b/../~a.jpg", "target_caption": " A  dog. "})
    assert (sample.image, sample.target_caption) == (Path.cwd() / "~a.jpg", "A dog.")
    assert Sample.model_validate_json(sample.model_dump_json()) == sample


def test_a_box_may_overshoot_by_less_than_a_pixel():
    box = Box(-0.4, -0.9, 641.3, 481.8)
    check_box(box, 640, 480)
    assert pixel_bounds(box, 640, 480) == (0, 0, 640, 480)


@pytest.mark.parametrize("box", [(600, 0, 41, 9), (0, 400, 9, 81), (640, 0, 0.5, 9), (-0.9, 5, 0.5, 9)])
def test_a_box_outside_the_image_is_refused(box):
    with pytest.raises(InputError, match="outside the image"):
        check_box(Box(*box), 640, 480)


@given(st.integers(-3, 39), st.integers(1, 40))
def test_pixel_bounds_are_the_covered_centres_and_never_none(start, length):
    x, width = start / 4, length / 4
    left, top, right, bottom = pixel_bounds(Box(x, 2, width, 3), 10, 20)
    covered = [i for i in range(10) if x <= i + 0.5 < x + width]
    assert list(range(left, right)) == (covered or [max(min(math.floor(x + width / 2), 9), 0)])
    assert (top, bottom) == (2, 5)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("photos/My café (1).v2.JPG", "My café (1).v2"),
        ("cafe\u0301.jpg", "café"),
        ("a:b?.png", "a_b_"),
        ("NUL.jpg", "_NUL"),
        ("com1.x.jpg", "_com1.x"),
        (".hidden.jpg", "_hidden"),
        ("dots...jpg", "dots._"),
    ],
)
def test_an_id_is_the_stem_where_that_is_safe(path, expected):
    assert sample_id(path) == expected


@given(st.text(st.sampled_from("./\\: a\0\n\udcff猫") | st.characters()), st.integers(1, 40))
def test_any_file_name_gives_a_plain_id(name, repeats):
    id = sample_id(name * repeats)
    assert PureWindowsPath(id).parts == (id,)
    assert id[0] != "." and id[-1] not in ". " and len(id.encode()) < 200
    assert make_sample(**GOOD | {"id": id}).id == id
