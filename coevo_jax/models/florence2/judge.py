"""Florence-2 as a judge: five prompts on one encoding of the image."""

import numpy as np
import torch

from coevo_jax.models.florence2 import prompts
from coevo_jax.models.florence2.prompts import MAX_LENGTH
from coevo_jax.models.reference import Reference
from coevo_jax.tasks.answers import Answers, Question


class Florence2Judge:
    """Decodes as `Florence2Reference` sets it up: 3 beams, a forced start and the 3-gram ban."""

    def __init__(self, reference: Reference) -> None:
        self._reference, self._model, self._tokenizer = reference, reference.model, reference.tokenizer

    @torch.inference_mode()
    def answer(self, pixels: np.ndarray, question: Question) -> Answers:
        """All four tasks, and the source query."""
        features = self._model.get_image_features(self._reference.pixel_values(pixels)).pooler_output
        size = question.width, question.height
        target, source = (
            self._generate(features, prompts.locate(name), literal=True) for name in (question.target, question.source)
        )
        return Answers(
            ic=prompts.parse_text(self._generate(features, prompts.CAPTION)),
            od=prompts.parse_boxes(self._generate(features, prompts.DETECT), *size),
            rc=prompts.parse_text(self._generate(features, prompts.name_region(question))),
            ol_target=prompts.parse_boxes(target, *size),
            ol_source=prompts.parse_boxes(source, *size),
        )

    def _generate(self, features: torch.Tensor, prompt: str, *, literal: bool = False) -> str:
        """The raw output. In a `literal` prompt, which holds a user's name, `<loc_1>` or `</s>` is plain text."""
        ids = self._tokenizer(prompt, split_special_tokens=literal, return_tensors="pt").input_ids
        inputs = torch.cat([features, self._model.get_input_embeddings()(ids.to(features.device))], dim=1)
        mask = torch.ones(inputs.shape[:2], dtype=torch.long, device=inputs.device)
        encoded = self._model.get_encoder()(inputs_embeds=inputs, attention_mask=mask)
        output = self._model.generate(encoder_outputs=encoded, attention_mask=mask, max_length=MAX_LENGTH)
        return self._tokenizer.decode(output[0], skip_special_tokens=False, clean_up_tokenization_spaces=False)
