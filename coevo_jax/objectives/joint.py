"""A loss on the margins by which the tasks succeed or fail, all together."""

import copy
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from coevo_jax.models.goal import FAR, Goal, View
from coevo_jax.models.layers import Attention, Mlp, copied, parts
from coevo_jax.models.preprocessing import straight_through
from coevo_jax.models.scene import Scene
from coevo_jax.objectives.base import Look, Loss
from coevo_jax.objectives.task_loss import goal_type
from coevo_jax.search import pytree, ranges

_SAFETY = 0.01  # Far above the difference between the port's logits and the judge's.
_PREFERENCE = 2.0  # How strongly the soft minimum over the anchors favours the best.
_NARROWEST = 1 / 3  # Of the hinges, as a share of their usual width.
# A stretch of generations has stalled if its least shortfall is above _NEAR, and its last two fifths took less than
# _PROGRESS off that.
_NEAR, _PROGRESS = 1.3, 0.2
_BAN = 100.0


@pytree
class _State:
    """How a search with `Joint` stands.

    Attributes:
        damping: The share of the gradient's damping that has not yet faded.
        generation: Counted from the start of this stretch.
        least, earlier: The least shortfall in this stretch, and that in its first three fifths.
        bans: For each anchor, 0 until it is given up. Its shortfall then counts so many times more.
    """

    damping: Array
    generation: Array
    least: Array
    earlier: Array
    bans: Array


@pytree
class Joint(Loss):
    """A soft hinge on each condition of the strict rules. Its fitness is the worst margin, in logits.

    An anchor's shortfall is the length of its vector of hinges, so each condition pulls by as much as it lacks. Their
    sum would spend a small budget on conditions that already hold, and leave the hardest one failing.

    Attributes:
        aim: Where the hinges bend.
        sharpness: How sharply they do. They narrow as the worst margin nears 0, to tell just failing from just holding.
        box_weight: The logits that a unit of log IoU is worth, on a detector.
        attention, mlp: The shares of the gradient that flow back through the vision tower's attention weights and
            through its MLPs. Those paths change fastest with the image, so less of them gives a direction that holds
            for a longer step. Values, and so the margins, are exact.
        fade: What is left of that damping after each generation. Short, late steps need the true gradient.
        patience: After each stretch of so many generations, an anchor that has stalled far from success is given up.
            With 0 none is, and a candidate has the same loss in every generation.
    """

    aim: float = 0.3
    sharpness: float = 4.0
    box_weight: float = 10.0
    attention: float = 0.35
    mlp: float = 0.75
    fade: float = 0.8
    patience: int = 20
    stops: ClassVar[bool] = True
    language: ClassVar[bool] = True
    any_goal: ClassVar[bool] = True
    _bans: ClassVar[Array | None] = None

    def __check_init__(self) -> None:
        ranges.within(self, "aim", "patience")
        ranges.positive(self, "sharpness", "box_weight")
        ranges.within(self, "attention", "mlp", "fade", most=1)

    def require(self, family: str) -> None:
        goal_type(family)

    def describe(self, scene: Scene) -> Goal:
        return goal_type(scene.family).for_success(scene)

    def __call__(self, view: View, goal: Goal) -> Array:
        margins = goal.margins(view, self.box_weight)
        width = jax.lax.stop_gradient(jnp.abs(_worst(margins)) * self.sharpness).clip(_NARROWEST, 1)
        # Only the gradient is that of the narrowed hinges: their value can rise as the margins improve.
        return straight_through(self._loss(margins, 1.0), self._loss(margins, width))

    def _loss(self, margins: list[Array], width: Array | float) -> Array:
        worst = [jax.nn.logsumexp(self.sharpness * (self.aim - cases / width), axis=1) for cases in margins]
        hinges = jax.nn.softplus(jnp.stack(jnp.broadcast_arrays(*worst))) * width / self.sharpness + 1e-30
        largest = jax.lax.stop_gradient(hinges.max(axis=0))  # Far past success, their squares would vanish.
        shortfalls = largest * jnp.linalg.vector_norm(hinges / largest, axis=0)
        if self._bans is not None and len(shortfalls) > 1:
            shortfalls *= 1 + self._bans[: len(shortfalls)]
        return -jax.nn.logsumexp(-_PREFERENCE * shortfalls) / _PREFERENCE

    def init(self, key: Array, model: Any, goal: Goal) -> _State:
        """No family has more anchors than cells."""
        never = jnp.full((), FAR)
        return _State(jnp.ones(()), jnp.zeros(()), never, never, jnp.zeros(model.grid**2))

    def update(self, state: _State, gradient: _State) -> _State:
        # The gradient for the bans is each anchor's shortfall times its weight in the soft minimum.
        shortfall, generation = gradient.bans.sum(), state.generation + 1
        least = jnp.minimum(state.least, shortfall)
        earlier = jnp.where(state.generation <= 0.6 * self.patience, least, state.earlier)
        ends = generation > self.patience
        stalled = ends & (self.patience > 0) & (least > _NEAR) & (least > (1 - _PROGRESS) * earlier)
        bans = state.bans + _BAN * (stalled & (gradient.bans > shortfall / 4))
        generation, least = jnp.where(ends, 1.0, generation), jnp.where(ends, FAR, least)
        return _State(self.fade * state.damping, generation, least, earlier, bans)

    def evaluate(self, look: Look, model: Any, goal: Goal, state: _State) -> tuple[Array, Array]:
        model = copied(model)
        for attention in parts(model.tower, Attention):
            attention.damping = nnx.data(1 - (1 - self.attention) * state.damping)
        for mlp in parts(model.tower, Mlp):
            mlp.damping = nnx.data(1 - (1 - self.mlp) * state.damping)
        return super(Joint, self._banning(state.bans)).evaluate(look, model, goal, state)

    def _banning(self, bans: Array) -> Self:
        """A copy, since `__call__` gets no state. Making a new one would run a subclass's checks on traced fields."""
        banning = copy.copy(self)
        object.__setattr__(banning, "_bans", bans)
        return banning

    def fitness(self, view: View, goal: Goal) -> Array:
        return _worst(goal.margins(view, self.box_weight)) - _SAFETY


def _worst(margins: list[Array]) -> Array:
    """The worst margin of the best anchor."""
    return jnp.stack(jnp.broadcast_arrays(*(cases.min(axis=1) for cases in margins))).min(axis=0).max()
