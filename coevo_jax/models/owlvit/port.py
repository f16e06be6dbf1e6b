"""OWL-ViT: CLIP's two towers, the class head and the box head."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jaxtyping import Float

from coevo_jax.models import ops
from coevo_jax.models.encoder import Cells, Encoder
from coevo_jax.models.layers import Grid, LayerNorm, Linear, Tokens, first_conv
from coevo_jax.models.local import Area, Scope, Selection
from coevo_jax.models.transformer import Transformer
from coevo_jax.models.weights import Weights
from coevo_jax.search import pytree

_GAINS = ("shift", "scale")


class TextTower(nnx.Module):
    """Token ids in, the embedding at the end token out."""

    def __init__(self, weights: Weights, config: dict[str, Any]) -> None:
        tower = weights / "text_model"
        self.words, self.positions = (tower[f"embeddings.{kind}_embedding.weight"] for kind in ("token", "position"))
        self.transformer = Transformer(tower, config)
        self.norm = LayerNorm(tower / "final_layer_norm", config["layer_norm_eps"])
        self.projection = Linear((weights / "text_projection").affine(), weights)

    def __call__(self, ids: Array) -> Array:
        x = jnp.asarray(self.words)[ids] + self.positions
        x = self.transformer(x, Scope(), mask=jnp.tri(len(ids), dtype=bool))
        return self.projection(self.norm(x[ids.argmax()]))


@pytree
class TokenArea(Area):
    """`tokens` are the class token and the active cells' tokens, and `cells` the same without the class token."""

    cells: Selection


class OwlVit(Encoder):
    """Its features are the class head's unit embeddings, which the model compares with the text's."""

    family = "owlvit"
    has_local_passes = True

    def __init__(self, weights: Weights, config: dict[str, Any], language: bool = False) -> None:
        super().__init__(config, weights.count())
        vision, tower = config["vision_config"], weights / "owlvit.vision_model"
        self.grid = self.size // vision["patch_size"]
        self.patches = first_conv(tower / "embeddings.patch_embedding", vision["patch_size"], 0)
        self.first_token = tower["embeddings.class_embedding"][None]
        self.positions = tower["embeddings.position_embedding.weight"]
        self.pre_norm, self.post_norm, self.head_norm = (
            LayerNorm(norm, vision["layer_norm_eps"])
            for norm in (tower / "pre_layernorm", tower / "post_layernorm", weights / "layer_norm")
        )
        self.tower = Transformer(tower.for_tower(), vision)
        # With few tokens, a CPU spends a tenth of a local pass on fetching the weights. Candidates can share that.
        self.local_chunk = 3 if weights.is_float32_on_cpu and self.grid <= 24 else 1
        exact = Weights(weights.tensors)  # Scores and boxes are compared with thresholds.
        self.class_head = Linear((weights / "class_head.dense0").affine(), weights)
        self.shift, self.scale = (Linear((weights / f"class_head.logit_{name}").affine(), exact) for name in _GAINS)
        self.box_head = nnx.List([Linear((weights / f"box_head.dense{n}").affine(), exact) for n in range(3)])
        # The text tower runs once a sample, so it may as well be exact.
        self.text = TextTower(exact / "owlvit", config["text_config"])

    def trunk(self, pixels: Grid, cells: Cells | None = None, scope: Scope | None = None) -> Tokens:
        scope, patches = scope or Scope(), self.patches.patches(self.normalise(pixels))
        patches = self.patches.linear(scope.active.cells(patches) if scope.active else patches)
        x = jnp.concatenate([self.first_token, patches.reshape(-1, patches.shape[-1])])
        x = self.pre_norm(x + scope.select(jnp.asarray(self.positions)))
        x = scope.complete(self.post_norm(self.tower(x, scope, None if cells is None else jnp.pad(cells + 1, (1, 0)))))
        return self.head_norm(x[1:] * x[:1])

    def area(self, cells: np.ndarray) -> Area:
        index = np.flatnonzero(cells)
        return TokenArea(Selection.of(np.pad(index + 1, (1, 0)), cells.size + 1), Selection.of(index, cells.size))

    def features(self, hidden: Tokens) -> Tokens:
        return _unit(self.class_head(hidden))

    def logits(self, hidden: Tokens, queries: Float[Array, "names width"]) -> Float[Array, "tokens names"]:
        """Each token's score for each name, before the sigmoid."""
        cosines = ops.product("ni,oi->no", np.dtype(np.float32), self.features(hidden), queries)
        return (cosines + self.shift(hidden)) * (jax.nn.elu(self.scale(hidden)) + 1)

    def boxes(self, hidden: Tokens) -> Float[Array, "tokens 4"]:
        """Every token's box, as corners in shares of the image."""
        first, second, last = self.box_head
        row, column = np.divmod(np.arange(self.grid**2), self.grid)
        prior = np.stack(np.broadcast_arrays(column + 1, row + 1, 1, 1), axis=1) / self.grid
        bias = (np.log(prior + 1e-4) - np.log1p(1e-4 - prior)).astype(np.float32)
        centres, sides = jnp.split(jax.nn.sigmoid(last(ops.gelu(second(ops.gelu(first(hidden))))) + bias), 2, axis=1)
        return jnp.concatenate([centres - sides / 2, centres + sides / 2], axis=1)

    def probe(self, hidden: Tokens, vector: Array, ids: np.ndarray) -> list[Array]:
        return [self.logits(hidden, vector[None]), self.boxes(hidden)]

    def embed(self, ids: Array, attention_mask: Array) -> Array:
        """The text tower's unit embedding. Its mask is causal, so the padding does not reach it."""
        return _unit(self.text(ids))


def _unit(x: Array) -> Array:
    return x / (jnp.linalg.norm(x, axis=-1, keepdims=True) + 1e-6)
