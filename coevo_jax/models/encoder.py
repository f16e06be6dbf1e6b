"""What the search needs of a model."""

from typing import Any, ClassVar

import numpy as np
from flax import nnx
from jax import Array
from jaxtyping import Bool, Float, Int

from coevo_jax.models.layers import Grid, Tokens

Cells = Int[Array, " cells"]


class Encoder(nnx.Module):
    """A frozen model that puts image cells and names into one space.

    Attributes:
        size: The side of its square input, in pixels.
        grid: The side of its grid of tokens.
        parameters: How many the whole model has.
    """

    family: ClassVar[str]
    grid: int

    def __init__(self, config: dict[str, Any], parameters: int) -> None:
        self.size: int = config["size"]
        self.parameters = parameters
        self.mean, self.std = tuple(config["mean"]), tuple(config["std"])

    def __call__(self, pixels: Float[Array, "size size 3"], cells: Cells | None = None) -> Tokens:
        """The features of an image in [0, 1], row by row. Naming `cells` spares the last layer the others."""
        return self.features(self.trunk(pixels, cells))

    def trunk(self, pixels: Grid, cells: Cells | None = None) -> Tokens:
        """What all heads share. One run of it is a pass."""
        raise NotImplementedError

    def features(self, hidden: Tokens) -> Tokens:
        """The trunk's tokens in the space of the names."""
        return hidden

    def embed(self, ids: Int[Array, " length"], real: Bool[Array, " length"]) -> Float[Array, " channels"]:
        """The vector of one tokenised text; `real` is false on the padding."""
        raise NotImplementedError

    def normalise(self, pixels: Grid) -> Grid:
        """The makers' normalisation."""
        return (pixels - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
