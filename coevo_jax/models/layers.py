"""Layers that the ports share. They hold frozen arrays and work on one image; `vmap` makes batches."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jaxtyping import Float

from coevo_jax.models import fusion, ops
from coevo_jax.models.local import Selection
from coevo_jax.models.weights import Affine, Weights

Grid = Float[Array, "height width channels"]
Tokens = Float[Array, "tokens channels"]
_PART = 512  # Hidden units. A CPU's float32 kernel sums so many terms at a time.


@jax.jit
def apply(layer: Callable[..., Array], *inputs: Any) -> Array:
    """Call a layer so that layers of one shape are traced and lowered once."""
    return layer(*inputs)


def keeping_less(body: Callable[..., Any]) -> Callable[..., Any]:
    """A loop's body whose backward pass keeps what linear layers and attention gave, and works out the rest again.

    The rest is cheap, but with attention's weights it is most of the memory.
    """
    policies = jax.checkpoint_policies
    kept = policies.dots_with_no_batch_dims_saveable, policies.save_only_these_names(ops.ATTENDED)
    return jax.checkpoint(body, prevent_cse=False, policy=policies.save_from_both_policies(*kept))


def parts[Part](module: Any, kind: type[Part]) -> list[Part]:
    """The layers of one kind inside a module."""
    return [one for one in jax.tree.leaves(module, is_leaf=lambda one: isinstance(one, kind)) if isinstance(one, kind)]


def copied[Part](module: Part) -> Part:
    """New layers around the same arrays, to be changed without changing `module`."""
    return cast(Part, jax.tree.map(lambda leaf: leaf, module))


def _damped(x: Array, share: Array | None) -> Array:
    return x if share is None else ops.damp(x, share)


class Linear(nnx.Module):
    """An affine map along the last axis. An `adapter`, two thin matrices, adds their product to the kernel.

    `exact` is as in `ops.product`, and `twin` as in `ops.twin_product`.
    """

    def __init__(self, affine: Affine, weights: Weights, exact: bool = False) -> None:
        self.exact = exact
        self.kernel = np.ascontiguousarray(affine.kernel, weights.dtype)
        self.twin = nnx.data(np.ascontiguousarray(affine.kernel.T, np.float32) if weights.twins else None)
        self.bias = affine.bias
        self.adapter: tuple[Array, Array] | None = nnx.data(None)

    def __call__(self, x: Array) -> Array:
        return (self.times(x) + self.bias).reshape(*x.shape[:-1], -1)

    def times(self, x: Array) -> Tokens:
        """The rows of `x` times the kernel, without the bias."""
        rows, product = x.reshape(-1, x.shape[-1]), functools.partial(ops.product, "ni,io->no", self.kernel.dtype)
        if self.twin is None:
            result = product(rows, self.kernel, self.exact)
        else:
            result = ops.twin_product(rows, self.kernel, self.twin)
        return result if self.adapter is None else result + functools.reduce(product, self.adapter, rows)


class Standardise(nnx.Module):
    """A layer norm whose scale and shift are folded into the layer after it."""

    def __init__(self, weights: Weights, epsilon: float = 1e-5) -> None:
        self.epsilon, self.dtype = epsilon, np.dtype(weights.dtype)

    def __call__(self, x: Array) -> Array:
        return ops.standardise(self.epsilon, self.dtype, x)


class LayerNorm(Standardise):
    """A whole layer norm, in float32."""

    def __init__(self, weights: Weights, epsilon: float = 1e-5) -> None:
        super().__init__(dataclasses.replace(weights, dtype=np.float32), epsilon)
        self.scale, self.shift = weights["weight"], weights["bias"]

    def __call__(self, x: Array) -> Array:
        return super().__call__(x) * self.scale + self.shift


class _MlpPart(nnx.Module):
    """Two linear layers around an activation."""

    def __init__(self, first: Affine, second: Affine, activation: str, weights: Weights) -> None:
        if weights.on_cpu and len(first.bias) % 2048 == 0:
            # Rows of such a length fall on the same few cache sets. The added units are zero, and nothing reads them.
            more = (0, 32)
            first = Affine(np.pad(first.kernel, ((0, 0), more)), np.pad(first.bias, more))
            second = Affine(np.pad(second.kernel, (more, (0, 0))), second.bias)
        self.first, self.second = Linear(first, weights), Linear(second, weights)
        self.activation = ops.ACTIVATIONS[activation]

    def __call__(self, x: Array) -> Tokens:
        return self.second(ops.activate(self.activation, self.first.kernel.dtype, self.first.times(x), self.first.bias))


class Mlp(nnx.Module):
    """An MLP, as a sum over parts of its hidden units. `damping` is the share of the gradient that it passes back."""

    def __init__(self, first: Affine, second: Affine, activation: str, weights: Weights) -> None:
        units = len(first.bias)
        count = units // _PART if weights.mlp_parts and units % _PART == 0 else 1
        pairs = zip(first.split(count), second.terms(count), strict=True)
        self.parts = nnx.List([_MlpPart(*pair, activation, weights) for pair in pairs])
        self.damping: Array | None = nnx.data(None)

    def __call__(self, x: Array) -> Array:
        x = _damped(x, self.damping)
        return functools.reduce(jnp.add, (part(x) for part in self.parts)).reshape(*x.shape[:-1], -1)


class Attention(nnx.Module):
    """Multi-head attention over the second-last axis. A mask is [queries, keys], or [batch, 1, keys].

    `damping` is the share of the gradient that it passes back through the attention weights.
    """

    def __init__(self, q: Affine, k: Affine, v: Affine, out: Affine, heads: int, weights: Weights) -> None:
        self.heads = heads
        self.q = Linear(q.times((len(q.bias) // heads) ** -0.5), weights)
        self.k, self.v, self.out = Linear(k, weights), Linear(v, weights), Linear(out, weights)
        self.damping: Array | None = nnx.data(None)

    def keys_and_values(
        self, context: Array, project: Callable[[Linear, Array], Array] = Linear.__call__
    ) -> tuple[Array, Array]:
        """Each is [batch, tokens, heads, head size]. `project` applies a layer, and may arrange its result."""
        return self._by_head(_damped(project(self.k, context), self.damping)), self._by_head(project(self.v, context))

    def read(self, queries: Array, k: Array, v: Array, mask: Array | None, moving: int | None = None) -> Array:
        """Attend to keys and values that are already made. `moving` is as in `ops.attend`."""
        return self.out(self.attend(self.q(queries), k, v, mask, moving))

    def attend(self, q: Array, k: Array, v: Array, mask: Array | None = None, moving: int | None = None) -> Array:
        """What lies between the layers `q` and `out`."""
        if mask is not None and mask.ndim == 3:
            mask = jnp.repeat(mask, self.heads, axis=0)
        inputs = self._by_head(_damped(q, self.damping)), k, v
        batches = (x.swapaxes(1, 2).reshape(-1, x.shape[1], x.shape[3]) for x in inputs)
        out = ops.attend(*batches, None if mask is None else jnp.where(mask, 0.0, -1e30), moving)
        return out.reshape(-1, self.heads, *out.shape[1:]).swapaxes(1, 2).reshape(q.shape)

    def _by_head(self, x: Array) -> Array:
        return fusion.cast(x, self.q.kernel.dtype).reshape(-1, x.shape[-2], self.heads, x.shape[-1] // self.heads)


class PatchConv(nnx.Module):
    """A strided convolution as one matrix product, which spares the backward pass a dilated convolution.

    The image is cut into cells of the stride's size. A kernel covers a few cells, the last of them in part.
    """

    def __init__(self, weights: Weights, stride: int, padding: int) -> None:
        kernel = weights["weight"].transpose(2, 3, 1, 0)
        self.size, self.stride, self.padding = len(kernel), stride, padding
        starts = range(0, self.size, stride)
        pieces = [kernel[i : i + stride, j : j + stride].reshape(-1, kernel.shape[-1]) for i in starts for j in starts]
        self.linear = Linear(Affine(np.concatenate(pieces), weights.bias()), weights)

    def patches(self, x: Grid) -> Grid:
        """For each token of the result, all that it reads. `linear` does the rest."""
        size, stride, padding = self.size, self.stride, self.padding
        side, reach = (len(x) + 2 * padding - size) // stride + 1, math.ceil(size / stride)
        cells = side + reach - 1
        edges = (padding, cells * stride - len(x) - padding, 0)
        x = jax.lax.pad(x, 0.0, (edges, edges, (0, 0, 0))).reshape(cells, stride, cells, stride, -1)
        pieces = [
            x[i : i + side, : size - i * stride, j : j + side, : size - j * stride].swapaxes(1, 2)
            for i in range(reach)
            for j in range(reach)
        ]
        return jnp.concatenate([piece.reshape(side, side, -1) for piece in pieces], axis=-1)

    def pieces(self, rows: np.ndarray, columns: np.ndarray, slots: np.ndarray, count: int) -> tuple[Selection, ...]:
        """What some tokens of the result read, piece by piece, of `count` inputs whose rows `slots` has as a grid."""
        slots = np.pad(slots, (self.padding, self.size), constant_values=count)
        spans = np.split(np.arange(self.size), range(self.stride, self.size, self.stride))
        top, left = (self.stride * corner[:, None, None] for corner in (rows, columns))
        return tuple(Selection.of(slots[top + i[:, None], left + j], count) for i in spans for j in spans)


def first_conv(weights: Weights, stride: int, padding: int) -> PatchConv:
    """The layer that reads pixels. It stays float32: bfloat16 cannot hold a step of a fifth of a grey level."""
    return PatchConv(dataclasses.replace(weights, dtype=np.float32), stride, padding)
