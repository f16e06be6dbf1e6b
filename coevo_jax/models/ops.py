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
from jax.experimental.xla_metadata import set_xla_metadata
from jax.typing import DTypeLike


def _apart(function: Callable[..., Array]) -> Callable[..., Array]:
    """Keep XLA's CPU backend from fusing `function` with its neighbours, so that its inputs and result are stored.

    Otherwise it copies the whole chain of cheap operations along the residual stream into each of their users, and
    DaViT runs fifteen times slower. That backend drops `optimization_barrier` before it fuses, but respects a call.
    """
    compiled = jax.jit(function)

    def called(*arrays: Array) -> Array:
        return set_xla_metadata(compiled(*arrays), inlineable="false")

    return lambda *arrays: jax.lax.platform_dependent(*arrays, cpu=called, default=compiled)


_transposed = _apart(lambda x: x.swapaxes(-1, -2))
# Without the barrier, XLA may drop a conversion that the backward pass undoes, and keep the float32 array.
_halved = _apart(lambda x: jax.lax.optimization_barrier(x.astype(jnp.bfloat16)))


def _kept(x: Array, dtype: DTypeLike) -> Array:
    """`x` in the compute type, converted now and not when the backward pass reads it."""
    return x if x.dtype == dtype else _halved(x)


def _einsum(spec: str, a: Array, b: Array) -> Array:
    """A matrix product on the last two axes, in any orientation, with a float32 result."""
    left, right, out = spec.replace("->", ",").split(",")
    if out[-2] not in left:
        a, b, left, right = b, a, right, left
    if left[-1] in out:
        # The CPU's fast kernels, the only ones for bfloat16, cannot sum over the rows of their left operand.
        a, left = _transposed(a), left[:-2] + left[-1] + left[-2]
    # Left to itself, a float32 product is TF32 on a GPU and bfloat16 on a TPU.
    precision = "highest" if a.dtype == jnp.float32 else "default"
    return jnp.einsum(f"{left},{right}->{out}", a, b, precision=precision, preferred_element_type=jnp.float32)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def product(spec: str, dtype: DTypeLike, a: Array, b: Array, b_again: Array | None = None) -> Array:
    """A matrix product, written as for `einsum`, in `dtype` both ways. `b_again` is `b` stored transposed."""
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
    mean = x.mean(axis=-1, keepdims=True)
    scale = jax.lax.rsqrt(_variance(x, mean) + epsilon)
    y = _rescaled(x, mean, scale)
    return y, (_kept(y, dtype), scale)


def _standardise_backward(epsilon: float, dtype: DTypeLike, kept: tuple[Array, Array], slope: Array) -> tuple[Array]:
    y, scale = kept
    return (scale * (slope - slope.mean(axis=-1, keepdims=True) - y * (slope * y).mean(axis=-1, keepdims=True)),)


_variance = _apart(lambda x, mean: jnp.square(x - mean).mean(axis=-1, keepdims=True))
_rescaled = _apart(lambda x, mean, scale: (x - mean) * scale)
standardise.defvjp(_standardise_forward, _standardise_backward)


@jax.custom_vjp
def damp(x: Array, share: Array) -> Array:
    """`x`, through which only `share` of the gradient flows back."""
    return x


damp.defvjp(lambda x, share: (x, share), lambda share, slope: (slope * share, None))


def gelu(x: Array) -> Array:
    """The exact GELU."""
    return 0.5 * x * (1 + jax.lax.erf(x * math.sqrt(0.5)))


def quick_gelu(x: Array) -> Array:
    """CLIP's GELU, x sigmoid(1.702 x)."""
    return 0.5 * x * (1 + jnp.tanh(0.851 * x))


ACTIVATIONS = {"gelu": gelu, "quick_gelu": quick_gelu}


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def activate(function: Callable[[Array], Array], dtype: DTypeLike, x: Array, bias: Array) -> Array:
    """`function(x + bias)` on rows. It keeps only `x`: working out the derivative is cheaper than storing it."""
    return function(x + bias)


def _activate_backward(function: Callable[[Array], Array], dtype: DTypeLike, kept: Any, slope: Array) -> Any:
    slope = _apart(lambda x, bias, slope: jax.jvp(function, (x + bias,), (slope,))[1])(*kept, slope)
    return slope, slope.sum(axis=0)


activate.defvjp(lambda function, dtype, x, bias: (function(x + bias), (_kept(x, dtype), bias)), _activate_backward)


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
    for_k, for_v = (_transposed(_einsum("bqd,bqk->bdk", *pair)) for pair in ((q, for_logits), (slope, weights)))
    return for_q, for_k, for_v, None


attend.defvjp(_attend_forward, _attend_backward)


def _shifts(x: Array) -> list[Array]:
    height, width, _ = x.shape
    padded = jnp.pad(x, ((1, 1), (1, 1), (0, 0)))
    return [padded[i : i + height, j : j + width] for i in range(3) for j in range(3)]


@_apart
def _multiply_add(x: Array, taps: Array, bias: Array) -> Array:
    return sum((shifted * taps[number] for number, shifted in enumerate(_shifts(x))), bias)


@jax.custom_vjp
def stencil(x: Array, taps: Array, bias: Array) -> Array:
    """A 3 x 3 depthwise convolution of [height, width, channels] as nine shifted multiply-adds."""
    return _multiply_add(x, taps, bias)


def _stencil_backward(kept: tuple[Array, Array], slope: Array) -> tuple[Array, Array, Array]:
    x, taps = kept
    for_taps = jnp.stack([(shifted * slope).sum(axis=(0, 1)) for shifted in _shifts(x)])
    return stencil(slope, taps[::-1], jnp.zeros_like(taps[0])), for_taps, slope.sum(axis=(0, 1))


stencil.defvjp(lambda x, taps, bias: (stencil(x, taps, bias), (x, taps)), _stencil_backward)
