"""A loss on the margins by which the tasks succeed or fail, all together."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from coevo_jax.models.goal import Goal, View
from coevo_jax.models.layers import Attention, Mlp, copied, parts
from coevo_jax.models.scene import Scene
from coevo_jax.objectives.base import Look, Loss
from coevo_jax.objectives.task_loss import goal_type
from coevo_jax.search import pytree, ranges

_SAFETY = 0.01  # Far above the difference between the port's logits and the judge's.


@pytree
class Joint(Loss):
    """A soft hinge on each condition of the strict rules. Its fitness is the worst margin, in logits.

    A condition that holds by more than `aim` stops pulling, so the weight shifts to those that still fail.

    Attributes:
        aim: Where the hinges bend.
        sharpness: How sharply they do.
        box_weight: The logits that a unit of log IoU is worth, on a detector.
        attention, mlp: The shares of the gradient that flow back through the vision tower's attention weights and
            through its MLPs. Those paths change fastest with the image, so less of them gives a direction that holds
            for a longer step. Values, and so the margins, are exact.
        fade: What is left of that damping after each generation. Short, late steps need the true gradient.
    """

    aim: float = 0.5
    sharpness: float = 3.0
    box_weight: float = 10.0
    attention: float = 0.35
    mlp: float = 0.75
    fade: float = 0.8
    stops: ClassVar[bool] = True
    language: ClassVar[bool] = True
    any_goal: ClassVar[bool] = True

    def __check_init__(self) -> None:
        ranges.within(self, "aim")
        ranges.positive(self, "sharpness", "box_weight")
        ranges.within(self, "attention", "mlp", "fade", most=1)

    def require(self, family: str) -> None:
        goal_type(family)

    def describe(self, scene: Scene) -> Goal:
        return goal_type(scene.family).for_success(scene)

    def __call__(self, view: View, goal: Goal) -> Array:
        margins = goal.margins(view, self.box_weight)
        worst = [jax.nn.logsumexp(self.sharpness * (self.aim - cases), axis=1) for cases in margins]
        by_anchor = sum(map(jax.nn.softplus, worst)) / self.sharpness
        return -jax.nn.logsumexp(-jnp.asarray(by_anchor))

    def init(self, key: Array, model: Any, goal: Goal) -> Array:
        """The state is how much of the damping is left."""
        return jnp.ones(())

    def update(self, state: Array, gradient: Array) -> Array:
        return self.fade * state

    def evaluate(self, look: Look, model: Any, goal: Goal, state: Array) -> tuple[Array, Array]:
        model = copied(model)
        for attention in parts(model.tower, Attention):
            attention.damping = nnx.data(1 - (1 - self.attention) * state)
        for mlp in parts(model.tower, Mlp):
            mlp.damping = nnx.data(1 - (1 - self.mlp) * state)
        return super().evaluate(look, model, goal, state)

    def fitness(self, view: View, goal: Goal) -> Array:
        worst = jnp.broadcast_arrays(*(cases.min(axis=1) for cases in goal.margins(view, self.box_weight)))
        return jnp.stack(worst).min(axis=0).max() - _SAFETY
