"""The judge's child process: load the model once, then read files and answer."""

from pathlib import Path
from typing import Any

from coevo_jax.errors import InputError
from coevo_jax.judges.client import Request
from coevo_jax.models import own_judge
from coevo_jax.models.registry import FAMILIES, TASKS
lazy from coevo_jax.models.reference import load_reference
lazy from coevo_jax.support.tensors import judging_device


class JudgeServer:
    """`place` is a checkpoint's folder or a user's `MODULE:NAME`. Each call takes the fields of a `Request`."""

    def __init__(self, family: str, place: str, longest_edge: int | None = None) -> None:
        its = FAMILIES.get(family, own_judge.FAMILY)
        if its.reference:
            reference = load_reference(its, Path(place))
            reference.model.to(judging_device())
            if longest_edge:
                reference.set_longest_edge(longest_edge)
        self._judge = its.load("judge")(reference if its.reference else place)
        self._tasks: list[str] = []

    def answer(self, **fields: Any) -> dict[str, Any]:
        """The `Answers` about the file. Rates are over one set of tasks, so that must not change."""
        request = Request(**fields)
        answers = self._judge.answer(request.pixels(), request.question)
        tasks = [name for name, task in TASKS.items() if task.answers_in(answers)]
        self._tasks = self._tasks or tasks
        if not tasks or tasks != self._tasks:
            wanted = ", ".join(self._tasks) or f"all questions of at least one of {', '.join(TASKS)}"
            raise InputError(f"the judge answered the tasks [{', '.join(tasks)}], but must answer {wanted}")
        return dict(answers.model_dump(mode="json"))
