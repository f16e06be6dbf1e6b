"""Florence-2, the paper's model: a DaViT vision tower and a BART language model."""

from coevo_jax.models.family import Family
from coevo_jax.tasks.paper import PAPER_TASKS

FAMILY = Family(
    name="florence2",
    title="Florence-2",
    checkpoints={
        f"florence2-{size}": f"florence-community/Florence-2-{size}"
        for size in ("large", "base", "large-ft", "base-ft")
    },
    tasks=tuple(PAPER_TASKS.values()),
    query_length=256,  # A name has at most 60 characters of up to four bytes, and a token is a byte or more.
    pixel_std=0.226,
    judge=f"{__name__}.judge:Florence2Judge",
    reference=f"{__name__}.reference:Florence2Reference",
    port=f"{__name__}.port:Florence2",
    goal=f"{__name__}.margins:Dialogue",
    random_weights=f"{__name__}.random_weights:NAMED",
)
