"""Florence-2 as a judge: five prompts on one encoding of the image."""

import numpy as np
import torch

from coevo_jax.judges import florence2_text as text
from coevo_jax.judges.answers import Answers
from coevo_jax.judges.protocol import Question
from coevo_jax.judges.thresholds import MAX_LENGTH
from coevo_jax.makers import Original


class Florence2:
    """Decodes with the settings that `makers.load` gives the model: 3 beams, a forced start and the 3-gram ban."""

    def __init__(self, original: Original) -> None:
        self._original, self._model, self._tokenizer = original, original.model, original.tokenizer

    @torch.inference_mode()
    def answer(self, pixels: np.ndarray, question: Question) -> Answers:
        """All four tasks, and the source query."""
        features = self._model.get_image_features(self._original.pixel_values(pixels)).pooler_output
        size = question.width, question.height
        target, source = (
            self._generate(features, text.locate(name), literal=True) for name in (question.target, question.source)
        )
        return Answers(
            ic=text.parse_text(self._generate(features, text.CAPTION)),
            od=text.parse_boxes(self._generate(features, text.DETECT), *size),
            rc=text.parse_text(self._generate(features, text.name_region(question))),
            ol_target=text.parse_boxes(target, *size),
            ol_source=text.parse_boxes(source, *size),
        )

    def _generate(self, features: torch.Tensor, prompt: str, *, literal: bool = False) -> str:
        """The raw output. In a `literal` prompt, which holds a user's name, `<loc_1>` or `</s>` is plain text."""
        ids = self._tokenizer(prompt, split_special_tokens=literal, return_tensors="pt").input_ids
        inputs = torch.cat([features, self._model.get_input_embeddings()(ids.to(features.device))], dim=1)
        mask = torch.ones(inputs.shape[:2], dtype=torch.long, device=inputs.device)
        encoded = self._model.get_encoder()(inputs_embeds=inputs, attention_mask=mask)
        output = self._model.generate(encoder_outputs=encoded, attention_mask=mask, max_length=MAX_LENGTH)
        return self._tokenizer.decode(output[0], skip_special_tokens=False, clean_up_tokenization_spaces=False)
