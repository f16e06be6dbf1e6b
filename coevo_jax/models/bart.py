"""Florence-2's language model, BART, teacher-forced on several prompts about one image."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jaxtyping import Bool, Float, Int

from coevo_jax.models.layers import Attention, LayerNorm, Linear, Mlp, Tokens, apply
from coevo_jax.models.weights import Affine, Weights

Sequences = Float[Array, "prompts length width"]
_POSITION_OFFSET = 2


class Attending(nnx.Module):
    """Attention, added to its input and then normalised."""

    def __init__(self, weights: Weights, name: str, heads: int) -> None:
        q, k, v, out = ((weights / f"{name}.{part}_proj").affine() for part in ("q", "k", "v", "out"))
        self.attention, self.norm = Attention(q, k, v, out, heads, weights), LayerNorm(weights / f"{name}_layer_norm")

    def __call__(self, x: Sequences, context: Sequences, mask: Array) -> Sequences:
        return self.norm(x + self.attention(x, context, mask))


class Layer(nnx.Module):
    """A post-norm layer. The decoder's also attend to the encoder's result."""

    def __init__(self, weights: Weights, heads: int, activation: str, crosses: bool) -> None:
        self.own = Attending(weights, "self_attn", heads)
        self.across = nnx.data(Attending(weights, "encoder_attn", heads) if crosses else None)
        self.mlp = Mlp((weights / "fc1").affine(), (weights / "fc2").affine(), activation, weights)
        self.norm = LayerNorm(weights / "final_layer_norm")

    def __call__(self, x: Sequences, mask: Array, *encoded: Array) -> Sequences:
        x = self.own(x, x, mask)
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
        self.layers = nnx.List([Layer(weights / f"layers.{n}", *options) for n in range(config[f"{name}_layers"])])

    def __call__(self, x: Sequences, mask: Array, *encoded: Array) -> Sequences:
        # Only padding can lie past the table's end.
        x = self.norm(x + jnp.take(self.positions, np.arange(x.shape[1]), axis=0, mode="clip"))
        for layer in self.layers:
            x = apply(layer, x, mask, *encoded)
        return x


class Bart(nnx.Module):
    """The word embeddings are tied: they read the prompts and the answers, and give the logits."""

    def __init__(self, weights: Weights, config: dict[str, Any]) -> None:
        self.encoder, self.decoder = Stack(weights, config, "encoder"), Stack(weights, config, "decoder")
        self.scale = config["d_model"] ** 0.5 if config["scale_embedding"] else 1.0
        words = weights["shared.weight"]
        self.head = Linear(Affine(words.T, np.zeros(len(words), np.float32)), weights)

    def __call__(
        self,
        words: Array,
        image: Tokens,
        prompts: Int[Array, "prompts asked"],
        real: Bool[Array, "prompts asked"],
        answers: Int[Array, "prompts said"],
    ) -> Float[Array, "prompts said words"]:
        """The logits of the token after each of `answers`. `real` is false on the prompts' padding."""
        asked, said = (jnp.asarray(words)[ids] * self.scale for ids in (prompts, answers))
        inputs = jnp.concatenate([jnp.broadcast_to(image, (len(asked), *image.shape)), asked], axis=1)
        seen = jnp.pad(real, ((0, 0), (len(image), 0)), constant_values=True)[:, None]
        encoded = self.encoder(inputs, seen)
        return self.head(self.decoder(said, jnp.tri(said.shape[1], dtype=bool), encoded, seen))
