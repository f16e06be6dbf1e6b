"""Telling XLA which arrays to store, in which type and in which order. None of it changes a value but by rounding."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata
from jax.typing import DTypeLike


def unfused(function: Callable[..., Array]) -> Callable[..., Array]:
    """Keep XLA's CPU backend from fusing `function` with its neighbours, so that its inputs and result are stored.

    Otherwise it copies the whole chain of cheap operations along the residual stream into each of their users, and
    DaViT runs fifteen times slower. That backend drops `optimization_barrier` before it fuses, but respects a call.
    """
    compiled = jax.jit(function)

    def called(*arrays: Array) -> Array:
        return set_xla_metadata(compiled(*arrays), inlineable="false")

    return lambda *arrays: jax.lax.platform_dependent(*arrays, cpu=called, default=compiled)


def transposed(x: Array) -> Array:
    """`x` with its last two axes swapped.

    On a CPU that must be a copy. Without the extra axis XLA only relabels a matrix, and then multiplies it in float32.
    """
    return unfused(lambda x: x.mT[None])(x)[0]


def converted(x: Array, dtype: DTypeLike) -> Array:
    """`x` in `dtype`. Without the barrier, XLA drops a conversion that the backward pass undoes, and keeps float32."""
    return x if x.dtype == dtype else jax.lax.optimization_barrier(x.astype(dtype))


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def cast(x: Array, dtype: DTypeLike) -> Array:
    """As `converted`, but about twice as fast in a CPU's elementwise loops. Its library kernels cannot fuse it."""
    return _halved(x) if (x.dtype, dtype) == (jnp.float32, jnp.bfloat16) else x.astype(dtype)


@jax.jit
def _halved(x: Array) -> Array:
    def by_bits(x: Array) -> Array:
        bits = jax.lax.bitcast_convert_type(x, jnp.uint32)
        upper = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16  # To the nearest, and ties to even.
        upper = jnp.where(jnp.isnan(x), 0x7FC0, upper)
        return jax.lax.bitcast_convert_type(upper.astype(jnp.uint16), jnp.bfloat16)

    return jax.lax.platform_dependent(x, cpu=by_bits, default=lambda x: converted(x, jnp.bfloat16))


cast.defvjp(
    lambda x, dtype: (cast(x, dtype), jnp.zeros((), x.dtype)), lambda _, like, cotangent: (cast(cotangent, like.dtype),)
)
