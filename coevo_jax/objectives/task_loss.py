"""The model's own loss for the wanted answer on one task (Table S1)."""

from typing import Any, ClassVar

from jax import Array

from coevo_jax.errors import InputError
from coevo_jax.models.goal import Goal, View
from coevo_jax.models.registry import FAMILIES, TASKS
from coevo_jax.models.scene import Scene
from coevo_jax.objectives.base import Loss
from coevo_jax.search import pytree, static


@pytree
class TaskLoss(Loss):
    """`task` is the name of one of the model's tasks, such as "ic", "od", "rc" or "ol"."""

    task: str = static()
    language: ClassVar[bool] = True

    def __check_init__(self) -> None:
        if self.task not in TASKS:
            raise ValueError(f"TaskLoss.task must be one of {', '.join(map(repr, TASKS))}, not {self.task!r}")

    @property
    def extra_passes(self) -> int:
        return int(self.task == "od")  # The wanted detections start from the model's own.

    def require(self, family: str) -> None:
        goal_type(family)
        if TASKS[self.task] not in FAMILIES[family].tasks:
            raise InputError(
                f"{FAMILIES[family].title} has no {TASKS[self.task].title.lower()} task ({self.task.upper()})"
            )

    def describe(self, scene: Scene) -> Any:
        return goal_type(scene.family).for_task(scene, self.task)

    def prepare(self, key: Array, goal: Goal, clean: View) -> Goal:
        return goal.refined(clean)

    def __call__(self, view: View, goal: Goal) -> Array:
        return goal.loss(view)


def goal_type(family: str) -> type[Goal]:
    """The family's `Goal`, or an InputError for a model without one, such as a user's own encoder."""
    if family not in FAMILIES or not FAMILIES[family].goal:
        raise InputError("it needs task heads, which this model lacks")
    return FAMILIES[family].load("goal")  # type: ignore[no-any-return]
