"""An image-text-to-text model as a judge."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from coevo_jax.errors import InputError
from coevo_jax.models.pretrained import read_config
from coevo_jax.tasks.answers import Answer, Answers, Question
from coevo_jax.tasks.chat import most_tokens, prompts


def as_turn(image: Image.Image, prompt: str) -> dict[str, Any]:
    """A question about an image, as a chat template takes it."""
    return {"role": "user", "content": [{"type": "image", "image": image}, {"type": "text", "text": prompt}]}


def as_inputs(processor: Any, image: Image.Image, prompt: str) -> Any:
    """The model's inputs for that question. Thinking is turned off where the template allows it."""
    plainly = {"enable_thinking": False} if "enable_thinking" in str(processor.chat_template) else {}
    options = {"add_generation_prompt": True, "tokenize": True, "return_dict": True, "return_tensors": "pt"}
    return processor.apply_chat_template([as_turn(image, prompt)], **options, **plainly)


class ChatJudge:
    """Each question is a conversation of its own, in the checkpoint's chat template, and is answered greedily."""

    def __init__(self, model: Any, processor: Any, folder: Path) -> None:
        if not getattr(processor, "chat_template", None):
            raise InputError(f"{folder} has no chat template, so it cannot be asked: wrap it as --judge MODULE:NAME")
        self._model, self._processor = model, processor
        # Of the checkpoint's settings for generating, only those that say where an answer ends are taken.
        stored = read_config(folder, "generation_config.json")
        self._ends = {key: stored[key] for key in ("eos_token_id", "pad_token_id") if stored.get(key) is not None}

    def answer(self, pixels: np.ndarray, question: Question) -> Answers:
        """The three chat tasks."""
        image, names = Image.fromarray(pixels), (question.source, question.target)
        for token in self._processor.tokenizer.get_added_vocab():
            if not token.isalnum() and token.strip() and any(token in name for name in names):
                raise InputError(f"the model would read {token!r} in a name as a special token")
        asked = prompts(*names).items()
        return Answers.model_validate({key: self._ask(image, prompt, most_tokens(key)) for key, prompt in asked})

    @torch.no_grad()
    def _ask(self, image: Image.Image, prompt: str, most: int) -> Answer:
        inputs = as_inputs(self._processor, image, prompt).to(self._model.device)
        greedy = {"do_sample": False, "num_beams": 1, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0}
        (ids,) = self._model.generate(**inputs, **greedy, **self._ends, max_new_tokens=most)
        ids = ids if self._model.config.is_encoder_decoder else ids[inputs.input_ids.shape[1] :]
        return Answer(
            raw=self._processor.decode(ids), text=self._processor.decode(ids, skip_special_tokens=True).strip()
        )
