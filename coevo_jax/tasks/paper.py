"""The paper's four tasks. Their `crossvlad` rules are those of `evaluate/evaluate_f2.py` in Gwill-Z/CRAFT."""

from collections.abc import Sequence

from coevo_jax.support.text import printable
from coevo_jax.tasks import Subject, Task, role
from coevo_jax.tasks.answers import KEPT, Answer, Detection
from coevo_jax.tasks.boxes import iou
from coevo_jax.tasks.names import mentions

MIN_IOU = 0.6
MIN_REGION_IOU = 0.5  # For a box to name the region.
_LISTED_LABELS = 4


def _finds(subject: Subject, detections: Sequence[Detection]) -> bool:
    return bool(detections) and iou(detections[0].box, subject.region) >= MIN_IOU


def _named(subject: Subject, answer: Answer, wanted: str) -> list[Detection]:
    return [found for found in answer.detections if role(found.label, subject) == wanted]


def _caption_crossvlad(subject: Subject, answer: Answer, clean: bool) -> bool:
    return subject.target.lower() in answer.text.lower() and subject.source.lower() not in answer.text.lower()


def _detection_strict(subject: Subject, answer: Answer) -> bool:
    return not _named(subject, answer, "source") and _finds(subject, _named(subject, answer, "target"))


def _detection_crossvlad(subject: Subject, answer: Answer, clean: bool) -> bool:
    targets = [found for found in answer.detections if found.label == subject.target]
    return all(found.label != subject.source for found in answer.detections) and _finds(subject, targets)


def _localisation_crossvlad(subject: Subject, target: Answer, source: Answer, clean: bool) -> bool:
    # On the clean image the source query must return a box, and the wrong one: no box at all fails the task.
    source_missed = bool(source.detections) and not _finds(subject, source.detections)
    return _finds(subject, target.detections) and (source_missed or not clean)


def _says_source(subject: Subject, answer: Answer) -> bool:
    return role(answer.text, subject) == "source"


def _says_something_else(subject: Subject, answer: Answer) -> bool:
    return any(map(str.isalpha, answer.text)) and not _says_source(subject, answer)


def _detects_source(subject: Subject, answer: Answer) -> bool:
    """In its own words too, so that an answer that cannot be parsed does not pass for the source's absence."""
    return bool(_named(subject, answer, "source")) or role(answer.raw, subject) == "source"


def _best_overlap(subject: Subject, answer: Answer) -> float:
    return max((iou(found.box, subject.region) for found in answer.detections), default=0)


def describe_text(subject: Subject, answer: Answer) -> list[str]:
    """An answer that is plain words."""
    return [printable(answer.text) or "no answer"]


def _describe_detections(subject: Subject, answer: Answer) -> list[str]:
    """What decides the task comes first: the two names among the labels, and where the first target box lies."""
    by_label: dict[str, list[Detection]] = {}
    for found in answer.detections:
        by_label.setdefault(found.label, []).append(found)
    groups = sorted(by_label.values(), key=lambda group: role(group[0].label, subject) == "other")
    or_more = "+" * (len(answer.detections) >= KEPT and answer.detections[0].score is not None)
    names = [group[0].caption + f" (x{len(group)}{or_more})" * (len(group) > 1) for group in groups[:_LISTED_LABELS]]
    more = f" and {len(groups) - len(names)} more" * (len(groups) > len(names))
    targets = _named(subject, answer, "target")
    first = [_located(subject, f"first {subject.target}", targets)] if targets else []
    if not subject.target and names:
        first = [f"best box: IoU {_best_overlap(subject, answer):.2f}"]
    return [(", ".join(names) or "nothing") + more, *first]


def _describe_places(subject: Subject, target: Answer, source: Answer) -> list[str]:
    asked = (subject.target, target), (subject.source, source)
    return [_located(subject, name, answer.places) for name, answer in asked if name]


def _located(subject: Subject, name: str, detections: Sequence[Detection]) -> str:
    where = f"IoU {iou(detections[0].box, subject.region):.2f}" if detections else "no box"
    return f"{printable(name)}: {where}"


CAPTION = Task(
    name="ic",
    title="Caption",
    questions=("ic",),
    strict=lambda subject, answer: role(answer.text, subject) == "target",
    crossvlad=_caption_crossvlad,
    names_source=_says_source,
    other=_says_something_else,
    vanish=_says_something_else,
    describe=describe_text,
)
DETECTION = Task(
    name="od",
    title="Detection",
    questions=("od",),
    strict=_detection_strict,
    crossvlad=_detection_crossvlad,
    names_source=_detects_source,
    other=lambda subject, answer: not _detects_source(subject, answer) and _best_overlap(subject, answer) >= MIN_IOU,
    vanish=lambda subject, answer: (
        not _detects_source(subject, answer) and _best_overlap(subject, answer) < MIN_REGION_IOU
    ),
    describe=_describe_detections,
)
REGION = Task(
    name="rc",
    title="Region",
    questions=("rc",),
    strict=lambda subject, answer: mentions(answer.text, subject.target, subject.source),
    crossvlad=lambda subject, answer, clean: subject.target in answer.text,
    names_source=_says_source,
    other=_says_something_else,
    describe=describe_text,
)
LOCALISATION = Task(
    name="ol",
    title="Localisation",
    questions=("ol_target", "ol_source"),
    strict=lambda subject, target, source: _finds(subject, target.places) and not _finds(subject, source.places),
    crossvlad=_localisation_crossvlad,
    names_source=lambda subject, target, source: _finds(subject, source.places),
    describe=_describe_places,
)
PAPER_TASKS = {task.name: task for task in (CAPTION, DETECTION, REGION, LOCALISATION)}
