"""Text-side evolution: hard negatives near the source's embedding (Eqs. 2-8)."""

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Float

from coevo_jax.search import ranges
from coevo_jax.search.constraints import Ball
from coevo_jax.search.operators import Rcga
from coevo_jax.search.population import Population, random_population, scored
from coevo_jax.search.trees import pytree, static

Vector = Float[Array, " width"]


def similarity(a: Array, b: Array) -> Array:
    """The paper's `sim`: the cosine along the last axis."""
    chex.assert_equal_shape_suffix([a, b], 1, exception_type=TypeError)
    return optax.cosine_similarity(*jnp.broadcast_arrays(a, b), epsilon=1e-24)


@pytree
class TextEvolution:
    """The defaults are the paper's, but for `beta`, which it does not give.

    Attributes:
        population: K_t.
        steps: U.
        radius: R_t.
        mutation: phi_t.
        beta: The weight against similarity to the target in Eq. 4.
    """

    population: int = static(default=9)
    steps: int = static(default=20)
    radius: float = 0.05
    mutation: float = 0.1
    beta: float = 0.1

    def __check_init__(self) -> None:
        ranges.whole("TextEvolution.population", self.population, 1)
        ranges.whole("TextEvolution.steps", self.steps, 0)
        ranges.within(self, "radius", "mutation", "beta")

    def __call__(self, key: Array, source: Vector, target: Vector, clean: Vector) -> Float[Array, "population width"]:
        """The negatives, given the two names' embeddings and the clean object's pooled feature (Eq. 1)."""
        ranges.whole("TextEvolution.population", self.population, Rcga.smallest_population)
        chex.assert_shape([source, target, clean], (len(source),), exception_type=TypeError)
        ball, operator = Ball(jnp.full_like(source, self.radius)), Rcga(self.mutation)
        baseline = similarity(clean, source)

        def generation(offsets: Population, number: Array) -> tuple[Population, None]:
            texts = source + offsets.delta
            penalty = (
                jnp.abs(similarity(texts, clean) - baseline)
                + jnp.linalg.norm(offsets.delta, axis=-1)
                + self.beta * similarity(texts, target)
            )
            measured = scored(offsets, -penalty)
            offsets, _ = operator(jax.random.fold_in(key, number), measured, measured, (), ball)
            return Population(ball.project(offsets.delta), offsets.momentum), None

        first = random_population(jax.random.fold_in(key, 0), self.population, ball)
        last, _ = jax.lax.scan(generation, first, jnp.arange(1, self.steps + 1))
        return source + last.delta
