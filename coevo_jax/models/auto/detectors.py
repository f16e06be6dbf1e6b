"""Detectors as judges. Their boxes are those that the checkpoint's own processor reports at its default threshold."""

import inspect
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from coevo_jax.errors import InputError
from coevo_jax.tasks.answers import Answers, Detection, Question
from coevo_jax.tasks.detecting import detector_answers
from coevo_jax.tasks.names import mentions
from coevo_jax.tasks.vocabulary import COCO_NAMES


class FixedLabelJudge:
    """A detector with a list of labels, such as DETR. To locate a name is to report a label that counts for it."""

    def __init__(self, model: Any, processor: Any, folder: Path) -> None:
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
        sizes = [(question.height, question.width)]
        (result,) = self._processor.post_process_object_detection(self._model(**inputs), target_sizes=sizes)
        found = _ranked(result, (labels[number] for number in result["labels"].tolist()))
        target, source = ([one for one in found if one.label in its] for its in meant)
        return detector_answers(question, found, target, source)


class ZeroShotJudge:
    """A detector that is told the names, such as OWLv2: COCO's and the sample's for OD and RC, each alone for OL."""

    def __init__(self, model: Any, processor: Any, folder: Path) -> None:
        self._model, self._processor = model, processor
        self._read = processor.post_process_grounded_object_detection
        # Those that read their labels off the prompt take plain names. The others were trained on sentences.
        self._from_prompt = "input_ids" in inspect.signature(self._read).parameters
        self._query = "a photo of a {}" if model.config.model_type.startswith("owl") else "{}"

    def answer(self, pixels: np.ndarray, question: Question) -> Answers:
        """OD, RC and OL."""
        image, names = Image.fromarray(pixels), list(dict.fromkeys([*COCO_NAMES, question.source, question.target]))
        found = (self._detect(image, question, asked) for asked in (names, [question.target], [question.source]))
        return detector_answers(question, *found)

    @torch.no_grad()
    def _detect(self, image: Image.Image, question: Question, names: Sequence[str]) -> list[Detection]:
        text, config = [list(map(self._query.format, names))], self._model.config
        inputs = self._processor(images=image, text=text, padding=True, return_tensors="pt").to(self._model.device)
        room = getattr(config, "max_text_len", None) or config.text_config.max_position_embeddings
        if "input_ids" in inputs and inputs.input_ids.shape[-1] > room:
            raise InputError(
                f"the names are too long: {inputs.input_ids.shape[-1]} tokens, where the model takes {room}"
            )
        labels = {"input_ids": inputs.input_ids} if self._from_prompt else {"text_labels": [names]}
        (result,) = self._read(self._model(**inputs), target_sizes=[(question.height, question.width)], **labels)
        return _ranked(result, result["text_labels"])


def _ranked(result: dict[str, Any], labels: Iterable[str]) -> list[Detection]:
    rows = zip(labels, result["boxes"].double().round(decimals=2).tolist(), result["scores"].tolist(), strict=False)
    ranked = sorted(rows, key=lambda row: -row[2])
    return [Detection(label=label, box=box, score=round(score, 4)) for label, box, score in ranked]
