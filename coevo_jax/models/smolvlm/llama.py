"""Idefics3's language model, a Llama, on several conversations about one image.

They are packed into one sequence. The image comes first and is computed once, and a mask lets each later token see the
image and its own conversation.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from coevo_jax.models import fusion, ops
from coevo_jax.models.layers import Linear, Tokens, apply, keeping_less
from coevo_jax.models.smolvlm.prompts import NO_TOKEN, SHARED, Packed, Prompts
from coevo_jax.models.weights import Affine, Weights
from coevo_jax.search import pytree, take

_BLOCK, _MOST_BLOCKS = 240, 4  # The fewest tokens in a block of a long prompt, and the most blocks.


@pytree
class Cache:
    """Each layer's keys and values for the tokens so far, and the conversation that each token belongs to."""

    keys: Float[Array, "layers heads tokens size"]
    values: Float[Array, "layers heads tokens size"]
    rows: Int[Array, " tokens"]

    def extended(self, rows: ArrayLike) -> "Cache":
        """With room for more tokens, of these conversations."""
        room = functools.partial(jnp.pad, pad_width=((0, 0), (0, 0), (0, np.size(rows)), (0, 0)))
        return Cache(room(self.keys), room(self.values), jnp.concatenate([self.rows, jnp.asarray(rows)]))


class _Linear(Linear):
    """For decoding. A CPU's fast product with one row takes no request for precision, though it is exact in float32."""

    def times(self, x: Array) -> Tokens:
        if len(x) > 1 or self.kernel.dtype != jnp.float32:
            return super().times(x)
        return jax.lax.platform_dependent(x, cpu=lambda x: x @ self.kernel, default=super().times)


def _after_norm(norm: Weights, *parts: Affine) -> Affine:
    """Linear layers side by side, with the scale of the RMS norm before them folded in."""
    kernel = np.concatenate([part.kernel for part in parts], axis=1)
    return Affine(norm["weight"][:, None] * kernel, np.concatenate([part.bias for part in parts]))


def _rms_normalised(x: Tokens, epsilon: float) -> Tokens:
    return x * jax.lax.rsqrt(jnp.square(x).mean(axis=-1, keepdims=True) + epsilon)


def _rotated(x: Float[Array, "heads tokens size"], cos: Array, sin: Array) -> Array:
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


