"""A user's own JAX encoder, in the form that the search needs."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import ArrayLike

from coevo_jax.models.encoder import Cells, Encoder
from coevo_jax.models.layers import Grid, Tokens
from coevo_jax.search import checks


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
        super().__init__({"size": size, "mean": (0, 0, 0), "std": std}, sum(map(np.size, jax.tree.leaves(weights))))
        self.function, self.weights, self.text = function, nnx.data(weights), text
        tokens = jax.eval_shape(function, weights, jax.ShapeDtypeStruct((size, size, 3), np.float32))
        shape: tuple[int, ...] = getattr(tokens, "shape", ())
        if len(shape) != 2 or not (shape[0] ** 0.5).is_integer():
            raise checks.PartError(
                f"{checks.name_of(function)} must give [grid * grid, width], not {checks.described(tokens)}"
            )
        self.grid, self.width = round(shape[0] ** 0.5), shape[1]

    def trunk(self, pixels: Grid, cells: Cells | None = None) -> Tokens:
        tokens = self.function(self.weights, pixels).astype(jnp.float32)
        return tokens if cells is None else tokens[cells]

    def vector(self, text: str) -> np.ndarray:
        """A text's vector."""
        vector = np.asarray(self.text(text), np.float32)
        if vector.shape != (self.width,):
            raise checks.PartError(
                f"{checks.name_of(self.text)} must give [{self.width}], as wide as a token, not {list(vector.shape)}"
            )
        return vector
