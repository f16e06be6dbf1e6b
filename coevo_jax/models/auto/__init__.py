"""Any other chat model or detector that transformers has an Auto class for. These only judge."""

from typing import Any

from coevo_jax.models.family import Family
from coevo_jax.tasks.chat import CHAT_TASKS
from coevo_jax.tasks.paper import DETECTION, LOCALISATION, REGION


def _may_see(config: dict[str, Any]) -> bool:
    """Only transformers can tell for sure, and it is slow to import. This spares the download of a plain text model."""
    return "vision_config" in config or "ForObjectDetection" in str(config.get("architectures"))


FAMILY = Family(
    name="auto",
    title="another chat model or detector of transformers",
    claims=_may_see,
    more_files=(
        *("processor_config.json", "video_preprocessor_config.json", "generation_config.json"),
        *("chat_template.json", "chat_template.jinja", "tokenizer.model", "spiece.model", "vocab.txt"),
    ),
    tasks=(*CHAT_TASKS, DETECTION, REGION, LOCALISATION),
    judge=f"{__name__}.loading:load_judge",
)
