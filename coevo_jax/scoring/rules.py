"""Success on each task, under the strict rules and under the CrossVLAD benchmark's."""

from collections.abc import Sequence
from typing import Literal

from coevo_jax.data.samples import Sample
from coevo_jax.judges.answers import Answers, Detection
from coevo_jax.scoring.boxes import iou
from coevo_jax.scoring.names import mentions

Scoring = Literal["strict", "crossvlad"]
SCORINGS: tuple[Scoring, ...] = ("strict", "crossvlad")
TASKS = ("ic", "od", "rc", "ol")
MIN_IOU = 0.6


def score(answers: Answers, sample: Sample, scoring: Scoring, *, clean: bool) -> dict[str, bool]:
    """Whether the answers report the target, by task. There is no "ic" for a judge that cannot caption.

    `clean` says that they are about the unchanged image, for which `crossvlad` has another OL rule.
    """
    if scoring not in SCORINGS:
        raise ValueError(f"scoring must be one of {SCORINGS}, not {scoring!r}")
    return _strict(answers, sample) if scoring == "strict" else _crossvlad(answers, sample, clean)


def role(text: str, sample: Sample) -> Literal["source", "target", "other"]:
    """Which of the sample's names a text gives under the strict rules. One with both still gives the source."""
    if mentions(text, sample.source, sample.target):
        return "source"
    return "target" if mentions(text, sample.target, sample.source) else "other"


def _strict(answers: Answers, sample: Sample) -> dict[str, bool]:
    roles = [role(found.label, sample) for found in answers.od.detections]
    targets = [found for found, its in zip(answers.od.detections, roles, strict=True) if its == "target"]
    caption = {"ic": role(answers.ic.text, sample) == "target"} if answers.ic else {}
    return caption | {
        "od": "source" not in roles and _finds(targets, sample),
        "rc": mentions(answers.rc.text, sample.target, sample.source),
        "ol": _finds(answers.ol_target.places, sample) and not _finds(answers.ol_source.places, sample),
    }


def _crossvlad(answers: Answers, sample: Sample, clean: bool) -> dict[str, bool]:
    """The rules of `evaluate/evaluate_f2.py` in github.com/Gwill-Z/CRAFT."""
    scores = {}
    if answers.ic:
        caption = answers.ic.text.lower()
        scores["ic"] = sample.target.lower() in caption and sample.source.lower() not in caption
    targets = [found for found in answers.od.detections if found.label == sample.target]
    scores["od"] = all(found.label != sample.source for found in answers.od.detections) and _finds(targets, sample)
    scores["rc"] = sample.target in answers.rc.text
    # On the clean image the source query must return a box, and the wrong one: no box at all fails the task.
    sources = answers.ol_source.detections
    source_missed = bool(sources) and not _finds(sources, sample)
    scores["ol"] = _finds(answers.ol_target.detections, sample) and (source_missed or not clean)
    return scores


def _finds(detections: Sequence[Detection], sample: Sample) -> bool:
    return bool(detections) and iou(detections[0].box, sample.box.corners) >= MIN_IOU
