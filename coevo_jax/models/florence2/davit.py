"""Florence-2's vision tower, DaViT, channels-last throughout.

Its layers take a grid, [side, side, channels], in a whole pass, and [tokens, channels] in a local one.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import ArrayLike

from coevo_jax.models import fusion, ops
from coevo_jax.models.encoder import Cells
from coevo_jax.models.florence2.areas import StageArea, TowerArea, most_windows, tower_area, windows_of
from coevo_jax.models.layers import Attention, LayerNorm, Linear, Mlp, PatchConv, Standardise, first_conv
from coevo_jax.models.local import Scope
from coevo_jax.models.weights import Weights


def _own_tokens(y: Array, area: StageArea) -> Array:
    return area.tokens(y)


class Depthwise(nnx.Module):
    """x plus its 3 x 3 depthwise convolution; the x is folded into the kernel's centre."""

    def __init__(self, weights: Weights) -> None:
        self.taps = weights["weight"].reshape(-1, 9).T.copy()
        self.taps[4] += 1
        self.bias = weights["bias"]

    def __call__(self, x: Array, scope: Scope) -> Array:
        def convolve(x: Array, active: StageArea | None, bias: Array) -> Array:
            return ops.stencil(x, self.taps, bias, active and active.neighbours)

        return scope.mix(convolve, x, self.bias, after=_own_tokens)


class WindowAttention(nnx.Module):
    """Attention inside square windows of standardised tokens."""

    def __init__(self, weights: Weights, norm: Weights, heads: int, window: int, side: int) -> None:
        self.window, self.side, self.padding = window, side, -side % window
        qkv = (weights / "qkv").affine()
        # The reference pads with zeros after the norm, so its scale and shift fold only where nothing is padded.
        self.affine = nnx.data((norm["weight"], norm["bias"]) if self.padding else None)
        q, k, v = (qkv if self.padding else qkv.after(norm)).split(3)
        self.attention = Attention(q, k, v, (weights / "proj").affine(), heads, weights)

    def __call__(self, x: Array, scope: Scope) -> Array:
        def in_windows(layer: Linear, x: Array) -> Array:
            return scope.mix(self._in_windows, layer.times(x), layer.bias, after=lambda y, area: y[area.windows])

        attention = self.attention
        if self.affine is not None:
            x = x * self.affine[0] + self.affine[1]
        q = self._in_windows(attention.q.times(x), scope.active, attention.q.bias)
        mixed = attention.attend(q, *attention.keys_and_values(x, in_windows))
        return attention.out(self._from_windows(mixed, scope.active))

    def _in_windows(self, x: Array, active: StageArea | None, bias: ArrayLike) -> Array:
        """Rows as [windows, tokens, channels]. Places without a row get only the bias."""
        window, count, channels = self.window, math.ceil(self.side / self.window), x.shape[-1]
        if active:
            x = active.places(x)
        else:
            x = jnp.pad(x.reshape(self.side, self.side, channels), ((0, self.padding), (0, self.padding), (0, 0)))
            x = x.reshape(count, window, count, window, channels).swapaxes(1, 2)
        return x.reshape(-1, window**2, channels) + bias

    def _from_windows(self, x: Array, active: StageArea | None) -> Array:
        if active:
            return active.places.back(x)
        window, count = self.window, math.ceil(self.side / self.window)
        x = x.reshape(count, count, window, window, -1).swapaxes(1, 2)
        return x.reshape(count * window, count * window, -1)[: self.side, : self.side]


class ChannelAttention(nnx.Module):
    """Attention among the channels of each group, over standardised tokens."""

    def __init__(self, weights: Weights, norm: Weights, groups: int, side: int) -> None:
        q, k, v = (weights / "qkv").affine().after(norm).split(3)
        self.groups = groups
        self.q = Linear(q.times(1 / side), weights)  # The reference scales by the token count ** -0.5.
        self.k, self.v = Linear(k, weights), Linear(v, weights)
        self.out = Linear((weights / "proj").affine(), weights)

    def __call__(self, x: Array, scope: Scope) -> Array:
        tokens = x.reshape(-1, x.shape[-1])
        mixing = jax.nn.softmax(scope.mix(lambda x, _, others: self._logits(x) + others, tokens))
        return self._mixed(tokens, mixing).reshape(x.shape)

    def _logits(self, x: Array) -> Array:
        """With many tokens, they come from the tokens' mean and Gram matrix: one product over them in place of two."""
        if not _many(x):
            q, k = (self._grouped(layer(x)).swapaxes(0, 1) for layer in (self.q, self.k))
            return self._product("gni,gnj->gij", q, k, exact=True)
        x, mean = _centred(x)
        q_mean, k_mean = (self._grouped(_of_mean(layer, mean)) for layer in (self.q, self.k))
        gram_q = self._product("ab,bc->ac", ops.gram(x), self.q.kernel)
        by_group = (self._grouped(m).swapaxes(0, 1) for m in (gram_q, self.k.kernel))
        return self._product("gai,gaj->gij", *by_group, exact=True) + len(x) * q_mean[:, :, None] * k_mean[:, None, :]

    def _mixed(self, x: Array, mixing: Array) -> Array:
        """With many tokens, the values, the mixing and the output make one matrix: again one product for two."""
        if not _many(x):
            v = self._grouped(self.v(x)).swapaxes(0, 1)
            return self.out(self._product("gnj,gij->gni", v, mixing).swapaxes(0, 1).reshape(x.shape))
        x, mean = _centred(x)  # The compiler shares this with the logits.
        out = self.out.kernel.reshape(self.groups, -1, x.shape[-1])
        mixed_out = self._product("gij,gio->gjo", mixing, out).reshape(self.out.kernel.shape)
        matrix = self._product("ab,bo->ao", self.v.kernel, mixed_out)
        bias = (_of_mean(self.v, mean)[:, None] * mixed_out).sum(axis=0) + self.out.bias
        return self._product("na,ao->no", x, matrix) + bias

    def _grouped(self, x: Any) -> Array:
        return x.reshape(*x.shape[:-1], self.groups, -1)

    def _product(self, spec: str, *operands: Any, exact: bool = False) -> Array:
        return ops.product(spec, self.q.kernel.dtype, *operands, exact)


