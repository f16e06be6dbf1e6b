"""A local pass against a whole one: the same values on the stored image, and the same gradient with the rest held."""

import contextlib
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coevo_jax.engine.geometry import active_cells, touched_cells
from coevo_jax.models import ports, transformer
from coevo_jax.models.converter import relative_error
from coevo_jax.models.florence2 import davit, random_weights
from coevo_jax.models.local import Scope
from coevo_jax.models.owlvit import random_weights as random_owlvit
from coevo_jax.models.registry import FAMILIES
from tests import tiny

# As shares of the image: left, top, right, bottom.
BOXES = {
    "corner": (0, 0, 0.3, 0.3),
    "far edges": (0.7, 0.6, 1, 1),
    "across windows": (0.4, 0.4, 0.7, 0.7),
    "strip": (0, 0.45, 1, 0.5),
    "one cell": (0.51, 0.26, 0.52, 0.27),
    "whole": (0, 0, 1, 1),
}
# Its stages have 48, 24, 12 and 6 tokens a side, so windows of 5 are padded and cut through cells.
PADDED = random_weights.Shape(192, 5, 8, 2, (1, 1, 1, 1), 32, 2, 1, 256, 261)
MODELS = {
    "tiny-owlvit": tiny.owlvit,
    "padded-florence2": lambda to: random_weights.make(PADDED).save(to),
    "owlvit": lambda to: random_owlvit.make(random_owlvit.BASE).save(to),
    "florence2-base": lambda to: tiny.florence2(to, shape="base"),
    "florence2-large": lambda to: tiny.florence2(to, shape="large"),
}


@pytest.fixture(
    scope="module",
    params=[*list(MODELS)[:2], *(pytest.param(name, marks=pytest.mark.slow) for name in list(MODELS)[2:])],
)
def model(request, tmp_path_factory):
    reference = tiny.reference(MODELS[request.param](tmp_path_factory.mktemp("model")))
    family = FAMILIES["owlvit" if "owlvit" in request.param else "florence2"]
    return jax.device_put(ports.build(family, reference.port_config(), reference.tensors(), "float32"))


def cells_of(model, box):
    edges = tuple(round(1000 * share) for share in box)
    return active_cells(touched_cells(edges, 1000, 1000, model.grid), model.windows)


@jax.jit
def local_pass(model, area, pixels, direction):
    filling = Scope(area)
    whole = model.trunk(pixels, None, filling)
    local, backward = jax.vjp(lambda pixels: model.trunk(pixels, None, Scope(area, filling.store)), pixels)
    return whole, local, backward(direction)[0]


@jax.jit
def whole_pass_with_the_rest_held(model, cells, pixels, direction):
    """It shares no code with local passes: between the layers, a mask stops the gradient of all other tokens."""

    def held(x):
        count = x.size // x.shape[-1]
        scale = round(np.sqrt(count)) // model.grid
        mask = cells.repeat(scale, 0).repeat(scale, 1).ravel()
        mask = jnp.pad(mask, (count - mask.size, 0), constant_values=True)  # The class token.
        return jnp.where(mask.reshape(*x.shape[:-1], 1), x, jax.lax.stop_gradient(x))

    def holding(layer):
        call = layer.__call__
        return mock.patch.object(layer, "__call__", lambda self, x, *more: held(call(self, held(x), *more)))

    layers = transformer.Layer, davit.Depthwise, davit.WindowAttention, davit.ChannelAttention
    with contextlib.ExitStack() as patches:
        for layer in layers:
            patches.enter_context(holding(layer))
        patches.enter_context(mock.patch.object(Scope, "apply", lambda self, layer, *inputs: layer(*inputs, self)))
        whole, backward = jax.vjp(model.trunk, pixels)
    return whole, backward(direction)[0]


@pytest.mark.parametrize("box", BOXES)
def test_a_local_pass_is_the_whole_one_with_the_other_tokens_held_constant(model, box):
    cells, random = cells_of(model, BOXES[box]), np.random.default_rng(0)
    pixels = random.random((model.size, model.size, 3), np.float32)
    direction = random.standard_normal(jax.eval_shape(model.trunk, pixels).shape, np.float32)
    filling, local, gradient = local_pass(model, model.area(cells), pixels, direction)
    whole, held_gradient = whole_pass_with_the_rest_held(model, cells, pixels, direction)
    assert cells.all() == (box == "whole")
    assert relative_error(filling, whole) < 1e-5
    assert relative_error(local, whole) < 1e-5
    assert relative_error(gradient, held_gradient) < 1e-4


def test_only_a_tile_among_others_gets_the_fewest_cells():
    rim = touched_cells((0, 0, 1, 3), 8, 8, 8)
    assert (active_cells(rim, among_tiles=True).sum(), active_cells(rim).sum()) == (9, 16)


@pytest.fixture(scope="module")
def true_windows(tmp_path_factory):
    narrow = random_weights.BASE._replace(
        width=4, heads=1, depths=(1, 1, 1, 1), text_width=12, text_layers=1, words=261
    )
    reference = tiny.reference(random_weights.make(narrow).save(tmp_path_factory.mktemp("narrow")))
    return ports.build(FAMILIES["florence2"], reference.port_config(), reference.tensors(), "float32")


@given(left=st.integers(0, 639), top=st.integers(0, 479), width=st.integers(1, 500), height=st.integers(1, 400))
def test_the_active_cells_hold_the_box_and_their_number_fixes_all_shapes(true_windows, left, top, width, height):
    needed = touched_cells((left, top, min(left + width, 640), min(top + height, 480)), 640, 480, 24)
    cells = active_cells(needed, true_windows.windows)
    assert cells[needed].all()
    assert cells.sum() in (121, 169, 225, 324, 576)
    square = np.zeros_like(cells)
    square[: (side := round(np.sqrt(cells.sum()))), :side] = True
    area = true_windows.area(cells)
    assert list(map(np.shape, jax.tree.leaves(area))) == list(map(np.shape, jax.tree.leaves(true_windows.area(square))))
    for stage in area.stages:  # Every token has a place in a window.
        assert (stage.places.inverse < len(stage.places.index)).all()
