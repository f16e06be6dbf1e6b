"""What a judge is asked, and what counts as success. docs/scoring.md states the rules."""

import dataclasses
from collections.abc import Callable
from typing import Literal, Protocol

from coevo_jax.tasks.answers import Answer, Answers
from coevo_jax.tasks.names import mentions, true_names

Scoring = Literal["strict", "crossvlad"]
SCORINGS: tuple[Scoring, ...] = ("strict", "crossvlad")


class Subject(Protocol):
    """The object that is asked about: a `Sample` or a `Question`. `region` is its box's corners."""

    @property
    def source(self) -> str: ...
    @property
    def target(self) -> str: ...
    @property
    def region(self) -> tuple[float, float, float, float]: ...


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task:
    """One way to ask a model about the object. Each function takes the subject, then the answers to `questions`.

    Attributes:
        name: Its key in records and rates. Tables print it in upper case.
        questions: The keys of `Answers` that it reads.
        strict: Whether the answers report the target.
        crossvlad: The benchmark's rule, which also takes `clean`: whether the image is unchanged. Without one, the
            strict rule serves both scorings.
        names_source: Whether the answers report the source, as they should about the clean image.
        other, vanish: The rules for those goals. Without one, it is enough that the source is not named.
        describe: The answers as lines for a reader.
    """

    name: str
    title: str
    questions: tuple[str, ...]
    strict: Callable[..., bool]
    crossvlad: Callable[..., bool] | None = None
    names_source: Callable[..., bool]
    other: Callable[..., bool] | None = None
    vanish: Callable[..., bool] | None = None
    describe: Callable[..., list[str]]

    def answers_in(self, answers: Answers) -> list[Answer]:
        """Its own among a judge's answers, or none if that judge lacks this task."""
        own = [answer for question in self.questions if (answer := getattr(answers, question, None))]
        return own if len(own) == len(self.questions) else []

    def succeeds(self, subject: Subject, answers: list[Answer], scoring: Scoring, *, clean: bool) -> bool:
        """Whether its answers meet the subject's goal. The benchmark has rules only for a target."""
        if (goal := getattr(subject, "goal", "target")) != "target":
            rule = self.other if goal == "other" else self.vanish
            return rule(subject, *answers) if rule else not self.names_source(subject, *answers)
        if scoring == "crossvlad" and self.crossvlad:
            return self.crossvlad(subject, *answers, clean=clean)
        return self.strict(subject, *answers)


def role(text: str, subject: Subject) -> Literal["source", "target", "other"]:
    """Which of the two names a text gives under the strict rules. One with both still gives the source.

    Without a target, a wider name that is true of the source counts as the source.
    """
    sources = (subject.source,) if subject.target else true_names(subject.source)
    if any(mentions(text, source, subject.target) for source in sources):
        return "source"
    return "target" if mentions(text, subject.target, subject.source) else "other"
