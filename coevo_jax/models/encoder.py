"""What the search needs of a model."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from flax import nnx
from jax import Array
from jaxtyping import Bool, Float, Int
from tokenizers import Tokenizer

from coevo_jax.errors import InputError
from coevo_jax.models.layers import Grid, Tokens

Cells = Int[Array, " cells"]


class Encoder(nnx.Module):
    """A frozen model that puts image cells and names into one space.

    Attributes:
        size: The side of its square input, in pixels.
        grid: The side of its grid of tokens.
        text_length: The length that token ids are padded to.
    """

    prompt: ClassVar[str] = "{}"
    grid: int
    text_length: int

    def __init__(self, config: dict[str, Any]) -> None:
        self.size: int = config["size"]
        self.mean, self.std = tuple(config["mean"]), tuple(config["std"])

    def __call__(self, pixels: Float[Array, "size size 3"], cells: Cells | None = None) -> Tokens:
        """The features of an image in [0, 1], row by row. Naming `cells` spares the last layer the others."""
        raise NotImplementedError

    def embed(self, ids: Int[Array, " length"], real: Bool[Array, " length"]) -> Float[Array, " channels"]:
        """The vector of one tokenised text; `real` is false on the padding."""
        raise NotImplementedError

    def normalise(self, pixels: Grid) -> Grid:
        """The makers' normalisation."""
        return (pixels - np.float32(self.mean)) / np.float32(self.std)

    def tokenise(self, tokenizer: Tokenizer, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The arguments of `embed`, stacked over the names."""
        ids = np.zeros((len(names), self.text_length), np.int32)
        real = np.zeros(ids.shape, bool)
        for row, name in enumerate(names):
            tokens = tokenizer.encode(self.prompt.format(name)).ids
            if len(tokens) > self.text_length:
                raise InputError(f"{name!r} is too long: {len(tokens)} tokens, and the model takes {self.text_length}")
            ids[row, : len(tokens)], real[row, : len(tokens)] = tokens, True
        return ids, real
