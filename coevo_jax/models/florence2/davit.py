"""Florence-2's vision tower, DaViT, channels-last throughout."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from coevo_jax.models import fusion, ops
from coevo_jax.models.encoder import Cells
from coevo_jax.models.layers import Attention, Grid, LayerNorm, Linear, Mlp, PatchConv, Standardise, apply, first_conv
from coevo_jax.models.weights import Weights


class Depthwise(nnx.Module):
    """x plus its 3 x 3 depthwise convolution; the x is folded into the kernel's centre."""

    def __init__(self, weights: Weights) -> None:
        self.taps = weights["weight"].reshape(-1, 9).T.copy()
        self.taps[4] += 1
        self.bias = weights["bias"]

    def __call__(self, x: Grid) -> Grid:
        return ops.stencil(x, self.taps, self.bias)


class WindowAttention(nnx.Module):
    """Attention inside square windows of standardised tokens."""

    def __init__(self, weights: Weights, norm: Weights, heads: int, window: int, side: int) -> None:
        self.window, self.padding = window, -side % window
        qkv = (weights / "qkv").affine()
        # The reference pads with zeros after the norm, so its scale and shift fold only where nothing is padded.
        self.affine = nnx.data((norm["weight"], norm["bias"]) if self.padding else None)
        q, k, v = (qkv if self.padding else qkv.after(norm)).split(3)
        self.attention = Attention(q, k, v, (weights / "proj").affine(), heads, weights)

    def __call__(self, x: Grid) -> Grid:
        side, window, channels = len(x), self.window, x.shape[-1]
        if self.affine is not None:
            scale, shift = self.affine
            x = jnp.pad(x * scale + shift, ((0, self.padding), (0, self.padding), (0, 0)))
        count = len(x) // window
        x = x.reshape(count, window, count, window, channels).swapaxes(1, 2).reshape(-1, window * window, channels)
        x = self.attention(x, x).reshape(count, count, window, window, channels).swapaxes(1, 2)
        return x.reshape(count * window, count * window, channels)[:side, :side]


class ChannelAttention(nnx.Module):
    """Attention among the channels of each group, over standardised tokens."""

    def __init__(self, weights: Weights, norm: Weights, groups: int, side: int) -> None:
        q, k, v = (weights / "qkv").affine().after(norm).split(3)
        self.groups = groups
        self.q = Linear(q.times(1 / side), weights)  # The reference scales by the token count ** -0.5.
        self.k, self.v = Linear(k, weights), Linear(v, weights)
        self.out = Linear((weights / "proj").affine(), weights)

    def __call__(self, x: Grid) -> Grid:
        tokens = x.reshape(-1, x.shape[-1])
        cheaper = self._by_gram if len(tokens) >= 2 * x.shape[-1] else self._directly
        return cheaper(tokens).reshape(x.shape)

    def _directly(self, x: Array) -> Array:
        q, k, v = (self._grouped(layer(x)).swapaxes(0, 1) for layer in (self.q, self.k, self.v))
        mixing = jax.nn.softmax(self._product("gni,gnj->gij", q, k, exact=True))
        return self.out(self._product("gnj,gij->gni", v, mixing).swapaxes(0, 1).reshape(x.shape))

    def _by_gram(self, x: Array) -> Array:
        """The same map with two products over the tokens in place of four.

        The logits need only the tokens' mean and Gram matrix. Values, mixing and output then make one matrix.
        """
        wide = fusion.cast(x, jnp.float32)
        mean = wide.mean(axis=0)
        x = fusion.cast(wide - mean, x.dtype)  # Centred, the Gram matrix loses less to rounding.
        q_mean, k_mean, v_mean = (
            # In float32: the means' rounding would not average out over the tokens.
            self._grouped((mean[:, None] * layer.kernel).sum(axis=0) + layer.bias)
            for layer in (self.q, self.k, self.v)
        )
        gram_q = self._product("ab,bc->ac", ops.gram(x), self.q.kernel)
        by_group = (self._grouped(m).swapaxes(0, 1) for m in (gram_q, self.k.kernel))
        logits = self._product("gai,gaj->gij", *by_group, exact=True)
        mixing = jax.nn.softmax(logits + len(x) * q_mean[:, :, None] * k_mean[:, None, :])
        out = self.out.kernel.reshape(self.groups, -1, x.shape[-1])
        mixed_out = self._product("gij,gio->gjo", mixing, out).reshape(self.out.kernel.shape)
        matrix = self._product("ab,bo->ao", self.v.kernel, mixed_out)
        return self._product("na,ao->no", x, matrix) + ((v_mean.reshape(-1, 1) * mixed_out).sum(axis=0) + self.out.bias)

    def _grouped(self, x: Any) -> Array:
        return x.reshape(*x.shape[:-1], self.groups, -1)

    def _product(self, spec: str, *operands: Any, exact: bool = False) -> Array:
        return ops.product(spec, self.q.kernel.dtype, *operands, exact)


