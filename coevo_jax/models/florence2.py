"""Florence-2: the vision tower, the projector and the word embeddings."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from coevo_jax.models.davit import Davit
from coevo_jax.models.encoder import Cells, Encoder
from coevo_jax.models.layers import Grid, LayerNorm, Linear, Tokens
from coevo_jax.models.weights import Weights


class Florence2(Encoder):
    """Its features are the projected image tokens that the language model reads, without their leading mean."""

    def __init__(self, weights: Weights, config: dict[str, Any]) -> None:
        super().__init__(config)
        self.tower = Davit(weights / "model.vision_tower", config["vision_config"], self.size)
        self.grid = self.tower.stages[-1].side
        projector = weights / "model.multi_modal_projector"
        columns, rows = (projector[f"image_position_embed.{axis}_embeddings.weight"] for axis in ("column", "row"))
        row, column = np.divmod(np.arange(self.grid**2), self.grid)
        first_frame = projector["visual_temporal_embed.pos_idx_to_embed"][0]
        self.positions = np.concatenate([columns[column], rows[row]], axis=1) + first_frame
        self.projection = Linear((projector / "image_projection").affine(), weights)
        self.norm = LayerNorm(projector / "image_proj_norm")
        self.words = weights["model.language_model.shared.weight"]

    def __call__(self, pixels: Grid, cells: Cells | None = None) -> Tokens:
        positions = self.positions if cells is None else jnp.asarray(self.positions)[cells]
        return self.norm(self.projection(self.tower(self.normalise(pixels), cells) + positions))

    def embed(self, ids: Array, real: Array) -> Array:
        """The mean input embedding of the name's tokens, without the start and end tokens, as in CRAFT."""
        place = jnp.arange(len(ids))
        inner = (place > 0) & (place < real.sum() - 1)
        return jnp.asarray(self.words)[ids].mean(axis=0, where=inner[:, None])
