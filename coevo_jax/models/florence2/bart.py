"""Florence-2's language model, BART, on prompts about one image: teacher-forced, or decoding greedily."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int

from coevo_jax.models.layers import Attention, LayerNorm, Linear, Mlp, Tokens, apply
from coevo_jax.models.weights import Affine, Floats, Weights

Sequences = Float[Array, "prompts length width"]
Memory = tuple[Array, Array]  # Keys and values.
_POSITION_OFFSET = 2


class Attending(nnx.Module):
    """Attention, added to its input and then normalised."""

    def __init__(self, weights: Weights, name: str, heads: int) -> None:
        q, k, v, out = ((weights / f"{name}.{part}_proj").affine() for part in ("q", "k", "v", "out"))
        self.attention, self.norm = Attention(q, k, v, out, heads, weights), LayerNorm(weights / f"{name}_layer_norm")

    def __call__(self, x: Sequences, memory: Memory, mask: Array) -> Sequences:
        return self.norm(x + self.attention.read(x, *memory, mask))

    def remember(self, context: Sequences) -> Memory:
        """What it attends to."""
        return self.attention.keys_and_values(context)


class BartLayer(nnx.Module):
    """A post-norm layer. The decoder's also attend to the encoder's result."""

    def __init__(self, weights: Weights, heads: int, activation: str, crosses: bool) -> None:
        self.own = Attending(weights, "self_attn", heads)
        self.across = nnx.data(Attending(weights, "encoder_attn", heads) if crosses else None)
        self.mlp = Mlp((weights / "fc1").affine(), (weights / "fc2").affine(), activation, weights)
        self.norm = LayerNorm(weights / "final_layer_norm")

    def __call__(self, x: Sequences, own: Memory, mask: Array, *encoded: Any) -> Sequences:
        x = self.own(x, own, mask)
        if self.across is not None:
            x = self.across(x, *encoded)
        return self.norm(x + self.mlp(x))


class Stack(nnx.Module):
    """The encoder or the decoder."""

    def __init__(self, weights: Weights, config: dict[str, Any], name: str) -> None:
        weights = weights / name
        self.positions = weights["embed_positions.weight"][_POSITION_OFFSET:]
        self.norm = LayerNorm(weights / "layernorm_embedding")
        options = config[f"{name}_attention_heads"], config["activation_function"], name == "decoder"
        self.layers = nnx.List([BartLayer(weights / f"layers.{n}", *options) for n in range(config[f"{name}_layers"])])

    def placed(self, x: Sequences, places: Any) -> Sequences:
        """The first layer's input. Only padding can lie past the table's end."""
        return self.norm(x + jnp.take(self.positions, places, axis=0, mode="clip"))

    def __call__(self, x: Sequences, mask: Array, encoded: Any = None, seen: Any = None) -> Sequences:
        x = self.placed(x, np.arange(x.shape[1]))
        for layer in self.layers:
            across = () if layer.across is None else (layer.across.remember(encoded), seen)
            x = apply(layer, x, layer.own.remember(x), mask, *across)
        return x


class Bart(nnx.Module):
    """`words` embeds the prompts. It also embeds the answers and gives the logits, unless those tables are untied."""

    def __init__(self, weights: Weights, config: dict[str, Any], head: Floats | None = None) -> None:
        self.encoder, self.decoder = Stack(weights, config, "encoder"), Stack(weights, config, "decoder")
        self.scale = config["d_model"] ** 0.5 if config["scale_embedding"] else 1.0
        self.answer_words = nnx.data(weights.get("decoder.embed_tokens.weight"))
        table = weights["shared.weight"] if head is None else head
        self.head = Linear(Affine(table.T, np.zeros(len(table), np.float32)), weights, exact=True)

    def __call__(
        self,
        words: ArrayLike,
        image: Tokens,
        prompts: Int[Array, "prompts asked"],
        attention_mask: Bool[Array, "prompts asked"],
        answers: Int[Array, "prompts places"],
    ) -> Float[Array, "prompts places words"]:
        """The logits of the token after each of `answers`. `attention_mask` is false on the prompts' padding."""
        encoded, seen = self._encode(words, image, prompts, attention_mask)
        answer = self._embed_answers(words, answers)
        return self.head(self.decoder(answer, jnp.tri(answer.shape[1], dtype=bool), encoded, seen))

    def generate(
        self,
        words: ArrayLike,
        image: Tokens,
        prompt: Array,
        attention_mask: Array,
        answer: Int[Array, " length"],
        allowed: Callable[[Array, Array], Array],
    ) -> Array:
        """Greedy decoding among the words `allowed` after each place and its token.

        `answer` is all end tokens, but for the start token in place 1.
        """
        encoded, seen = self._encode(words, image, prompt[None], attention_mask[None])
        layers, end, length = list(self.decoder.layers), answer[0], len(answer)
        across = [layer.across.remember(encoded) for layer in layers if layer.across]
        blank = jnp.zeros((1, length, *across[0][0].shape[2:]), across[0][0].dtype)

        def step(carry: Any) -> Any:
            place, answer, memories = carry
            x = self.decoder.placed(self._embed_answers(words, answer[place])[None, None], place)
            for number, layer in enumerate(layers):
                new = zip(memories[number], layer.own.remember(x), strict=True)
                memories[number] = tuple(kept.at[:, place].set(one[:, 0]) for kept, one in new)
                x = apply(layer, x, memories[number], (jnp.arange(length) <= place)[None], across[number], seen)
            best = jnp.where(allowed(place, answer[place]), self.head(x)[0, 0], -jnp.inf).argmax()
            return place + 1, answer.at[place + 1].set(jnp.where(place, best, answer[1])), memories

        def goes_on(carry: Any) -> Any:
            place, answer, _ = carry
            return (place < length - 1) & ((place == 0) | (answer[place] != end))

        return jnp.asarray(jax.lax.while_loop(goes_on, step, (0, answer, [(blank, blank)] * len(layers)))[1])

    def _embed_answers(self, words: ArrayLike, ids: Array) -> Array:
        return jnp.asarray(words if self.answer_words is None else self.answer_words)[ids] * self.scale

    def _encode(
        self, words: ArrayLike, image: Tokens, prompts: Array, attention_mask: Array
    ) -> tuple[Sequences, Array]:
        asked = jnp.asarray(words)[prompts] * self.scale
        inputs = jnp.concatenate([jnp.broadcast_to(image, (len(asked), *image.shape)), asked], axis=1)
        seen = jnp.pad(attention_mask, ((0, 0), (len(image), 0)), constant_values=True)[:, None]
        return self.encoder(inputs, seen), seen
