"""The model's own loss for the wanted answer on one task (Table S1)."""

from typing import ClassVar

from jax import Array

from coevo_jax.errors import InputError
from coevo_jax.objectives.base import Loss, View
from coevo_jax.objectives.detector import Detections, Queries
from coevo_jax.objectives.dialogue import Dialogue
from coevo_jax.objectives.scene import Scene
from coevo_jax.scoring.rules import TASKS
from coevo_jax.search import pytree, static


@pytree
class TaskLoss(Loss):
    """`task` is "ic", "od", "rc" or "ol"."""

    task: str = static()
    language: ClassVar[bool] = True

    def __check_init__(self) -> None:
        if self.task not in TASKS:
            raise ValueError(f"TaskLoss.task must be one of {', '.join(map(repr, TASKS))}, not {self.task!r}")

    @property
    def extra_passes(self) -> int:
        return int(self.task == "od")

    def require(self, family: str) -> None:
        require_heads(family)
        if (family, self.task) == ("owlvit", "ic"):
            raise InputError("OWL-ViT has no captioning task (IC)")

    def describe(self, scene: Scene) -> Queries | Dialogue:
        return Queries.of(scene) if scene.family == "owlvit" else Dialogue.for_task(scene, self.task)

    def prepare(self, key: Array, goal: Queries | Dialogue, clean: View) -> Detections | Dialogue:
        return Detections.wanted(goal, clean) if isinstance(goal, Queries) else goal

    def __call__(self, view: View, goal: Detections | Dialogue) -> Array:
        return goal.loss(view, self.task) if isinstance(goal, Detections) else goal.loss(view)


def require_heads(family: str) -> None:
    """Refuse an encoder that has no tasks."""
    if family == "own":
        raise InputError("it needs the task heads of a built-in model, which your own encoder lacks")
