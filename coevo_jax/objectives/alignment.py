"""Losses on pooled image tokens: the paper's (Eq. 12), and those of the baselines that need no task."""

from collections.abc import Callable
from typing import ClassVar

import jax
from jax import Array
from jaxtyping import Bool, Float

from coevo_jax.errors import InputError
from coevo_jax.models.goal import View
from coevo_jax.models.scene import Scene
from coevo_jax.objectives.base import Loss, Names
from coevo_jax.search import TextEvolution, checks, pytree, ranges, similarity
from coevo_jax.search.text import Vector


@pytree
class Guidance:
    """What Eq. 12 pulls the object's feature towards, and away from."""

    target: Vector
    negatives: Float[Array, "negatives width"]


@pytree
class Alignment(Loss):
    """Eq. 12. Without a text evolution the source's own embedding is the one negative."""

    weight: float = 0.2
    text: TextEvolution | None = TextEvolution()
    box_only: ClassVar[bool] = True

    def __check_init__(self) -> None:
        ranges.within(self, "weight")
        checks.instance("Alignment.text", self.text, Callable | None, "a TextEvolution or None")

    def prepare(self, key: Array, goal: Names, clean: View) -> Guidance:
        negatives = goal.source[None] if self.text is None else self.text(key, goal.source, goal.target, clean.pooled)
        return Guidance(goal.target, negatives)

    def __call__(self, view: View, goal: Guidance) -> Array:
        pooled = view.pooled
        return 1 - similarity(pooled, goal.target) + self.weight * similarity(pooled, goal.negatives).mean()


@pytree
class Craft(Loss):
    """CRAFT's hinge: the object's feature must be nearer the target than the source by `margin`."""

    margin: float = 0.9
    box_only: ClassVar[bool] = True

    def __check_init__(self) -> None:
        ranges.within(self, "margin")

    def __call__(self, view: View, goal: Names) -> Array:
        pooled = view.pooled
        return jax.nn.relu(similarity(pooled, goal.source) - similarity(pooled, goal.target) + self.margin)


@pytree
class MatchCaption(Loss):
    """AttackVLM's MF-it: the whole image's feature towards the target caption's."""

    def describe(self, scene: Scene) -> object:
        return scene.text_vector(scene.caption, caption=True)

    def __call__(self, view: View, goal: Vector) -> Array:
        return 1 - similarity(view.tokens.mean(axis=0), goal)


@pytree
class MatchPicture(MatchCaption):
    """AttackVLM's MF-ii: the whole image's feature towards that of a picture of the target."""

    @property
    def extra_passes(self) -> int:
        return 1

    def describe(self, scene: Scene) -> object:
        if scene.sample.target_image is None:
            raise InputError(f"there is no picture of the target {scene.sample.target!r}: give --target-image")
        return scene.picture_vector(scene.sample.target_image)


@pytree
class MixNames(Loss):
    """Mix.Attack: cross-entropy over the whole image's cosines to the categories, with the target as the label."""

    def describe(self, scene: Scene) -> object:
        return scene.vectors(scene.categories), scene.distinct

    def __call__(self, view: View, goal: tuple[Float[Array, "names width"], Bool[Array, " names"]]) -> Array:
        vectors, distinct = goal
        return -jax.nn.log_softmax(similarity(view.tokens.mean(axis=0), vectors), where=distinct)[1]
