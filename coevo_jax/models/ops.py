"""The operations that the ports spend their time in, with backward passes written to move little memory.

Products take their operands in the compute type, sum in float32 and return float32; `product` says when that has been
rounded. Other arithmetic is float32 too. What only products read, and what the backward pass keeps, is held in the
compute type. Every rule also gives the gradient for the weights, which the compiler drops unless an adapter asks for
it.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.ad_checkpoint import checkpoint_name
from jax.typing import DTypeLike

from coevo_jax.models.fusion import cast, converted, transposed, unfused

ATTENDED = "attended"  # The name of `attend`'s result, for a policy of `jax.checkpoint`.
_MANY_ROWS = 1024


def _wide(x: Array) -> Array:
    return x.astype(jnp.float32)


def _einsum(spec: str, a: Array, b: Array, exact: bool = False) -> Array:
    """A matrix product on the last two axes, in any orientation."""
    left, right, out = spec.replace("->", ",").split(",")
    if out[-2] not in left:
        a, b, left, right = b, a, right, left
    if left[-1] in out:
        # The CPU's fast kernels, the only ones for bfloat16, cannot sum over the rows of their left operand.
        a, left = transposed(a), left[:-2] + left[-1] + left[-2]
    # Left to itself, a float32 product is TF32 on a GPU and bfloat16 on a TPU.
    precision = "highest" if a.dtype == jnp.float32 else "default"

    def through(dtype: DTypeLike) -> Array:
        return _wide(jnp.einsum(f"{left},{right}->{out}", a, b, precision=precision, preferred_element_type=dtype))

    if exact or a.dtype == jnp.float32:
        return through(jnp.float32)
    # Those kernels also write only float32.
    return jax.lax.platform_dependent(cpu=lambda: through(jnp.float32), default=lambda: through(a.dtype))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1, 4))
def product(spec: str, dtype: DTypeLike, a: Array, b: Array, exact: bool = False) -> Array:
    """A matrix product, written as for `einsum`, in `dtype` both ways.

    An accelerator writes the result in `dtype` too, which halves its memory traffic, unless it must be `exact`.
    """
    return _product_forward(spec, dtype, a, b, exact)[0]


def _product_forward(spec: str, dtype: DTypeLike, a: Array, b: Array, exact: bool) -> tuple[Array, Any]:
    kept_a, kept_b = cast(a, dtype), cast(b, dtype)
    return _einsum(spec, kept_a, kept_b, exact), (kept_a, kept_b, jnp.zeros((), a.dtype), jnp.zeros((), b.dtype))


def _product_backward(spec: str, dtype: DTypeLike, exact: bool, kept: Any, cotangent: Array) -> tuple[Array, Array]:
    a, b, like_a, like_b = kept
    left, right, out = spec.replace("->", ",").split(",")
    cotangent = cast(cotangent, dtype)
    for_a, for_b = _einsum(f"{out},{right}->{left}", cotangent, b), _einsum(f"{left},{out}->{right}", a, cotangent)
    return cast(for_a, like_a.dtype), cast(for_b, like_b.dtype)


product.defvjp(_product_forward, _product_backward)


@jax.custom_vjp
def twin_product(x: Array, kernel: Array, twin: Array) -> Array:
    """`x @ kernel` in float32, given the kernel's transpose as a `twin` array of its own.

    A CPU reads a matrix faster if the sum runs along its rows. That holds for the twin on the way forward, and for the
    kernel on the way back.
    """
    return _along_rows(x, twin)


def _along_rows(x: Array, matrix: Array) -> Array:
    """`x @ matrix.T`. A CPU reads its left operand many times over, so a much wider `x` goes on the right."""
    if len(x) >= _MANY_ROWS and x.shape[1] > 2 * len(matrix):
        return transposed(_einsum("oi,ni->on", matrix, x))
    return _einsum("ni,oi->no", x, matrix)


def _twin_backward(kept: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array, None]:
    x, kernel = kept
    return _along_rows(cotangent, kernel), _einsum("ni,no->io", x, cotangent), None


# Through `fun`, a policy of `jax.checkpoint` sees the product, and can keep its result.
twin_product.defvjp(lambda x, kernel, twin: (twin_product.fun(x, kernel, twin), (x, kernel)), _twin_backward)


@jax.custom_vjp
def gram(x: Array) -> Array:
    """`x.T @ x`, whose backward pass is one product, not two."""
    return _einsum("ni,nj->ij", x, x)


def _gram_backward(x: Array, cotangent: Array) -> tuple[Array]:
    return (cast(_einsum("ni,ij->nj", x, cast(cotangent + cotangent.T, x.dtype)), x.dtype),)


gram.defvjp(lambda x: (gram(x), x), _gram_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def standardise(epsilon: float, dtype: DTypeLike, x: Array) -> Array:
    """Layer normalisation without its scale and shift, as `dtype`."""
    return _standardise_forward(epsilon, dtype, x)[0]


def _standardise_forward(epsilon: float, dtype: DTypeLike, x: Array) -> tuple[Array, tuple[Array, Array]]:
    mean = x.mean(axis=-1, keepdims=True)
    scale = jax.lax.rsqrt(_variance(x, mean) + epsilon)
    y = unfused(lambda x, mean, scale: cast((x - mean) * scale, dtype))(x, mean, scale)
    return y, (y, scale)


def _standardise_backward(
    epsilon: float, dtype: DTypeLike, kept: tuple[Array, Array], cotangent: Array
) -> tuple[Array]:
    def mean(values: Array, weights: Array | float = 1.0) -> Array:
        return (values * weights).mean(axis=-1, keepdims=True)

    y, scale, cotangent = map(_wide, (*kept, cotangent))
    # With the means in it, all that follows would go into one slow library kernel.
    means = unfused(mean) if dtype == jnp.float32 else mean
    return (scale * (cotangent - means(cotangent) - y * means(cotangent, y)),)


_variance = unfused(lambda x, mean: jnp.square(x - mean).mean(axis=-1, keepdims=True))
standardise.defvjp(_standardise_forward, _standardise_backward)


@jax.custom_vjp
def damp(x: Array, share: Array) -> Array:
    """`x`, through which only `share` of the gradient flows back."""
    return x


damp.defvjp(lambda x, share: (x, share), lambda share, cotangent: (cast(cotangent * share, cotangent.dtype), None))


def gelu(x: Array) -> Array:
    """The exact GELU."""
    return 0.5 * x * (1 + jax.lax.erf(x * math.sqrt(0.5)))


def quick_gelu(x: Array) -> Array:
    """CLIP's GELU, x sigmoid(1.702 x)."""
    return 0.5 * x * (1 + jnp.tanh(0.851 * x))


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": gelu,
    "quick_gelu": quick_gelu,
    "gelu_pytorch_tanh": functools.partial(jax.nn.gelu, approximate=True),
    "silu": jax.nn.silu,
}


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def activate(function: Callable[[Array], Array], dtype: DTypeLike, x: Array, bias: Array) -> Array:
    """`function(x + bias)` on rows. It keeps only `x`: working out the derivative is cheaper than storing it."""
    return function(x + bias)


