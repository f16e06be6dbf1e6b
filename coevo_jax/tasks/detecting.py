"""From a detector's ranked boxes to its answers."""

from collections.abc import Iterable, Sequence

from coevo_jax.tasks.answers import KEPT, Answer, Answers, Detection, Question
from coevo_jax.tasks.boxes import iou
from coevo_jax.tasks.paper import MIN_REGION_IOU

OWL_QUERY = "a photo of a {}"  # How the OWL detectors are told a name.


def detector_answers(
    question: Question,
    found: Sequence[Detection],
    target: Iterable[Detection],
    source: Iterable[Detection],
    candidates: Iterable[Detection] | None = None,
) -> Answers:
    """OD, RC and OL from all that it has found and the boxes for each name, all best first.

    The region is named by the first of the `candidates` that overlaps it, which by default are the boxes found.
    """
    overlapping = (one for one in candidates or found if iou(one.box, question.region) >= MIN_REGION_IOU)
    region = next(overlapping, None)
    return Answers(
        od=_kept(found, question),
        rc=Answer(text=region.label, detections=[region]) if region else Answer(),
        ol_target=_kept(target),
        ol_source=_kept(source),
    )


def _kept(ranked: Iterable[Detection], question: Question | None = None) -> Answer:
    """Past the first few, only each label's best box and the one that fits the region best: no rule reads another."""
    kept: list[Detection] = []
    ranked = list(ranked)
    nearest = question and max(ranked, key=lambda one: iou(one.box, question.region), default=None)
    for one in ranked:
        if len(kept) < KEPT or one is nearest or all(one.label != other.label for other in kept):
            kept.append(one)
    return Answer(detections=kept)
