"""Success on every task that a judge has answered."""

from coevo_jax.data.samples import Sample
from coevo_jax.models.registry import TASKS
from coevo_jax.tasks import SCORINGS, Scoring
from coevo_jax.tasks.answers import Answers


def score(answers: Answers, sample: Sample, scoring: Scoring, *, clean: bool) -> dict[str, bool]:
    """Whether the answers report the target, by task. `clean` says that they are about the unchanged image."""
    if scoring not in SCORINGS:
        raise ValueError(f"scoring must be one of {SCORINGS}, not {scoring!r}")
    answered = ((task, task.answers_in(answers)) for task in TASKS.values())
    return {task.name: task.succeeds(sample, own, scoring, clean=clean) for task, own in answered if own}
