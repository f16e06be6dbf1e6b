"""The losses that methods descend. Subclass `Loss` for one of your own."""

from coevo_jax.models.goal import View
from coevo_jax.models.scene import Scene
from coevo_jax.objectives.alignment import Alignment, Craft, MatchCaption, MatchPicture, MixNames
from coevo_jax.objectives.base import Loss, Names
from coevo_jax.objectives.joint import Joint
from coevo_jax.objectives.lora import Lora
from coevo_jax.objectives.task_loss import TaskLoss

__all__ = [
    "Alignment", "Craft", "Joint", "Lora", "Loss", "MatchCaption", "MatchPicture", "MixNames", "Names", "Scene",
    "TaskLoss", "View",
]  # fmt: skip
