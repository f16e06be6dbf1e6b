"""The search, in pure JAX. It knows no model, file or Flax."""

from coevo_jax.search.auto_pgd import AutoStep
from coevo_jax.search.batching import Batching
from coevo_jax.search.constraints import Ball, BoundedBall, Bounds, Constraint
from coevo_jax.search.gradient_free import Evosax, Square
from coevo_jax.search.loop import Result, State, Strategy, advance, initial_state, search
from coevo_jax.search.objective import Minimise, Objective
from coevo_jax.search.operators import De, Operator, Pso, Rcga
from coevo_jax.search.population import Population, Scored
from coevo_jax.search.steps import AdaptiveStep, LevelStep, SignStep, StepRule
from coevo_jax.search.text import TextEvolution, similarity
from coevo_jax.search.trees import pytree, static, take

__all__ = [
    "AdaptiveStep", "AutoStep", "Ball", "Batching", "BoundedBall", "Bounds", "Constraint", "De", "Evosax", "LevelStep",
    "Minimise", "Objective", "Operator", "Population", "Pso", "Rcga", "Result", "Scored", "SignStep", "Square", "State",
    "StepRule", "Strategy", "TextEvolution", "advance", "initial_state", "pytree", "search", "similarity", "static",
    "take",
]  # fmt: skip
