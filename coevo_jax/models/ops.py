"""The operations that the ports spend their time in, with backward passes written to move little memory.

Products take their operands in the compute type and give float32. Everything between products is float32; only what
the backward pass keeps is held in the compute type. Every rule also gives the gradient for the weights, which the
compiler drops unless an adapter asks for it.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike


def _einsum(spec: str, a: Array, b: Array) -> Array:
    # Left to itself, a float32 product is TF32 on a GPU and bfloat16 on a TPU.
    precision = "highest" if a.dtype == jnp.float32 else "default"
    return jnp.einsum(spec, a, b, precision=precision, preferred_element_type=jnp.float32)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def product(spec: str, dtype: DTypeLike, a: Array, b: Array, b_again: Array | None = None) -> Array:
    """A two-operand `einsum` in `dtype`, forward and backward. `b_again` is the matrix `b` stored transposed."""
    return _einsum(spec, a.astype(dtype), b.astype(dtype))


def _product_forward(spec: str, dtype: DTypeLike, a: Array, b: Array, b_again: Array | None) -> tuple[Array, Any]:
    kept_a, kept_b = a.astype(dtype), b.astype(dtype)
    return _einsum(spec, kept_a, kept_b), (kept_a, kept_b, b_again, jnp.zeros((), a.dtype), jnp.zeros((), b.dtype))


def _product_backward(spec: str, dtype: DTypeLike, kept: Any, slope: Array) -> tuple[Array, Array, None]:
    a, b, b_again, like_a, like_b = kept
    left, right, out = spec.replace("->", ",").split(",")
    slope = slope.astype(dtype)
    if b_again is None:
        for_a = _einsum(f"{out},{right}->{left}", slope, b)
    else:
        for_a = _einsum(f"{out},{right[::-1]}->{left}", slope, b_again)
    return for_a.astype(like_a.dtype), _einsum(f"{left},{out}->{right}", a, slope).astype(like_b.dtype), None


product.defvjp(_product_forward, _product_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def gram(dtype: DTypeLike, x: Array) -> Array:
    """`x.T @ x`, whose backward pass is one product, not two."""
    return _gram_forward(dtype, x)[0]


def _gram_forward(dtype: DTypeLike, x: Array) -> tuple[Array, Array]:
    x = x.astype(dtype)
    return _einsum("ni,nj->ij", x, x), x


gram.defvjp(_gram_forward, lambda dtype, x, slope: (_einsum("ni,ij->nj", x, (slope + slope.T).astype(dtype)),))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def standardise(epsilon: float, dtype: DTypeLike, x: Array) -> Array:
    """Layer normalisation without its scale and shift."""
    return _standardise_forward(epsilon, dtype, x)[0]


def _standardise_forward(epsilon: float, dtype: DTypeLike, x: Array) -> tuple[Array, tuple[Array, Array]]:
    centred = x - x.mean(axis=-1, keepdims=True)
    scale = jax.lax.rsqrt(jnp.square(centred).mean(axis=-1, keepdims=True) + epsilon)
    y = centred * scale
    return y, (y.astype(dtype), scale)


def _standardise_backward(epsilon: float, dtype: DTypeLike, kept: tuple[Array, Array], slope: Array) -> tuple[Array]:
    y, scale = kept
    return (scale * (slope - slope.mean(axis=-1, keepdims=True) - y * (slope * y).mean(axis=-1, keepdims=True)),)


standardise.defvjp(_standardise_forward, _standardise_backward)


def gelu(x: Array) -> Array:
    """The exact GELU."""
    return 0.5 * x * (1 + jax.lax.erf(x * math.sqrt(0.5)))


def quick_gelu(x: Array) -> Array:
    """CLIP's GELU, x sigmoid(1.702 x)."""
    return 0.5 * x * (1 + jnp.tanh(0.851 * x))


ACTIVATIONS = {"gelu": gelu, "quick_gelu": quick_gelu}


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def activate(function: Callable[[Array], Array], dtype: DTypeLike, x: Array) -> Array:
    """An elementwise function that keeps only its derivative for the backward pass."""
    return function(x)


def _activate_forward(function: Callable[[Array], Array], dtype: DTypeLike, x: Array) -> tuple[Array, Array]:
    y, derivative = jax.jvp(function, (x,), (jnp.ones_like(x),))
    return y, derivative.astype(dtype)


activate.defvjp(_activate_forward, lambda function, dtype, derivative, slope: (slope * derivative,))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def attend(dtype: DTypeLike, q: Array, k: Array, v: Array, bias: Array | None = None) -> Array:
    """softmax(q k' + bias) v on [batch, tokens, width]. `q` is already scaled, and `bias` is a constant mask."""
    return _attend_forward(dtype, q, k, v, bias)[0]


def _attend_forward(dtype: DTypeLike, q: Array, k: Array, v: Array, bias: Array | None) -> tuple[Array, Any]:
    q, k, v = q.astype(dtype), k.astype(dtype), v.astype(dtype)
    logits = _einsum("bqd,bkd->bqk", q, k)
    if bias is not None:
        logits += bias
    weights = jnp.exp(logits - logits.max(axis=-1, keepdims=True))
    # Dividing the small result, not the large weights, saves a pass over them.
    scale = 1 / weights.sum(axis=-1, keepdims=True)
    weights = weights.astype(dtype)
    out = _einsum("bqk,bkd->bqd", weights, v) * scale
    return out, (q, k, v, weights, scale, out.astype(dtype))


def _attend_backward(dtype: DTypeLike, kept: Any, slope: Array) -> tuple[Array, Array, Array, None]:
    q, k, v, weights, scale, out = kept
    slope = (slope * scale).astype(dtype)
    mean = (slope.astype(jnp.float32) * out).sum(axis=-1, keepdims=True)
    for_logits = (weights * (_einsum("bqd,bkd->bqk", slope, v) - mean)).astype(dtype)
    for_q = _einsum("bqk,bkd->bqd", for_logits, k)
    return for_q, _einsum("bqk,bqd->bkd", for_logits, q), _einsum("bqk,bqd->bkd", weights, slope), None


attend.defvjp(_attend_forward, _attend_backward)


def _neighbours(x: Array) -> list[Array]:
    height, width, _ = x.shape
    padded = jnp.pad(x, ((1, 1), (1, 1), (0, 0)))
    return [padded[i : i + height, j : j + width] for i in range(3) for j in range(3)]


@jax.custom_vjp
def stencil(x: Array, taps: Array) -> Array:
    """A 3 x 3 depthwise convolution of [height, width, channels] as nine shifted multiply-adds."""
    return functools.reduce(jnp.add, (shifted * tap for shifted, tap in zip(_neighbours(x), taps, strict=True)))


def _stencil_backward(kept: tuple[Array, Array], slope: Array) -> tuple[Array, Array]:
    x, taps = kept
    return stencil(slope, taps[::-1]), jnp.stack([(shifted * slope).sum(axis=(0, 1)) for shifted in _neighbours(x)])


stencil.defvjp(lambda x, taps: (stencil(x, taps), (x, taps)), _stencil_backward)
