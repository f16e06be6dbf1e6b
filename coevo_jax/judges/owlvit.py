"""OWL-ViT as a judge: detection, naming the region and localisation from one pass of the vision tower."""

import functools
from collections.abc import Sequence

import numpy as np
import torch

from coevo_jax.errors import InputError
from coevo_jax.judges.answers import KEPT, Answer, Answers, Detection
from coevo_jax.judges.protocol import Question
from coevo_jax.judges.thresholds import MIN_REGION_IOU, MIN_SCORE
from coevo_jax.makers import Original
from coevo_jax.scoring.boxes import iou
from coevo_jax.scoring.names import COCO_NAMES


class OwlVit:
    """Its queries are the COCO names, the source and the target. It cannot caption."""

    def __init__(self, original: Original) -> None:
        self._original, self._model = original, original.model
        self._coco = self._embed(COCO_NAMES)
        # Each other name is embedded alone, so that its vector does not depend on which samples came before.
        self._embed_one = functools.lru_cache(maxsize=4096)(lambda name: self._embed([name]))

    @torch.inference_mode()
    def answer(self, pixels: np.ndarray, question: Question) -> Answers:
        """All tasks but the caption."""
        others = [name for name in (question.source, question.target) if name not in COCO_NAMES]
        queries = torch.cat([self._coco, *map(self._embed_one, others)])
        grid = self._model.image_embedder(self._original.pixel_values(pixels))[0]
        tokens = grid.flatten(1, 2)
        scores = self._model.class_predictor(tokens, queries[None])[0][0].sigmoid()
        centres, sides = self._model.box_predictor(tokens, grid)[0].cpu().double().split(2, dim=1)
        corners = torch.cat([centres - sides / 2, centres + sides / 2], dim=1).numpy()
        boxes = corners * ((question.width, question.height) * 2)
        return read_answers(scores.cpu().numpy(), boxes, [*COCO_NAMES, *others], question)

    @torch.inference_mode()
    def _embed(self, names: Sequence[str]) -> torch.Tensor:
        """A name too long for the text tower is refused: cut short, two names could become one query."""
        room = self._model.config.text_config.max_position_embeddings
        inputs = self._original.tokenizer(
            [f"a photo of a {name}" for name in names],
            padding="max_length",
            max_length=room,
            split_special_tokens=True,
            return_tensors="pt",
        )
        if (length := inputs.input_ids.shape[1]) > room:
            raise InputError(f"the name {names[0]!r} is too long: {length} tokens, where the model takes {room}")
        vectors = self._model.owlvit.get_text_features(**inputs.to(self._model.device)).pooler_output
        return vectors / vectors.norm(dim=-1, keepdim=True)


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
