"""The paper's loss: align the object's pooled feature with the target, away from the negatives (Eq. 12)."""

from jax import Array
from jaxtyping import Float

from coevo_jax.search import TextEvolution, pytree, similarity

Vector = Float[Array, " width"]


@pytree
class AlignmentLoss:
    """Eq. 12 for one sample, as a function of the pooled feature."""

    target: Vector
    negatives: Float[Array, "negatives width"]
    weight: float

    def __call__(self, pooled: Vector) -> Array:
        return 1 - similarity(pooled, self.target) + self.weight * similarity(pooled, self.negatives).mean()


@pytree
class Alignment:
    """Makes a sample's loss. Without a text evolution the source's own embedding is the one negative."""

    weight: float = 0.2
    text: TextEvolution | None = TextEvolution()

    def __call__(self, key: Array, source: Vector, target: Vector, clean: Vector) -> AlignmentLoss:
        negatives = source[None] if self.text is None else self.text(key, source, target, clean)
        return AlignmentLoss(target, negatives, self.weight)
