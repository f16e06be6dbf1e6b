"""OWL-ViT as a judge: detection, naming the region and localisation from one pass of the vision tower."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from coevo_jax.models.owlvit import MIN_SCORE
from coevo_jax.models.owlvit.reference import OwlVitReference
from coevo_jax.tasks.answers import Answers, Detection, Question
from coevo_jax.tasks.detecting import detector_answers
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

    def ranked(columns: np.ndarray, least: float = MIN_SCORE) -> Iterator[Detection]:
        chosen = scores[np.arange(len(scores)), columns]
        for token in np.argsort(-chosen, kind="stable")[: np.count_nonzero(chosen >= least)]:
            box, score = boxes[token].round(2).tolist(), round(float(chosen[token]), 4)
            yield Detection(label=names[columns[token]], box=box, score=score)

    best = scores.argmax(axis=1)
    target, source = (ranked(np.full(len(scores), names.index(name))) for name in (question.target, question.source))
    return detector_answers(question, list(ranked(best)), target, source, candidates=ranked(best, 0))
