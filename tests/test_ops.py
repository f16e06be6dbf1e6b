"""The tuned operations against plain JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from coevo_jax.models import fusion, ops
from coevo_jax.models.converter import relative_error
from coevo_jax.models.layers import Mlp
from coevo_jax.models.weights import Affine, Weights


def normal(*shapes):
    random = np.random.default_rng(0)
    return [random.normal(size=shape).astype(np.float32) for shape in shapes]


def test_the_tuned_operations_also_give_gradients_for_weights():
    def tuned(x, taps, bias, kernel):
        rows = ops.stencil(x, taps, bias).reshape(-1, 4)
        return ops.activate(ops.gelu, np.float32, ops.product("ni,io->no", np.float32, rows, kernel), bias).sum()

    def plain(x, taps, bias, kernel):
        layout = {"dimension_numbers": ("NHWC", "HWIO", "NHWC"), "feature_group_count": 4, "precision": "highest"}
        rows = jax.lax.conv_general_dilated(x[None], taps.reshape(3, 3, 1, 4), (1, 1), "SAME", **layout) + bias
        return jax.nn.gelu(jax.numpy.dot(rows.reshape(-1, 4), kernel, precision="highest") + bias, False).sum()

    random = np.random.default_rng(0)
    arguments = [random.normal(size=shape).astype(np.float32) for shape in ((5, 6, 4), (9, 4), (4,), (4, 4))]
    ours, theirs = (jax.jit(jax.grad(function, range(4)))(*arguments) for function in (tuned, plain))
    assert max(map(relative_error, ours, theirs, strict=True)) < 1e-5


def test_the_cast_rounds_as_the_usual_one_does():
    """Every bfloat16 number, with the ties and near ties above it."""
    upper = np.arange(1 << 16, dtype=np.uint32)[:, None] << 16
    x = (upper | np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)).view(np.float32)
    ours, numbers = np.asarray(fusion.cast(jnp.asarray(x), jnp.bfloat16)), ~np.isnan(x)
    np.testing.assert_array_equal(ours[numbers].view(np.uint16), x[numbers].astype(jnp.bfloat16).view(np.uint16))
    assert jnp.isnan(ours[~numbers]).all()


@pytest.mark.parametrize(("tokens", "width"), [(12, 8), (140, 64)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 1e-5), (jnp.bfloat16, 2e-2)])
def test_attention_and_its_gradients_under_vmap(tokens, width, dtype, tolerance):
    mask = jnp.where(jnp.tri(tokens, dtype=bool), 0.0, -1e30)

    def tuned(q, k, v):
        return ops.attend(*(fusion.cast(x, dtype) for x in (q / width**0.5, k, v)), mask).astype(jnp.float32)

    def plain(q, k, v):
        return jax.nn.softmax(q @ k.mT / width**0.5 + mask) @ v

    def both_ways(function):
        *inputs, slope = normal(*[(2, 3, tokens, width)] * 4)
        out, backward = jax.vjp(jax.jit(jax.vmap(function)), *inputs)
        return out, *backward(slope)

    with jax.default_matmul_precision("highest"):
        assert max(map(relative_error, both_ways(tuned), both_ways(plain), strict=True)) < tolerance


@pytest.mark.parametrize("rows", [5, 1024], ids=["few rows", "so many that the operands change places"])
@pytest.mark.parametrize(
    ("units", "parts", "widths"), [(2048, False, [2080]), (2048, True, [512] * 4), (1100, True, [1100])]
)
def test_shaping_an_mlp_for_a_cpu_changes_nothing(rows, units, parts, widths):
    x, *arrays = normal((rows, 8), (8, units), (units,), (units, 8), (8,))
    shaped, plain = (
        Mlp(Affine(*arrays[:2]), Affine(*arrays[2:]), "gelu", Weights({}, on_cpu=it).for_tower(parts))
        for it in (True, False)
    )
    assert [[len(part.first.bias) for part in mlp.parts] for mlp in (shaped, plain)] == [widths, [units]]
    assert shaped.parts[0].first.twin is not None and plain.parts[0].first.twin is None

    @jax.jit
    def both_ways(mlp):
        for_layers, for_x = jax.grad(lambda mlp, x: mlp(x).sum(), (0, 1))(mlp, x)
        return mlp(x), for_x, jnp.concatenate([part.second.kernel for part in for_layers.parts])[:units]

    assert max(map(relative_error, both_ways(shaped), both_ways(plain), strict=True)) < 1e-5
