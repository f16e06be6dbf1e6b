"""SmolVLM and the other Idefics3 chat models: a SigLIP tower on each tile of the image, a connector and a Llama."""

from coevo_jax.models import auto
from coevo_jax.models.family import Family
from coevo_jax.tasks.chat import CHAT_TASKS

FAMILY = Family(
    name="idefics3",
    title="Idefics3",
    checkpoints={"smolvlm-256m": "HuggingFaceTB/SmolVLM-256M-Instruct"},
    more_files=auto.FAMILY.more_files,
    tasks=CHAT_TASKS,
    query=" {}",  # As a name stands in a sentence.
    query_length=256,  # A name has at most 60 characters of up to four bytes, and a token is a byte or more.
    pixel_std=0.5,
    tiled=True,
    judge=f"{__name__}.reference:make_judge",
    reference=f"{__name__}.reference:Idefics3Reference",
    port=f"{__name__}.port:Idefics3",
    goal=f"{__name__}.margins:Conversations",
    random_weights=f"{__name__}.random_weights:NAMED",
)
