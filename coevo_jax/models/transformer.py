"""The pre-norm transformer of CLIP and SigLIP, by whole or by local passes."""

from typing import Any

from flax import nnx
from jax import Array

from coevo_jax.models.encoder import Cells
from coevo_jax.models.layers import Attention, Mlp, Standardise, Tokens
from coevo_jax.models.local import Scope
from coevo_jax.models.weights import Weights


class Layer(nnx.Module):
    """A pre-norm transformer layer. Given `rows`, it computes only those of its result."""

    def __init__(self, weights: Weights, config: dict[str, Any]) -> None:
        self.standardise = Standardise(weights, config["layer_norm_eps"])
        q, k, v = ((weights / f"self_attn.{name}_proj").affine().after(weights / "layer_norm1") for name in "qkv")
        out = (weights / "self_attn.out_proj").affine()
        self.attention = Attention(q, k, v, out, config["num_attention_heads"], weights)
        first, second = (weights / "mlp.fc1").affine().after(weights / "layer_norm2"), (weights / "mlp.fc2").affine()
        self.mlp = Mlp(first, second, config["hidden_act"], weights)

    def __call__(self, x: Tokens, rows: Cells | None, mask: Array | None, scope: Scope) -> Tokens:
        queries = context = self.standardise(x)
        if rows is not None:
            x, queries = x[rows], context[rows]
        memory = self.attention.keys_and_values(context, lambda layer, x: scope.with_others(layer(x)))
        x = x + self.attention.read(queries, *memory, mask, moving=len(context))
        return x + self.mlp(self.standardise(x))


class Transformer(nnx.Module):
    """A tower's layers."""

    def __init__(self, weights: Weights, config: dict[str, Any]) -> None:
        count = config["num_hidden_layers"]
        self.layers = nnx.List([Layer(weights / f"encoder.layers.{number}", config) for number in range(count)])

    def __call__(self, x: Tokens, scope: Scope, rows: Cells | None = None, mask: Array | None = None) -> Tokens:
        *layers, last = self.layers
        for layer in layers:
            x = scope.apply(layer, x, None, mask)
        return scope.apply(last, x, rows, mask)
