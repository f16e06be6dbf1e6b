"""What the search needs of a model."""

from typing import Any, ClassVar

import numpy as np
from flax import nnx
from jax import Array
from jaxtyping import Bool, Float, Int

from coevo_jax.errors import InputError
from coevo_jax.models.layers import Grid, Tokens
from coevo_jax.models.local import Area
from coevo_jax.models.preprocessing import Preprocessor, Stretch
from coevo_jax.models.tokens import NameTokenizer

Cells = Int[Array, " cells"]


class Encoder(nnx.Module):
    """A frozen model that puts image cells and names into one space.

    A family's port subclasses it, and is made from `(weights, config, language)`.

    Attributes:
        size: The side of its square input, in pixels.
        grid: The side of its grid of tokens.
        parameters: How many the whole model has.
        has_local_passes: Whether it has `area`, and its `trunk` takes a `Scope` after the cells. A scope with an area
            goes with no cells, and the result still has every token.
    """

    family: ClassVar[str]
    preprocessor: ClassVar[type[Preprocessor]] = Stretch
    grid: int
    has_local_passes: bool = False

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

    def area(self, cells: Bool[np.ndarray, "grid grid"]) -> Area:
        """What a local pass needs to know of these cells. Its shapes may depend only on their number."""
        raise NotImplementedError

    def windows(self, count: int) -> list[tuple[Bool[np.ndarray, "cells windows"], int]]:
        """For each grid of attention windows, those that each cell touches, and the most that `count` cells may."""
        return []

    def features(self, hidden: Tokens) -> Tokens:
        """The trunk's tokens in the space of the names."""
        return hidden

    def embed(self, ids: Int[Array, " length"], attention_mask: Bool[Array, " length"]) -> Float[Array, " channels"]:
        """The vector of one tokenised text; `attention_mask` is false on the padding."""
        raise NotImplementedError

    def probe(self, hidden: Tokens, vector: Array, ids: np.ndarray) -> list[Array]:
        """What `Reference.probe` gives, from the trunk's tokens and a name's vector and ids."""
        return []

    def generate(self, tokenizer: NameTokenizer, image: np.ndarray, prompt: list[int]) -> str:
        """The greedy answer to a prompt about bytes at the model's size, with its special tokens."""
        raise InputError("this model has no language model")

    def normalise(self, pixels: Grid) -> Grid:
        """As the model's own processor does it."""
        return (pixels - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
