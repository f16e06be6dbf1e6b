"""Variants of `joint`, for an ablation: `--method examples.joint_variants:NAME`, in a clone."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from coevo_jax.methods import METHODS, Method
from coevo_jax.objectives import Alignment, Joint, Loss, Scene, View
from coevo_jax.search import Constraint, LevelStep, Population, Rcga, SignStep, pytree
from coevo_jax.settings import Settings

_PERIOD = 22  # Three starts in 135 passes.


def true_gradient(settings: Settings) -> Method:
    """Without the damping."""
    return METHODS["joint"](settings).replace(loss=Joint(attention=1.0, mlp=1.0))


def papers_step(settings: Settings) -> Method:
    """Without the damping, and with the step rule of Eqs. 13 and 14."""
    return true_gradient(settings).replace(step=SignStep())


def population(settings: Settings) -> Method:
    """Three random starts under the paper's genetic algorithm."""
    method = METHODS["joint"](settings).replace(population=3, operator=Rcga(), noise=1.0)
    return method.replace(step=LevelStep(method.steps(settings)))


@pytree
class WithText(Joint):
    """Adds Eq. 12 with the evolved negatives, weighted to pull about as hard as one hinge."""

    def describe(self, scene: Scene) -> Any:
        return super().describe(scene), Loss().describe(scene)

    def prepare(self, key: Array, goal: Any, clean: View) -> Any:
        return goal[0], Alignment().prepare(key, goal[1], clean)

    def __call__(self, view: View, goal: Any) -> Array:
        return super().__call__(view, goal[0]) + 10 * Alignment()(view, goal[1])

    def fitness(self, view: View, goal: Any) -> Array:
        return super().fitness(view, goal[0])


def text(settings: Settings) -> Method:
    """With the paper's text side."""
    return METHODS["joint"](settings).replace(loss=WithText())


@pytree
class RestartingStep(LevelStep):
    """Every `_PERIOD` steps it jumps to a random point and begins its schedule again."""

    def __call__(self, candidate: Population, gradient: Array, progress: Array, constraint: Constraint) -> Population:
        start, taken = jnp.divmod(jnp.round(progress * self.steps).astype(int), _PERIOD)
        moved = LevelStep(_PERIOD)(candidate, gradient, taken / _PERIOD, constraint)
        anywhere = constraint.radius * jax.random.uniform(jax.random.key(start), gradient.shape, minval=-1)
        fresh = Population(anywhere, jnp.zeros_like(anywhere))
        return jax.lax.cond(taken == _PERIOD - 1, lambda: fresh, lambda: moved)


@pytree
class RestartingJoint(Joint):
    """Its damping comes back with each start."""

    def update(self, state: Any, gradient: Any) -> Any:
        updated, anew = super().update(state, gradient), state.damping < self.fade ** (_PERIOD - 1.5)
        return dataclasses.replace(updated, damping=jnp.where(anew, 1.0, updated.damping))


def restarts(settings: Settings) -> Method:
    """With restarts."""
    method = METHODS["joint"](settings)
    return method.replace(loss=RestartingJoint(patience=0), step=RestartingStep(method.steps(settings)))
