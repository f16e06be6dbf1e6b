"""OWL-ViT, an open-vocabulary detector. It cannot caption."""

from coevo_jax.models.family import Family
from coevo_jax.tasks.detecting import OWL_QUERY
from coevo_jax.tasks.paper import DETECTION, LOCALISATION, REGION

MIN_SCORE = 0.1  # For a token to report a name. The judge applies it, and the margins aim at it.

FAMILY = Family(
    name="owlvit",
    title="OWL-ViT",
    checkpoints={"owlvit": "google/owlvit-base-patch32"},
    tasks=(DETECTION, REGION, LOCALISATION),
    query=OWL_QUERY,
    pixel_std=0.2686,
    judge=f"{__name__}.judge:OwlVitJudge",
    reference=f"{__name__}.reference:OwlVitReference",
    port=f"{__name__}.port:OwlVit",
    goal=f"{__name__}.margins:Queries",
    random_weights=f"{__name__}.random_weights:NAMED",
)
