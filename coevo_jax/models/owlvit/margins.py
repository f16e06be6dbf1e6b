"""OWL-ViT's tasks in terms of its heads: the conditions for success, and its training losses."""

import dataclasses
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import Bool, Float, Int

from coevo_jax.models.goal import FAR, View
from coevo_jax.models.owlvit import MIN_SCORE
from coevo_jax.models.scene import Scene
from coevo_jax.search import pytree, static
from coevo_jax.tasks import role
from coevo_jax.tasks.paper import MIN_IOU, MIN_REGION_IOU

SOURCE, TARGET = 0, 1  # Their places among a scene's categories.
_SEEN = math.log(MIN_SCORE / (1 - MIN_SCORE))
_FOCAL = {"alpha": 0.3, "gamma": 2.0}  # As in OWL-ViT's training.
Boxes = Float[Array, "tokens 4"]


@pytree
class Detections:
    """The clean detections with the source renamed. `anchor`, the token that fits the box best, reports the target.

    `labels` is -1 where a token detects nothing.
    """

    anchor: Int[Array, ""]
    labels: Int[Array, " tokens"]
    boxes: Boxes


@pytree
class Queries:
    """OWL-ViT's `Goal`: the judge's names, which of them count as the source and as the target, and the box."""

    vectors: Float[np.ndarray, "names width"]
    distinct: Bool[np.ndarray, " names"]
    sources: Bool[np.ndarray, " names"]
    targets: Bool[np.ndarray, " names"]
    region: Float[np.ndarray, "4"]
    wanted: Detections | None = None
    task: str | None = static(default=None)
    goal: str = static(default="target")

    @classmethod
    def for_success(cls, scene: Scene) -> Self:
        """The queries about a sample."""
        roles = np.array([role(name, scene.sample) for name in scene.categories])
        roles[[SOURCE, TARGET]] = "source", "target" if scene.sample.target else "source"
        names = scene.vectors(scene.categories), scene.distinct, roles == "source", roles == "target"
        return cls(*names, scene.region, goal=scene.sample.goal)

    @classmethod
    def for_task(cls, scene: Scene, task: str) -> Self:
        """The same. The wanted detections come from the clean image, in `refined`."""
        return dataclasses.replace(cls.for_success(scene), task=task)

    def ask(self, view: View) -> tuple[Float[Array, "tokens names"], Boxes]:
        """The logits and the boxes."""
        model: Any = view.model
        return model.logits(view.hidden, self.vectors), model.boxes(view.hidden)

    def margins(self, view: View, box_weight: float) -> list[Float[Array, "#anchors cases"]]:
        """The strict rules, as conditions on one token, the anchor, that reports the target or another wrong name.

        All tasks succeed if, for some anchor, every case of every condition is above 0. A maximum is an "or".
        """
        logits, boxes = self.ask(view)

        def best(names: Any) -> Array:
            return jnp.where(names, logits, -FAR).max(axis=1)

        # The logarithm keeps a box that is far too small worth growing.
        overlap = jnp.log(overlaps(boxes, self.region)[0] + 1e-3)
        fits, beside = (box_weight * (overlap - math.log(least + 1e-3)) for least in (MIN_IOU, MIN_REGION_IOU))
        source, other = best(self.sources), best(~self.sources)
        source_is_gone = [
            # OD: no token reports the source.
            (jnp.maximum(_SEEN, other) - source)[None],
            # OL: the source's query finds no token that fits the box.
            jnp.maximum(_SEEN - logits[:, SOURCE], -fits)[None],
        ]
        if self.goal == "other":  # RC follows: the best token over the box is a detection, and so not of the source.
            return [fits[:, None], other[:, None] - _SEEN, *source_is_gone]
        if self.goal == "vanish":
            best_other = other.max(where=beside > 0, initial=-FAR)
            return [
                # OD: no token over the box reports anything.
                jnp.maximum(_SEEN - logits.max(axis=1), -beside)[None],
                # RC: the best name over the box, however faint, is not the source.
                jnp.maximum(best_other - source, -beside)[None],
                *source_is_gone,
            ]
        target, rival = logits[:, TARGET], best(~self.targets)
        anchor, itself = target[:, None], jnp.eye(len(logits), dtype=bool)
        return [
            fits[:, None],
            anchor - _SEEN,
            # OD and OL: any token that ranks above it for the target fits the box too.
            jnp.where(itself, FAR, jnp.maximum(anchor - best(self.targets), fits)),
            # RC: no other name beats it on a token over the box, its own included.
            jnp.maximum(anchor - rival, jnp.where(itself, -FAR, jnp.maximum(-beside, target - rival))),
            *source_is_gone,
        ]

    def refined(self, clean: View) -> Self:
        """With the wanted detections."""
        logits, boxes = self.ask(clean)
        anchor = overlaps(boxes, self.region)[0].argmax()
        labels = jnp.where(self.distinct, logits, -FAR).argmax(axis=1)
        labels = jnp.where(logits.max(axis=1) < _SEEN, -1, jnp.where(jnp.asarray(self.sources)[labels], TARGET, labels))
        wanted = Detections(anchor, labels.at[anchor].set(TARGET), boxes.at[anchor].set(self.region))
        return dataclasses.replace(self, wanted=wanted)

    def loss(self, view: View) -> Array:
        """Cross-entropy over the names (RC) or, with a box loss, over the tokens (OL); or the detection loss (OD)."""
        assert self.wanted, "call `refined` first"
        (logits, boxes), wanted = self.ask(view), self.wanted
        misplaced = jnp.abs(boxes - wanted.boxes).sum(axis=1) + 1 - overlaps(boxes, wanted.boxes)[1]
        if self.task == "rc":
            return -jax.nn.log_softmax(logits[wanted.anchor], where=self.distinct)[TARGET]
        if self.task == "ol":
            return (misplaced - jax.nn.log_softmax(logits[:, TARGET]))[wanted.anchor]
        focal = optax.sigmoid_focal_loss(logits, jax.nn.one_hot(wanted.labels, logits.shape[1]), **_FOCAL)
        found = wanted.labels >= 0
        return (focal.sum(where=self.distinct) + misplaced.sum(where=found)) / found.sum()


def overlaps(a: Any, b: Any) -> tuple[Array, Array]:
    """The IoU and the generalised IoU of boxes given as corners."""

    def area(low: Array, high: Array) -> Array:
        sides = jax.nn.relu(high - low)
        return sides[..., 0] * sides[..., 1]

    (low_a, high_a), (low_b, high_b) = (jnp.split(box, 2, axis=-1) for box in (a, b))
    shared = area(jnp.maximum(low_a, low_b), jnp.minimum(high_a, high_b))
    union = area(low_a, high_a) + area(low_b, high_b) - shared + 1e-12
    hull = area(jnp.minimum(low_a, low_b), jnp.maximum(high_a, high_b)) + 1e-12
    return shared / union, shared / union - (hull - union) / hull