def _activate_backward(function: Callable[[Array], Array], dtype: DTypeLike, kept: Any, cotangent: Array) -> Any:
    def back(x: Array, bias: Array, cotangent: Array) -> Array:
        return jax.jvp(function, (x + bias,), (cotangent,))[1]

    x, bias = kept
    # Where `x` is kept unrounded, XLA would find its terms in the forward pass and store them all.
    cotangent = (unfused(back) if dtype == jnp.float32 else back)(x, bias, cotangent)
    return cotangent, cotangent.sum(axis=0)


activate.defvjp(lambda function, dtype, x, bias: (function(x + bias), (cast(x, dtype), bias)), _activate_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(4,))
def attend(q: Array, k: Array, v: Array, bias: Array | None = None, moving: int | None = None) -> Array:
    """softmax(q k' + bias) v on [batch, tokens, width], in their type. `q` is scaled, and `bias` is a constant mask.

    If only the first keys and values are `moving`, the others get no gradient.
    """
    return unfused(lambda q, k, v, bias: _mixed(_weights(q, k, bias), v))(q, k, v, bias)


def _weights(q: Array, k: Array, bias: Array | None) -> Array:
    logits = _einsum("bqd,bkd->bqk", q, k, exact=True)
    if bias is not None:
        logits += bias
    weights = jnp.exp(logits - logits.max(axis=-1, keepdims=True))
    return converted(weights * (1 / weights.sum(axis=-1, keepdims=True)), q.dtype)


