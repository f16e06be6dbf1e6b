"""The types and ranges of settings, as Python callers give them."""

import dataclasses
import json
import math
from pathlib import Path

import numpy as np
import pytest

from coevo_jax.errors import InputError
from coevo_jax.settings import Settings, option

BOUNDED = [field for field in dataclasses.fields(Settings) if field.metadata]


def test_numpy_numbers_and_paths_become_plain_values():
    given = Settings(steps=np.int32(7), momentum=np.float32(0.5), beta=np.int64(1), model=Path("m"), chunk=np.uint8(2))
    plain = Settings(steps=7, momentum=0.5, beta=1.0, model="m", chunk=2)
    assert json.dumps(vars(given.checked())) == json.dumps(vars(plain.checked()))


@pytest.mark.parametrize("field", BOUNDED, ids=lambda field: field.name)
def test_a_number_is_taken_up_to_its_bounds(field):
    low, high = field.metadata["ge"], field.metadata["le"]
    for value in (low, high):
        assert getattr(Settings(**{field.name: value}).checked(), field.name) == value
    for value in (low - 1, high + 1, math.nan, math.inf, "1"):
        with pytest.raises(InputError, match=f"^{option(field.name)} must be a (whole )?number from "):
            Settings(**{field.name: value}).checked()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"steps": 2.0}, "--steps must be a whole number from 1 to 1,000,000, not 2.0"),
        ({"steps": None}, "--steps must be a whole number from 1 to 1,000,000, not None"),
        ({"pso_pull": 5}, "--pso-pull must be a number from 0 to 4, not 5"),
        ({"region": "all"}, "--region must be 'box' or 'whole', not 'all'"),
        ({"smallest_epsilon": "no"}, "--smallest-epsilon must be a valid boolean, not 'no'"),
    ],
)
def test_a_wrong_setting_gets_one_message(given, message):
    with pytest.raises(InputError) as raised:
        Settings(**given).checked()
    assert str(raised.value) == message
