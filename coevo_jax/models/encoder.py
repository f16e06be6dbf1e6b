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
Ids = list[int] | None


class Encoder(nnx.Module):
    """A frozen model that puts image cells and names into one space.

    A family's port subclasses it, and is made from `(weights, config, language)`.

    Attributes:
        size: The side of its square input, in pixels. A model that cuts an image into tiles takes several such squares.
        grid: The side of a square's grid of tokens. The squares' tokens follow each other.
        parameters: How many the whole model has.
        has_local_passes: Whether it has `area`, and its `trunk` takes a `Scope` after the cells. A scope with an area
            goes with no cells, and the result still has every token.
        local_chunk: The most candidates that its local passes take at once on a CPU, unless `--chunk` is given.
        most_drift: How far, in logits, margins may be off before a search has measured the saved bytes. After a failed
            check it asks the next candidate for the shortfall on top, but for no more than this.
    """

    family: ClassVar[str]
    preprocessor: ClassVar[type[Preprocessor]] = Stretch
    grid: int
    has_local_passes: bool = False
    local_chunk: int = 1
    most_drift: ClassVar[float] = np.inf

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

    def grids(self, width: int, height: int) -> list[Int[np.ndarray, "rows columns"]]:
        """Where the tokens of an image of this size lie: grids of their numbers, each spread over the whole image."""
        return [np.arange(self.grid**2).reshape(self.grid, self.grid)]

    def area(self, cells: Bool[np.ndarray, "rows grid"]) -> Area:
        """What a local pass needs to know of these cells. Its shapes may depend only on their number in each square."""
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

    def generate(self, tokenizer: NameTokenizer, image: np.ndarray, prompt: list[int], firsts: Ids = None) -> str:
        """The greedy answer to a prompt about bytes at the model's size, with its special tokens.

        It begins with one of `firsts`, if those are given.
        """
        raise InputError("this model has no language model")

    def normalise(self, pixels: Grid) -> Grid:
        """As the model's own processor does it."""
        return (pixels - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