def _mixed(a: Array, b: Array) -> Array:
    return cast(_einsum("bij,bjk->bik", a, b), a.dtype)


def _attend_forward(q: Array, k: Array, v: Array, bias: Array | None, moving: int | None) -> tuple[Array, Any]:
    weights = unfused(_weights)(q, k, bias)
    out = checkpoint_name(unfused(_mixed)(weights, v), ATTENDED)
    return out, (q, k, v, weights, out)


@unfused
def _for_logits(weights: Array, v: Array, out: Array, cotangent: Array) -> Array:
    mean = (_wide(cotangent) * out).sum(axis=-1, keepdims=True)
    return (weights * (_einsum("bqd,bkd->bqk", cotangent, v) - mean)).astype(v.dtype)


def _attend_backward(moving: int | None, kept: Any, cotangent: Array) -> tuple[Array, Array, Array, None]:
    q, k, v, weights, out = kept
    for_logits, mixed = _for_logits(weights, v, out, cotangent), unfused(_mixed)

    def for_keys(by_query: Array, by_pair: Array) -> Array:
        first = transposed(mixed(transposed(by_query), by_pair[..., :moving]))
        return jnp.pad(first, ((0, 0), (0, k.shape[1] - first.shape[1]), (0, 0)))

    return mixed(for_logits, k), for_keys(q, for_logits), for_keys(cotangent, weights), None


attend.defvjp(_attend_forward, _attend_backward)


def rows(x: Array, index: Any) -> Array:
    """Rows of `x` by their numbers. A number past the end gives zeros."""
    inside = (
        jnp.asarray(x).at[jnp.minimum(index, len(x) - 1)].get(mode="promise_in_bounds", wrap_negative_indices=False)
    )
    return jnp.where((index < len(x))[:, None], inside, 0)


def _padded(x: Array, neighbours: Array | None) -> Array:
    return jnp.pad(x, ((1, 1), (1, 1), (0, 0))) if neighbours is None else x


def _shifts(padded: Array, neighbours: Array | None) -> list[Array]:
    if neighbours is not None:
        return [padded if tap == 4 else rows(padded, neighbours[tap]) for tap in range(9)]
    height, width, _ = padded.shape
    return [padded[i : i + height - 2, j : j + width - 2] for i in range(3) for j in range(3)]


@unfused
def _multiply_add(padded: Array, taps: Array, bias: Array, neighbours: Array | None) -> Array:
    return sum((shifted * taps[number] for number, shifted in enumerate(_shifts(padded, neighbours))), bias)


@jax.custom_vjp
def stencil(x: Array, taps: Array, bias: Array, neighbours: Array | None = None) -> Array:
    """A 3 x 3 depthwise convolution of [height, width, channels] as nine shifted multiply-adds.

    With `neighbours`, `x` is [tokens, channels], and each tap reads the `rows` that they name for it.
    """
    # Outside the call, the padding fuses with the sum that makes `x`.
    return _multiply_add(_padded(x, neighbours), taps, bias, neighbours)


def _stencil_backward(kept: Any, cotangent: Array) -> tuple[Array, Array, Array, None]:
    def summed(values: Array, like: Array) -> Array:
        return values.sum(axis=range(values.ndim - jnp.ndim(like)))

    x, taps, bias, neighbours = kept
    shifts = _shifts(_padded(x, neighbours), neighbours)
    for_taps = jnp.stack([summed(shifted * cotangent, taps[0]) for shifted in shifts])
    return stencil(cotangent, taps[::-1], jnp.zeros_like(taps[0]), neighbours), for_taps, summed(cotangent, bias), None


stencil.defvjp(lambda *inputs: (stencil(*inputs), inputs), _stencil_backward)