class Block(nnx.Module):
    """Half of a DaViT block: convolution, attention, convolution, MLP, each added to its input."""

    def __init__(self, weights: Weights, attention: WindowAttention | ChannelAttention, activation: str) -> None:
        self.conv1, self.conv2 = Depthwise(weights / "conv1"), Depthwise(weights / "conv2")
        self.standardise = Standardise(weights)
        self.attention = attention
        first, second = (weights / "ffn.fc1").affine().after(weights / "norm2"), (weights / "ffn.fc2").affine()
        self.mlp = Mlp(first, second, activation, weights)

    def __call__(self, x: Grid, cells: Cells | None = None) -> Array:
        x = self.conv1(x)
        x = self.conv2(x + self.attention(self.standardise(x)))
        if cells is not None:
            x = x.reshape(-1, x.shape[-1])[cells]
        return x + self.mlp(self.standardise(x))


class Stage(nnx.Module):
    """A strided convolution with its norm, then pairs of spatial and channel blocks."""

    def __init__(self, weights: Weights, config: dict[str, Any], number: int, side: int) -> None:
        size, stride, padding = (config[name][number] for name in ("patch_size", "patch_stride", "patch_padding"))
        self.side = (side + 2 * padding - size) // stride + 1
        self.conv = (PatchConv if number else first_conv)(weights / f"convs.{number}.conv", stride, padding)
        self.norm, self.norm_first = LayerNorm(weights / f"convs.{number}.norm"), config["patch_prenorm"][number]
        heads, groups, window = config["num_heads"][number], config["num_groups"][number], config["window_size"]
        self.blocks: nnx.List[Block] = nnx.List()
        for pair in range(config["depths"][number]):
            spatial, channel = (weights / f"blocks.{number}.{pair}.{kind}_block" for kind in ("spatial", "channel"))
            in_windows = WindowAttention(spatial / "window_attn", spatial / "norm1", heads, window, self.side)
            in_groups = ChannelAttention(channel / "channel_attn", channel / "norm1", groups, self.side)
            self.blocks.append(Block(spatial, in_windows, config["activation_function"]))
            self.blocks.append(Block(channel, in_groups, config["activation_function"]))

    def __call__(self, x: Grid, cells: Cells | None = None) -> Array:
        x = self.conv(self.norm(x)) if self.norm_first else self.norm(self.conv(x))
        *blocks, last = self.blocks
        for block in blocks:
            x = apply(block, x, None)
        return apply(last, x, cells)


class Davit(nnx.Module):
    """Normalised pixels in; the last stage's tokens out, row by row, or those of `cells`."""

    def __init__(self, weights: Weights, config: dict[str, Any], size: int) -> None:
        self.stages: nnx.List[Stage] = nnx.List()
        for number in range(len(config["depths"])):
            self.stages.append(Stage(weights, config, number, self.stages[-1].side if number else size))

    def __call__(self, x: Grid, cells: Cells | None = None) -> Array:
        *stages, last = self.stages
        for stage in stages:
            x = stage(x)
        x = last(x, cells)
        return x.reshape(-1, x.shape[-1])