def _many(tokens: Array) -> bool:
    return len(tokens) >= 2 * tokens.shape[-1]


def _centred(x: Array) -> tuple[Array, Array]:
    """Centred, the Gram matrix loses less to rounding."""
    wide = fusion.cast(x, jnp.float32)
    mean = wide.mean(axis=0)
    return fusion.cast(wide - mean, x.dtype), mean


def _of_mean(layer: Linear, mean: Array) -> Array:
    """In float32: the mean's rounding would not average out over the tokens."""
    return (mean[:, None] * layer.kernel).sum(axis=0) + layer.bias


class Block(nnx.Module):
    """Half of a DaViT block: convolution, attention, convolution, MLP, each added to its input."""

    def __init__(self, weights: Weights, attention: WindowAttention | ChannelAttention, activation: str) -> None:
        self.conv1, self.conv2 = Depthwise(weights / "conv1"), Depthwise(weights / "conv2")
        self.standardise = Standardise(weights)
        self.attention = attention
        first, second = (weights / "ffn.fc1").affine().after(weights / "norm2"), (weights / "ffn.fc2").affine()
        self.mlp = Mlp(first, second, activation, weights)

    def __call__(self, x: Array, cells: Cells | None, scope: Scope) -> Array:
        x = self.conv1(x, scope)
        x = self.conv2(x + self.attention(self.standardise(x), scope), scope)
        if cells is not None:
            x = x.reshape(-1, x.shape[-1])[cells]
        return x + self.mlp(self.standardise(x))


class Stage(nnx.Module):
    """A strided convolution with its norm, then pairs of spatial and channel blocks."""

    def __init__(self, weights: Weights, config: dict[str, Any], number: int, side: int) -> None:
        size, stride, padding = (config[name][number] for name in ("patch_size", "patch_stride", "patch_padding"))
        self.side = (side + 2 * padding - size) // stride + 1
        self.reads_pixels = not number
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

    def __call__(self, x: Array, cells: Cells | None, scope: Scope) -> Array:
        x = self.norm(x) if self.norm_first else x
        if self.reads_pixels:
            x = self.conv.linear(scope.select(self.conv.patches(x)))
        else:
            x = scope.mix(self._convolve, x, self.conv.linear.bias, before=lambda area: area.inputs, after=_own_tokens)
        x = x if self.norm_first else self.norm(x)
        *blocks, last = self.blocks
        for block in blocks:
            x = scope.apply(block, x, None)
        return scope.apply(last, x, cells)

    def _convolve(self, x: Array, active: StageArea | None, bias: Array) -> Array:
        if active:
            count = jnp.size(active.tokens.index)
            patches = jnp.concatenate([piece(x).reshape(count, -1) for piece in active.pieces], axis=1)
        else:
            patches = self.conv.patches(x)
        return (self.conv.linear.times(patches) + bias).reshape(*patches.shape[:-1], -1)


class Davit(nnx.Module):
    """Normalised pixels in; the last stage's tokens out, row by row: all, those of `cells`, or the active ones."""

    def __init__(self, weights: Weights, config: dict[str, Any], size: int) -> None:
        self.window: int = config["window_size"]
        self.stages: nnx.List[Stage] = nnx.List()
        for number in range(len(config["depths"])):
            self.stages.append(Stage(weights, config, number, self.stages[-1].side if number else size))

    def __call__(self, x: Array, cells: Cells | None, scope: Scope) -> Array:
        for number, stage in enumerate(self.stages):
            own = scope.within(scope.area and scope.area.stages[number])
            x = stage(x, cells if number == len(self.stages) - 1 else None, own)
        return x.reshape(-1, x.shape[-1])

    def windows(self, count: int) -> list[tuple[np.ndarray, int]]:
        """As `Encoder.windows`."""
        grid, limits = self.stages[-1].side, []
        for side in (stage.side for stage in self.stages):
            rows, columns = np.indices((side, side))
            touched = np.zeros((grid**2, math.ceil(side / self.window) ** 2), bool)
            touched[windows_of(rows, columns, side // grid, side), windows_of(rows, columns, self.window, side)] = True
            limits.append((touched, most_windows(count, side // grid, self.window, side)))
        return limits

    def area(self, cells: np.ndarray) -> TowerArea:
        """As `Encoder.area`."""
        convs, sides = [stage.conv for stage in self.stages], [stage.side for stage in self.stages]
        return tower_area(cells, convs, sides, self.window)
