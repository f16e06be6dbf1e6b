"""One pass of a model, and how a family turns it into margins and losses on its tasks."""

import dataclasses
from collections.abc import Callable
from typing import Protocol, Self

from jax import Array
from jaxtyping import Float

from coevo_jax.models.encoder import Encoder
from coevo_jax.models.layers import Tokens
from coevo_jax.models.scene import Scene

FAR = 1e4  # A logit beyond any other. Infinity would make NaN gradients.


@dataclasses.dataclass(frozen=True)
class View:
    """One pass of the model over one image.

    Attributes:
        hidden: The trunk's tokens, row by row, for the model's own heads.
        weights: Each token's share of the object.
    """

    model: Encoder
    hidden: Tokens
    weights: Float[Array, " tokens"]

    def once[Result](self, goal: object, function: Callable[["View"], Result]) -> Result:
        """`function(self)`, traced once for a goal. Loss and fitness both ask, and the compiler merges no loops."""
        known = vars(self).setdefault("_known", {})
        if id(goal) not in known:
            known[id(goal)] = goal, function(self)
        return known[id(goal)][1]  # type: ignore[no-any-return]

    @property
    def tokens(self) -> Tokens:
        """The tokens in the space of the names."""
        return self.model.features(self.hidden)

    @property
    def pooled(self) -> Float[Array, " width"]:
        """The object's feature (Eqs. 1 and 11)."""
        return (self.weights[:, None] * self.tokens).sum(axis=0)


class Goal(Protocol):
    """The answers that are wanted about one sample, as a pytree of arrays."""

    @classmethod
    def for_success(cls, scene: Scene) -> Self:
        """What `joint` needs: success on all tasks, under the sample's `goal`."""

    def margins(self, view: View, box_weight: float) -> list[Float[Array, "#anchors cases"]]:
        """The strict rules as conditions, in logits. All tasks succeed if, for some anchor, every case is above 0.

        An anchor is one way to succeed, such as the token of a detector that is to report the target.
        """

    @classmethod
    def for_task(cls, scene: Scene, task: str) -> Self:
        """What `tlm-*` needs: the wanted answer on one task."""

    def refined(self, clean: View) -> "Goal":
        """That goal, completed with the model's view of the clean image."""

    def loss(self, view: View) -> Array:
        """The model's training loss for that answer."""
