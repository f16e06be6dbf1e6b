"""The box of an object that the user has only named."""

import tempfile
from pathlib import Path

import numpy as np

from coevo_jax.data.images import save_png
from coevo_jax.data.samples import Box
from coevo_jax.errors import InputError
from coevo_jax.judges.client import Judge, Request
from coevo_jax.models import checkpoints
from coevo_jax.pipeline.judging import OneOrMore, resolve_judges
from coevo_jax.settings import Settings
from coevo_jax.support import logs
from coevo_jax.support.text import printable
from coevo_jax.tasks.answers import Answers, Question
from coevo_jax.tasks.names import mentions
from coevo_jax.tasks.paper import DETECTION

_MOST_LISTED = 10


def locate(pixels: np.ndarray, source: str, settings: Settings, judges: OneOrMore) -> Box:
    """The best box for `source` by the searched model or, if that draws none, by the first judge that does."""
    height, width, _ = pixels.shape
    question = Question(source=source, target=source, region=(0, 0, width, height), width=width, height=height)
    for model in checkpoints.resolve(settings.model, settings.revision), *resolve_judges(judges, None):
        if DETECTION in model.family.tasks or not model.family.tasks:  # A user's judge states none.
            with tempfile.TemporaryDirectory() as place, Judge(model) as judge:
                save_png(image := Path(place) / "original.png", pixels)
                answers = judge.ask(Request(image=image, question=question))
            if answers.od:
                box = best_box(answers, question, model.name)
                logs.note(f"{model.name} finds the {source} at --box {box}")
                return box
    raise InputError(
        "--box is missing, and this model draws no boxes: give --box, or add a --judge that detects objects"
    )


def best_box(answers: Answers, question: Question, model: str) -> Box:
    """Its first detection of the source, or else the box that it locates, if that has a score.

    A model that writes its boxes as text has no scores, and locates any name, present or not.
    """
    assert answers.od
    named = [one for one in answers.od.detections if mentions(one.label, question.source)]
    scored = [one for one in (answers.ol_source.detections if answers.ol_source else ()) if one.score is not None]
    for found in named + scored:
        if box := _inside(found.box, question):
            return box
    firsts = {one.label: one for one in reversed(answers.od.detections)}
    best = [one for one in answers.od.detections if firsts[one.label] is one][:_MOST_LISTED]
    seen = [f"\n  {printable(one.caption)}: --box {box}" for one in best if (box := _inside(one.box, question))]
    raise InputError(
        f"{model} finds no {question.source!r} in the image: give --box, or another --source. "
        + (f"It sees:{''.join(seen)}" if seen else "It sees no object at all")
    )


def _inside(corners: tuple[float, float, float, float], question: Question) -> Box | None:
    """In whole pixels, so that the printed box repeats the run. None if little of it lies in the image."""
    sides = (question.width, question.height) * 2
    left, top, right, bottom = (min(max(round(edge), 0), side) for edge, side in zip(corners, sides, strict=True))
    return Box(left, top, right - left, bottom - top) if min(right - left, bottom - top) > 1 else None
