import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coevo_jax.defences import apply, check
from coevo_jax.errors import InputError


@pytest.mark.parametrize(
    ("typed", "canonical"),
    [(" JPEG : 75.0", "jpeg:75"), ("blur:1.50", "blur:1.5"), ("blur:10", "blur:10"), ("rescale:.5", "rescale:0.5")],
)
def test_one_spelling(typed, canonical):
    assert check(typed) == canonical


@pytest.mark.parametrize(
    "spec", ["", "crop:2", "jpeg", "jpeg:0.75", "jpeg:101", "blur:0", "blur:nan", "blur:1,5", "rescale:50", "rescale:1"]
)
def test_a_refusal_shows_the_right_form(spec):
    with pytest.raises(InputError, match=r"as (jpeg:75|blur:1\.5|rescale:0\.5)"):
        check(spec)


@given(st.floats(0, 1, exclude_min=True, exclude_max=True), st.sampled_from(["blur", "rescale"]))
def test_any_allowed_value_keeps_its_meaning_and_the_size(value, name):
    spec = check(f"{name}:{value}")
    assert check(spec) == spec and float(spec.split(":")[1]) == value
    assert apply(spec, np.zeros((1, 7, 3), np.uint8)).shape == (1, 7, 3)


@pytest.mark.parametrize(
    ("mild", "harsh"), [("jpeg:95", "jpeg:10"), ("blur:0.5", "blur:3"), ("rescale:0.9", "rescale:0.2")]
)
def test_a_harsher_defence_removes_more_noise(mild, harsh):
    noisy = np.random.default_rng(0).integers(120, 137, (40, 56, 3), np.uint8)
    assert apply(harsh, noisy).std() < apply(mild, noisy).std() < noisy.std()
