"""OWL-ViT as a judge: detection, naming the region and localisation from one pass of the vision tower."""

import functools
from collections.abc import Sequence

import numpy as np
import torch

from coevo_jax.models.owlvit import MIN_REGION_IOU, MIN_SCORE
from coevo_jax.models.owlvit.reference import OwlVitReference
from coevo_jax.tasks.answers import KEPT, Answer, Answers, Detection, Question
from coevo_jax.tasks.boxes import iou
from coevo_jax.tasks.vocabulary import COCO_NAMES


class OwlVitJudge:
    """Its queries are the COCO names, the source and the target. It cannot caption."""

    def __init__(self, reference: OwlVitReference) -> None:
        self._reference, self._coco = reference, reference.text_vectors(COCO_NAMES)
        # Each other name is embedded alone, so that its vector does not depend on which samples came before.
        self._embed_one = functools.lru_cache(maxsize=4096)(lambda name: reference.text_vectors([name]))

    @torch.inference_mode()
    def answer(self, pixels: np.ndarray, question: Question) -> Answers:
        """All tasks but the caption."""
        others = [name for name in (question.source, question.target) if name not in COCO_NAMES]
        queries = torch.cat([self._coco, *map(self._embed_one, others)])
        logits, corners = self._reference.detect(self._reference.pixel_values(pixels), queries)
        boxes = corners.numpy() * ((question.width, question.height) * 2)
        return read_answers(logits.sigmoid().cpu().numpy(), boxes, [*COCO_NAMES, *others], question)


def read_answers(scores: np.ndarray, boxes: np.ndarray, names: Sequence[str], question: Question) -> Answers:
    """The answers that each token's scores (tokens x names) and box (corners in pixels) amount to."""

    def ranked(columns: np.ndarray) -> list[tuple[int, str, float]]:
        chosen = scores[np.arange(len(scores)), columns]
        return [(token, names[columns[token]], float(chosen[token])) for token in np.argsort(-chosen, kind="stable")]

    def detection(token: int, label: str, score: float) -> Detection:
        return Detection(label=label, box=boxes[token].round(2).tolist(), score=round(score, 4))

    def found(ranking: list[tuple[int, str, float]]) -> Answer:
        # Past the first few, only each label's best box is stored: no scoring rule looks at another.
        kept: list[Detection] = []
        for token, label, score in ranking:
            if score >= MIN_SCORE and (len(kept) < KEPT or all(label != other.label for other in kept)):
                kept.append(detection(token, label, score))
        return Answer(detections=kept)

    def located(name: str) -> Answer:
        return found(ranked(np.full(len(scores), names.index(name))))

    best = ranked(scores.argmax(axis=1))
    region = next((detection(*one) for one in best if iou(boxes[one[0]], question.region) >= MIN_REGION_IOU), None)
    return Answers(
        od=found(best),
        rc=Answer(text=region.label, detections=[region]) if region else Answer(),
        ol_target=located(question.target),
        ol_source=located(question.source),
    )
