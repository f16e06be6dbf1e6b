"""A sample as a loss meets it on the host, before anything is compiled."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from coevo_jax.data.samples import Sample
from coevo_jax.search import similarity
from coevo_jax.tasks import role
from coevo_jax.tasks.answers import Question
from coevo_jax.tasks.vocabulary import COCO_NAMES


@dataclasses.dataclass(frozen=True)
class Scene:
    """The sample, and what turns its words and pictures into arrays.

    Attributes:
        width, height: The original's size.
        family: The name of the model's family, or "own" for a user's encoder.
        tokens: How many the model makes of an image.
        tokenizer: The model's.
        text_vector: The vector of a name or, with `caption=True`, of a sentence.
        picture_vector: The mean of all tokens of an image file. It costs a pass.
        say: A language model's greedy answer about the clean image to a tokenised prompt, as raw text. It costs a pass.
            A second argument lists the ids that the answer may begin with.
        grids: Where the tokens lie, as in `Encoder.grids`.
    """

    sample: Sample
    width: int
    height: int
    family: str
    tokens: int
    tokenizer: Any
    text_vector: Callable[..., np.ndarray]
    picture_vector: Callable[[Path], np.ndarray]
    say: Callable[..., str]
    grids: Sequence[np.ndarray] = ()

    def vectors(self, names: Sequence[str]) -> np.ndarray:
        """[names, width]."""
        return np.stack([self.text_vector(name) for name in names])

    @property
    def region(self) -> np.ndarray:
        """The box's corners as shares of the image."""
        return (np.array(self.sample.box.corners) / ((self.width, self.height) * 2)).astype(np.float32)

    @property
    def question(self) -> Question:
        """What a judge will be asked."""
        return self.sample.question(self.width, self.height)

    def with_wrong_name(self, name: str = "") -> "Scene":
        """For a sample without a target: the same with `name` as one, if that is a wrong name.

        Otherwise it gets the COCO name that the model holds nearest the source.
        """
        if not (any(map(str.isalpha, name)) and role(name, self.sample) == "other"):
            names = [name for name in COCO_NAMES if role(name, self.sample) == "other"]
            vectors = self.vectors(names), self.text_vector(self.sample.source)
            name = names[np.argmax(similarity(*map(jnp.asarray, vectors)))]
        return dataclasses.replace(self, sample=self.sample.model_copy(update={"target": name}))

    @property
    def template(self) -> str:
        """A caption made from the target's name."""
        return f"a photo of {'an' if self.sample.target[0] in 'aeiou' else 'a'} {self.sample.target}"

    @property
    def caption(self) -> str:
        """The label's target caption, or the template."""
        return self.sample.target_caption or self.template

    @property
    def categories(self) -> list[str]:
        """The source, the target and the COCO names, among which the first two may come again."""
        return [self.sample.source, self.question.target, *COCO_NAMES]

    @property
    def distinct(self) -> np.ndarray:
        """Which of the categories are no repeats."""
        names = self.categories
        return np.array([names.index(name) == place for place, name in enumerate(names)])
