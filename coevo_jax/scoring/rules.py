"""What a judge's answers amount to, on every task that it has answered."""

from coevo_jax.data.samples import Sample
from coevo_jax.models.registry import TASKS
from coevo_jax.tasks import SCORINGS, Scoring, Task
from coevo_jax.tasks.answers import Answer, Answers

Answered = list[tuple[Task, list[Answer]]]


def answered(answers: Answers) -> Answered:
    """The tasks that a judge has answered, each with its own answers."""
    asked = {question for question, answer in answers if answer}
    return [(task, task.answers_in(answers)) for task in TASKS.values() if asked.issuperset(task.questions)]


def successes(given: Answered, sample: Sample, scoring: Scoring, *, clean: bool) -> dict[str, bool]:
    """Whether the answers meet the sample's goal, by task. `clean` says that they are about the unchanged image."""
    if scoring not in SCORINGS:
        raise ValueError(f"scoring must be one of {SCORINGS}, not {scoring!r}")
    return {task.name: task.succeeds(sample, own, scoring, clean=clean) for task, own in given}


def score(answers: Answers, sample: Sample, scoring: Scoring, *, clean: bool) -> dict[str, bool]:
    """`successes`, straight from a judge's answers."""
    return successes(answered(answers), sample, scoring, clean=clean)


def names_source(given: Answered, sample: Sample) -> dict[str, bool]:
    """Whether the answers report the source, by task."""
    return {task.name: task.names_source(sample, *own) for task, own in given}
