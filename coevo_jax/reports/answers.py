"""A judge's answers about one sample, in words."""

import sys
from typing import NamedTuple

from coevo_jax.runs.records import Record
from coevo_jax.scoring.rules import answered
from coevo_jax.scoring.scored import IMAGES
from coevo_jax.support.text import shorten

LONGEST = 300

Brief = tuple[tuple[str, ...], ...]
"""For each task its name, then the answer before the change and, where there is one, after it."""


class InWords(NamedTuple):
    """One task's answers as lines, before and after the change. There are none after a failed search."""

    before: list[str]
    after: list[str]


def in_words(record: Record, judge: str) -> dict[str, InWords]:
    """The judge's answers by task."""
    table: dict[str, InWords] = {}
    for side, image in enumerate(IMAGES):
        if answers := getattr(record.verdicts.get(judge), image, None):
            for task, own in answered(answers):
                table.setdefault(task.name, InWords([], []))[side].extend(task.describe(record.sample, *own))
    return table


def in_brief(record: Record, judge: str) -> Brief:
    """The same, small enough to keep for every sample of a run."""
    return tuple((task, *map(_joined, said)) for task, said in in_words(record, judge).items())


def _joined(lines: list[str]) -> str:
    text = "; ".join(lines)
    return sys.intern(shorten(text, LONGEST) if len(text) > LONGEST else text)
