"""Idefics3: the SigLIP tower and the connector on each tile, the word embeddings and, on request, the Llama."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Int

from coevo_jax.models.encoder import Cells, Encoder
from coevo_jax.models.layers import Grid, Linear, Standardise, Tokens, first_conv, keeping_less
from coevo_jax.models.local import Area, Scope, Selection
from coevo_jax.models.smolvlm.llama import Llama
from coevo_jax.models.smolvlm.prompts import Packed, Prompts
from coevo_jax.models.smolvlm.tiling import Tiler, Tiles, Tiling
from coevo_jax.models.transformer import Transformer
from coevo_jax.models.weights import Affine, Weights
from coevo_jax.search import pytree


@pytree
class _Group:
    """The tiles of which a local pass computes equally many cells. Each array has a row for each of them.

    Attributes:
        patches, cells: Those that it computes, before the connector and after it.
    """

    tiles: Int[ArrayLike, " tiles"]
    patches: Area
    cells: Area


@pytree
class TiledArea(Area):
    """A local pass leaves out the tiles that are in none of the groups."""

    groups: tuple[_Group, ...]


class Idefics3(Encoder):
    """Its features are the connector's tokens, which the language model reads. Each stands for a square of patches.

    Its input is one tile, an array of tiles, or `Tiles`.
    """

    family = "idefics3"
    has_local_passes = True
    most_drift = 0.1  # A larger shortfall means that rounding led to another answer, and says nothing about the next.

    def __init__(self, weights: Weights, config: dict[str, Any], language: bool = False) -> None:
        super().__init__(config, weights.count())
        vision, tower = config["vision_config"], weights / "model.vision_model"
        self.tiling = Tiling(self.size, config["longest_edge"], config["splits"])
        self.scale: int = config["scale_factor"]
        self.grid = self.size // vision["patch_size"] // self.scale
        self.patches = first_conv(tower / "embeddings.patch_embedding", vision["patch_size"], 0)
        self.positions = self._by_cell(tower["embeddings.position_embedding.weight"])
        # `keeping_less` would keep the result of every part of an MLP.
        self.tower = Transformer(tower.for_tower(mlp_parts=False), vision)
        self.norm = Standardise(weights, vision["layer_norm_eps"])
        # The connector reads a cell's patches side by side, so the last norm is folded in once for each.
        scale, shift = (np.tile(tower[f"post_layernorm.{name}"], self.scale**2) for name in ("weight", "bias"))
        kernel = weights["model.connector.modality_projection.proj.weight"].T
        self.connector = Linear(Affine(scale[:, None] * kernel, shift @ kernel), weights)
        self.words, self.frame = weights["model.text_model.embed_tokens.weight"], tuple(config["frame"])
        self.language = nnx.data(Llama(weights, config) if language else None)

    @property
    def preprocessor(self) -> Any:  # type: ignore[override]
        return Tiler(self.tiling, self._encode)

    def grids(self, width: int, height: int) -> list[np.ndarray]:
        (rows, columns), grid = self.tiling.layout(width, height), self.grid
        tiles = np.arange(rows * columns * grid**2).reshape(rows, columns, grid, grid)
        overview = [tiles[0, 0] + tiles.size] if rows * columns > 1 else []
        return [tiles.swapaxes(1, 2).reshape(rows * grid, columns * grid), *overview]

    def area(self, cells: np.ndarray) -> Area:
        def areas(masks: np.ndarray) -> Area:
            each = (Area(Selection.of(np.flatnonzero(mask), len(mask))) for mask in masks)
            return jax.tree.map(lambda *leaves: np.stack(leaves), *each)  # type: ignore[no-any-return]

        def group(tiles: np.ndarray) -> _Group:
            return _Group(
                tiles.astype(np.int32), areas(masks[tiles].repeat(self.scale**2, axis=1)), areas(masks[tiles])
            )

        masks = cells.reshape(-1, self.grid**2)
        counts = masks.sum(axis=1)
        groups = tuple(group(np.flatnonzero(counts == count)) for count in np.unique(counts[counts > 0]))
        return TiledArea(Selection.of(np.flatnonzero(cells), cells.size), groups)

    def trunk(self, pixels: Any, cells: Cells | None = None, scope: Scope | None = None) -> Tokens:
        if not isinstance(pixels, Tiles):
            pixels = jnp.asarray(pixels).reshape(-1, self.size, self.size, 3)
            pixels = Tiles(pixels, np.arange(len(pixels)), self._blank(len(pixels)))
        tokens = self._tiles(pixels, scope or Scope()).reshape(-1, self.words.shape[1])
        return tokens if cells is None else tokens[cells]

    def _tiles(self, image: Tiles, scope: Scope) -> Array:
        """The tokens of every tile. Tiles do not see each other, so each has a scope and a store of its own."""
        groups: tuple[_Group, ...] = () if scope.area is None else scope.area.groups
        tokens = scope.store.pop() if scope.is_local else jnp.asarray(image.others)
        for group in groups:
            store = scope.store.pop(0) if scope.is_local else None
            its, store = self._each(image.pixels[group.tiles], group.patches, group.cells, store)
            tokens = tokens.at[group.tiles].set(its, unique_indices=True)
            if not scope.is_local:
                scope.store.append(store)
        if scope.is_local:
            return tokens
        rest = jnp.asarray(image.changing)
        for group in groups:  # A tile that only the resize's filter reaches is in none of them.
            rest = jnp.setdiff1d(rest, group.tiles, assume_unique=True, size=len(rest) - np.size(group.tiles))
        if len(rest):
            tokens = tokens.at[rest].set(self._each(image.pixels[rest], None, None, None)[0], unique_indices=True)
        if groups:
            scope.store.append(tokens)
        return tokens

    def _each(self, tiles: Array, *local: Any) -> Any:
        """`_tile` for each tile in turn."""
        if len(tiles) == 1:
            result = self._tile(*jax.tree.map(lambda leaf: leaf[0], (tiles, *local)))
            return jax.tree.map(lambda leaf: leaf[None], result)
        return jax.lax.map(keeping_less(lambda one: self._tile(*one)), (tiles, *local))

    def _tile(self, pixels: Grid, patches: Area | None, cells: Area | None, store: Any) -> tuple[Tokens, list[Any]]:
        """One tile's tokens, and the store that it has filled."""
        scope = Scope(patches, store)
        x = scope.select(self._by_cell(self.patches.patches(self.normalise(pixels))))
        x = self.tower(self.patches.linear(x) + scope.select(jnp.asarray(self.positions)), scope)
        tokens = self.connector(self.norm(x).reshape(-1, self.scale**2 * x.shape[1]))
        return scope.within(cells).complete(tokens), scope.store

    def _by_cell(self, patches: Any) -> Any:
        """A tile's patches, cell by cell. The tower does not mind their order, and the connector needs this one."""
        cells = patches.reshape(self.grid, self.scale, self.grid, self.scale, -1).swapaxes(1, 2)
        return cells.reshape(-1, patches.shape[-1])

    def _blank(self, tiles: int) -> np.ndarray:
        return np.zeros((tiles, self.grid**2, self.words.shape[1]), np.float32)

    def _encode(self, tiles: np.ndarray, which: np.ndarray) -> np.ndarray:
        tokens = self._blank(len(tiles))
        for number in np.flatnonzero(which):
            tokens[number] = _features(self, tiles[number])
        return tokens

    @property
    def llama(self) -> Llama:
        """The language model."""
        if self.language is None:
            raise ValueError("this port has no language model: load it with language=True")
        return self.language

    def probe(self, hidden: Tokens, vector: Array, ids: np.ndarray) -> list[Array]:
        """The logits after each of the ids, which follow the image's tokens."""
        prompts = Prompts.pack([[-1] * len(hidden) + [ids[0]]], image_id=-1)
        fed = Packed(ids, np.zeros_like(ids), len(hidden) + np.arange(len(ids)))
        return [self.llama.logits(self.words, self.llama.read(self.words, hidden, prompts), fed)]

    def embed(self, ids: Array, attention_mask: Array) -> Array:
        """The mean input embedding of the name's tokens, without any that the tokenizer puts around them."""
        own = attention_mask & ~jnp.isin(ids, np.array(self.frame, np.int32))
        return jnp.asarray(self.words)[ids].mean(axis=0, where=own[:, None])


@jax.jit
def _features(model: Idefics3, tile: Array) -> Tokens:
    return model(tile.astype(jnp.float32) / 255)