class LlamaLayer(nnx.Module):
    """Grouped-query attention with rotary positions, and a gated MLP."""

    def __init__(self, weights: Weights, config: dict[str, Any]) -> None:
        self.heads, self.key_heads = config["num_attention_heads"], config["num_key_value_heads"]
        self.epsilon: float = config["rms_norm_eps"]
        self.activation = ops.ACTIVATIONS[config["hidden_act"]]
        q, k, v, out = ((weights / f"self_attn.{name}_proj").affine() for name in "qkvo")
        gate, up, down = ((weights / f"mlp.{name}_proj").affine() for name in ("gate", "up", "down"))
        q = q.times((len(q.bias) // self.heads) ** -0.5)
        self.qkv = _Linear(_after_norm(weights / "input_layernorm", q, k, v), weights)
        self.gate_and_up = _Linear(_after_norm(weights / "post_attention_layernorm", gate, up), weights)
        self.out, self.down = _Linear(out, weights), _Linear(down, weights)

    def __call__(self, x: Tokens, rotation: Any, masks: list[Array], start: ArrayLike, kept: Any) -> tuple[Tokens, Any]:
        """Its result, and its keys and values. Given the `kept` ones, it writes its own among them from `start` on."""
        heads = self.qkv(_rms_normalised(x, self.epsilon)).reshape(len(x), self.heads + 2 * self.key_heads, -1)
        q, k, v = jnp.split(heads.swapaxes(0, 1), [self.heads, self.heads + self.key_heads])
        q, k, v = (
            fusion.cast(one, self.qkv.kernel.dtype) for one in (_rotated(q, *rotation), _rotated(k, *rotation), v)
        )
        if kept is not None:
            k, v = (
                jax.lax.dynamic_update_slice_in_dim(old, new, start, 1) for old, new in zip(kept, (k, v), strict=True)
            )
        x = x + self.out(self._attend(q, k, v, masks).swapaxes(0, 1).reshape(len(x), -1))
        gate, up = jnp.split(self.gate_and_up(_rms_normalised(x, self.epsilon)), 2, axis=1)
        return x + self.down(self.activation(gate) * up), (k, v)

    def _attend(self, q: Array, k: Array, v: Array, masks: list[Array]) -> Array:
        """Each mask is for the next block of tokens, and has a column for each of the first keys, which they read.

        The heads that share their keys are one batch of queries.
        """
        blocks, stop = [], 0
        for mask in masks:
            start, stop, seen = stop, stop + len(mask) * self.key_heads // self.heads, mask.shape[1]
            queries = q[:, start:stop].reshape(self.key_heads, len(mask), -1)
            blocks.append(ops.attend(queries, k[:, :seen], v[:, :seen], mask).reshape(self.heads, stop - start, -1))
        return jnp.concatenate(blocks, axis=1)


class Llama(nnx.Module):
    """Its layers are stacked and scanned, which keeps the compiled program small.

    The methods take `words`, the table of input embeddings, which the port holds.
    """

    def __init__(self, weights: Weights, config: dict[str, Any]) -> None:
        model, text = weights / "model.text_model", config["text_config"]
        layers = [LlamaLayer(model / f"layers.{number}", text) for number in range(text["num_hidden_layers"])]
        self.layers: LlamaLayer = jax.tree.map(lambda *leaves: np.stack(leaves), *layers)
        self.frequencies = np.array(config["rotary"]["frequencies"], np.float32)
        self.rotary_scale, self.ends = config["rotary"]["scale"], tuple(config["ends"])
        head = weights / "lm_head" if "lm_head.weight" in weights.tensors else model / "embed_tokens"
        self.head = _Linear(_after_norm(model / "norm", head.affine()), weights, exact=True)

    def read(self, words: ArrayLike, image: Tokens, prompts: Prompts) -> Cache:
        """Run the image and the prompts, all but each one's last token."""
        is_image = (jnp.asarray(prompts.image.inverse) < len(image))[:, None]
        x = jnp.where(is_image, prompts.image.back(image), jnp.asarray(words)[prompts.read.ids])
        context = self._context(prompts.read, prompts.read.rows, 0)
        _, (keys, values) = jax.lax.scan(keeping_less(lambda x, layer: layer(x, *context, None)), x, self.layers)
        return Cache(keys, values, jnp.asarray(prompts.read.rows))

    def logits(self, words: ArrayLike, cache: Cache, fed: Packed) -> Float[Array, "fed words"]:
        """The logits of the token that follows each of `fed`."""
        start, cache = len(cache.rows), cache.extended(fed.rows)
        context, each = self._context(fed, cache.rows, start), (self.layers, (cache.keys, cache.values))
        one = keeping_less(lambda x, its: (its[0](x, *context, its[1])[0], None))
        return self._scores(jax.lax.scan(one, jnp.asarray(words)[fed.ids], each)[0])

    def generate(
        self, words: ArrayLike, cache: Cache, prompts: Prompts, limits: np.ndarray, goes_on: Callable[..., Array]
    ) -> tuple[Int[Array, "rows places"], Array]:
        """The greedy answers, each of at most its limit, and the least by which any of their tokens won.

        They are given one after another, the shortest limit first, and are padded with `NO_TOKEN`. One is cut short if
        `goes_on(answers, row)` is false.
        """
        longest, start, cache = int(limits.max()), len(cache.rows), jax.lax.stop_gradient(cache)
        # A scan would copy each layer's weights for each token, which takes as long as using them.
        layers = [take(self.layers, number) for number in range(len(cache.keys))]

        def answer(results: Any, turn: Any) -> tuple[Any, None]:
            last, limit = turn
            room = cache.extended(jnp.full(longest, last.rows))

            def step(carry: Any) -> Any:
                place, token, _, kept, (answers, closest) = carry
                fed = Packed(token[None], last.rows[None], (last.positions + place)[None])
                x, context = jnp.asarray(words)[fed.ids], self._context(fed, room.rows, start + place)
                for number, layer in enumerate(layers):
                    x, kept[number] = apply(layer, x, *context, kept[number])
                (logits,) = self._scores(x)
                token = logits.argmax()
                closest = jnp.minimum(closest, logits[token] - logits.at[token].set(-jnp.inf).max())
                answers = answers.at[last.rows, place].set(token)
                ended = (place + 1 == limit) | jnp.isin(token, np.array(self.ends, np.int32))
                return place + 1, token, ~ended & goes_on(answers, last.rows), kept, (answers, closest)

            first = 0, last.ids, True, list(zip(room.keys, room.values, strict=True)), results
            return jax.lax.while_loop(lambda carry: carry[2], step, first)[-1], None

        blank = jnp.full((len(limits), longest), NO_TOKEN, jnp.int32), jnp.float32(jnp.inf)
        return jax.lax.scan(answer, blank, take((prompts.last, limits), np.argsort(limits, stable=True)))[0]

    def _scores(self, x: Tokens) -> Array:
        return self.head(_rms_normalised(x, self.layers.epsilon))

    def _context(self, fed: Packed, rows: ArrayLike, start: ArrayLike) -> tuple[Any, list[Array], ArrayLike]:
        """What the layers need for tokens that take the places from `start` on, among tokens of these conversations."""
        own, rows = jnp.asarray(fed.rows)[:, None], jnp.asarray(rows)
        earlier = jnp.arange(len(rows)) <= start + jnp.arange(len(own))[:, None]
        bias = jnp.where(earlier & ((rows == SHARED) | (rows == own)), 0.0, -1e30)
        angles = jnp.asarray(fed.positions, jnp.float32)[:, None] * self.frequencies
        rotation = self.rotary_scale * jnp.cos(angles), self.rotary_scale * jnp.sin(angles)
        # In blocks, a long prompt is spared most of its attention to later tokens, which the mask would drop.
        count, earlier_keys = min(max(len(own) // _BLOCK, 1), _MOST_BLOCKS), len(rows) - len(own)
        edges = itertools.pairwise(len(own) * number // count for number in range(count + 1))
        masks = (bias[first:stop, : earlier_keys + stop] for first, stop in edges)
        return rotation, [jnp.tile(mask, (self.layers.heads // self.layers.key_heads, 1)) for mask in masks], start
