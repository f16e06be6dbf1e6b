"""A user's own JAX encoder, in the form that the search needs."""

import math
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import ArrayLike

from coevo_jax.models.encoder import Cells, Encoder
from coevo_jax.models.layers import Grid, Tokens
from coevo_jax.search import checks, ranges


class OwnEncoder(Encoder):
    """Any differentiable map from an image to a square grid of tokens, with a vector in their space for each text.

    Args:
        function: `function(weights, pixels)` takes [size, size, 3] in [0, 1] to [grid * grid, width], row by row.
        weights: Any pytree of arrays.
        size: The side of the input.
        text: `text(name)` is a name's or a caption's vector, [width]. It is plain Python.
        std: What `function` divides each channel by. Only `--protocol crossvlad` reads it.
    """

    family = "own"

    def __init__(
        self,
        function: Callable[[Any, Array], Array],
        weights: Any,
        *,
        size: int,
        text: Callable[[str], ArrayLike],
        std: tuple[float, float, float] = (1, 1, 1),
    ) -> None:
        checks.pytrees(weights)
        ranges.whole("OwnEncoder's size", size, 1)
        if np.shape(std) != (3,) or ranges.fails(lambda std: np.isfinite(std) & (std > 0), std):
            raise ValueError(f"OwnEncoder's std must be three numbers above 0, not {std}")
        super().__init__({"size": size, "mean": (0, 0, 0), "std": std}, sum(map(np.size, jax.tree.leaves(weights))))
        self.function, self.weights, self.text = function, nnx.data(weights), text
        tokens = jax.eval_shape(function, weights, jax.ShapeDtypeStruct((size, size, 3), np.float32))
        with checks.must_give(function, "[grid * grid, width]", tokens):
            chex.assert_rank([tokens], 2)
            self.grid, self.width = math.isqrt(tokens.shape[0]), tokens.shape[1]
            chex.assert_shape(tokens, (max(self.grid, 1) ** 2, None))
        with checks.must_give(function, "floats, which have a gradient", tokens):
            chex.assert_type(tokens, float)

    def trunk(self, pixels: Grid, cells: Cells | None = None) -> Tokens:
        tokens = self.function(self.weights, pixels).astype(jnp.float32)
        return tokens if cells is None else tokens[cells]

    def vector(self, text: str) -> np.ndarray:
        """A text's vector."""
        vector = np.asarray(self.text(text), np.float32)
        with checks.must_give(self.text, f"[{self.width}], as wide as a token", vector):
            chex.assert_shape(vector, (self.width,))
        if not (np.isfinite(vector).all() and vector.any()):
            raise checks.PartError(f"{checks.name_of(self.text)} must give {text!r} a vector that is finite and not 0")
        return vector
