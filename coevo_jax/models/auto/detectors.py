"""Detectors as judges. Their boxes are those that the checkpoint's own processor reports at its default threshold."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from coevo_jax.errors import InputError
from coevo_jax.tasks.answers import Answers, Detection, Question
from coevo_jax.tasks.detecting import OWL_QUERY, detector_answers
from coevo_jax.tasks.names import mentions
from coevo_jax.tasks.vocabulary import COCO_NAMES


class FixedLabelJudge:
    """A detector with a list of labels, such as DETR. To locate a name is to report a label that counts for it."""

    def __init__(self, model: Any, processor: Any) -> None:
        self._model, self._processor = model, processor

    @torch.no_grad()
    def answer(self, pixels: np.ndarray, question: Question) -> Answers:
        """OD, RC and OL. A name that it lacks would fail or pass whatever the image shows, so it is refused."""
        labels = self._model.config.id2label
        pairs = (question.target, question.source), (question.source, question.target)
        meant = [{label for label in labels.values() if mentions(label, *pair)} for pair in pairs]
        if lacking := [name for (name, _), its in zip(pairs, meant, strict=True) if not its]:
            raise InputError(f"this detector has no label for {' or '.join(map(repr, lacking))}")
        inputs = self._processor(images=Image.fromarray(pixels), return_tensors="pt").to(self._model.device)
        outputs = self._model(**inputs)
        (result,) = self._processor.post_process_object_detection(outputs, target_sizes=[pixels.shape[:2]])
        found = _ranked(result, [labels[number] for number in result["labels"].tolist()], pixels, question)
        target, source = ([one for one in found if one.label in its] for its in meant)
        return detector_answers(question, found, target, source)


class ZeroShotJudge:
    """A detector that is told the names, such as OWLv2: COCO's and the sample's for OD and RC, each alone for OL."""

    def __init__(self, model: Any, processor: Any) -> None:
        self._model, self._processor, kind = model, processor, model.config.model_type
        # OWL takes a sentence for each name. Grounding DINO takes one prompt, in which a full stop ends each name.
        self._one_prompt = kind.endswith("grounding-dino")
        if not (self._one_prompt or kind.startswith("owl")):
            raise InputError(
                f"a detector of type {kind!r} takes its names in another way: wrap it as --judge MODULE:NAME"
            )

    def answer(self, pixels: np.ndarray, question: Question) -> Answers:
        """OD, RC and OL."""
        names = list(dict.fromkeys([*COCO_NAMES, question.source, question.target]))
        found = (self._detect(pixels, question, asked) for asked in (names, [question.target], [question.source]))
        return detector_answers(question, *found)

    @torch.no_grad()
    def _detect(self, pixels: np.ndarray, question: Question, names: Sequence[str]) -> list[Detection]:
        text = [[name.replace(".", " ") if self._one_prompt else OWL_QUERY.format(name) for name in names]]
        inputs = self._processor(images=Image.fromarray(pixels), text=text, padding=True, return_tensors="pt")
        config, length = self._model.config, inputs.input_ids.shape[-1]
        room = config.max_text_len if self._one_prompt else config.text_config.max_position_embeddings
        if length > room:
            raise InputError(f"the names are too long: {length} tokens, where the model takes {room}")
        outputs = self._model(**inputs.to(self._model.device))
        read = self._processor.post_process_grounded_object_detection
        (result,) = read(outputs, target_sizes=[pixels.shape[:2]])
        scores, best = outputs.logits[0].sigmoid().max(dim=-1)
        best = best[scores > inspect.signature(read).parameters["threshold"].default]
        if self._one_prompt:  # Its own labels join all words that score, as in "cat dog". The best one's name is taken.
            stops = (inputs.input_ids[0] == self._processor.tokenizer.convert_tokens_to_ids(".")).long()
            best = (stops.cumsum(0) - stops).clamp(max=len(names) - 1)[best]
        return _ranked(result, [names[number] for number in best.tolist()], pixels, question)


def _ranked(result: dict[str, Any], labels: list[str], pixels: np.ndarray, question: Question) -> list[Detection]:
    """Best first, with the boxes taken from `pixels` to the original, which may have another shape."""
    scale = (question.width / pixels.shape[1], question.height / pixels.shape[0]) * 2
    boxes = (result["boxes"].double().cpu().numpy() * scale).round(2).tolist()
    ranked = sorted(zip(labels, boxes, result["scores"].tolist(), strict=True), key=lambda row: -row[2])
    return [Detection(label=label, box=box, score=round(score, 4)) for label, box, score in ranked]
