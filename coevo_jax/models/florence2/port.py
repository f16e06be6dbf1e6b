"""Florence-2: the vision tower, the projector, the word embeddings and, on request, the language model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from coevo_jax.models.encoder import Cells, Encoder, Ids
from coevo_jax.models.florence2.bart import Bart
from coevo_jax.models.florence2.davit import Davit
from coevo_jax.models.florence2.prompts import MAX_LENGTH, MOST_STARTS
from coevo_jax.models.layers import Grid, LayerNorm, Linear, Tokens
from coevo_jax.models.local import Area, Scope
from coevo_jax.models.tokens import NameTokenizer
from coevo_jax.models.weights import Weights

_PROMPT_BUCKET = 64  # Prompts are padded to a multiple of this, so that they share a compiled program.


class Florence2(Encoder):
    """Its features are the projected image tokens that the language model reads, without their leading mean."""

    family = "florence2"

    def __init__(self, weights: Weights, config: dict[str, Any], language: bool = False) -> None:
        super().__init__(config, weights.count())
        self.tower = Davit(weights.for_tower() / "model.vision_tower", config["vision_config"], self.size)
        self.grid = self.tower.stages[-1].side
        self.has_local_passes = all(stage.side % self.grid == 0 for stage in self.tower.stages)
        projector = weights / "model.multi_modal_projector"
        columns, rows = (projector[f"image_position_embed.{axis}_embeddings.weight"] for axis in ("column", "row"))
        row, column = np.divmod(np.arange(self.grid**2), self.grid)
        first_frame = projector["visual_temporal_embed.pos_idx_to_embed"][0]
        self.positions = np.concatenate([columns[column], rows[row]], axis=1) + first_frame
        self.projection = Linear((projector / "image_projection").affine(), weights)
        self.norm = LayerNorm(projector / "image_proj_norm")
        self.words = weights["model.language_model.shared.weight"]
        bart, text = weights / "model.language_model", config["text_config"]
        self.language = nnx.data(Bart(bart, text, weights.get("lm_head.weight")) if language else None)

    def trunk(self, pixels: Grid, cells: Cells | None = None, scope: Scope | None = None) -> Tokens:
        scope, positions = scope or Scope(), jnp.asarray(self.positions)
        positions = scope.select(positions) if cells is None else positions[cells]
        return scope.complete(self.projection(self.tower(self.normalise(pixels), cells, scope) + positions))

    def windows(self, count: int) -> list[tuple[np.ndarray, int]]:
        return self.tower.windows(count)

    def area(self, cells: np.ndarray) -> Area:
        return self.tower.area(cells)

    def features(self, hidden: Tokens) -> Tokens:
        return self.norm(hidden)

    def logits(self, hidden: Tokens, prompts: Array, attention_mask: Array, answers: Array) -> Array:
        """The language model's logits, as in `Bart`, for an image of which `hidden` holds every token."""
        return self._bart(self.words, self._image(hidden), prompts, attention_mask, answers)

    def probe(self, hidden: Tokens, vector: Array, ids: np.ndarray) -> list[Array]:
        text = jnp.asarray(ids)[None]
        return [self.logits(hidden, text, jnp.ones(text.shape, bool), text)[0]]

    def generate(self, tokenizer: NameTokenizer, image: np.ndarray, prompt: list[int], firsts: Ids = None) -> str:
        start, end, words = map(tokenizer.special, ("<s>", "</s>", "<image>"))
        answer = np.full(min(MAX_LENGTH, tokenizer.positions), end, np.int32)
        answer[1] = start
        ids = np.arange(len(self.words))
        begins = ids < words if firsts is None else np.isin(ids, [start, *firsts])
        asked = np.pad(np.array(prompt, np.int32), (0, -len(prompt) % _PROMPT_BUCKET), constant_values=-1)
        return tokenizer.decode(self._generate(image, asked, answer, words, begins).tolist())

    @jax.jit
    def _generate(self, image: Array, prompt: Array, answer: Array, words: Array, begins: Array) -> Array:
        """As in `Bart.generate`, among the first `words` ids, for a prompt that is padded with -1.

        What follows a start token is in the mask `begins`.
        """

        def allowed(place: Array, last: Array) -> Array:
            ids, start = jnp.arange(len(self.words)), answer[1]
            return (ids < words) & ((ids != start) | (place < MOST_STARTS)) & (begins | (last != start))

        tokens = self._image(self.trunk(image.astype(jnp.float32) / 255))
        return self._bart.generate(self.words, tokens, prompt.clip(0), prompt >= 0, answer, allowed)

    @property
    def _bart(self) -> Bart:
        if self.language is None:
            raise ValueError("this port has no language model: load it with language=True")
        return self.language

    def _image(self, hidden: Tokens) -> Tokens:
        # The projection is linear, so the mean token may be taken after it.
        return self.norm(jnp.concatenate([hidden.mean(axis=0, keepdims=True), hidden]))

    def embed(self, ids: Array, attention_mask: Array) -> Array:
        """The mean input embedding of the name's tokens, without the start and end tokens, as in CRAFT."""
        place = jnp.arange(len(ids))
        inner = (place > 0) & (place < attention_mask.sum() - 1)
        return jnp.asarray(self.words)[ids].mean(axis=0, where=inner[:, None])
