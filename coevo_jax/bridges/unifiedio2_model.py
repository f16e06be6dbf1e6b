"""UnifiedIO-2 in its own Python: the authors' model, preprocessor and decoding, from the user's copy of their code."""

import dataclasses
import functools
import importlib
import importlib.util
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers

from coevo_jax.bridges.pixels import unpack
from coevo_jax.errors import InputError
from coevo_jax.support.tensors import load_weights, reading

_TRANSFORMERS = ("4.36.", "4.37.", "4.38.")  # Later ones import and load, and then fail to generate.
_PIECES = 33225  # LLaMA's 32,000, and those that the authors add.
_MODALITIES = {"input_modalities": ["text", "image"], "target_modalities": ["text"]}


class UnifiedIo2Library:
    """The authors' modules and tokenizer. Building this shows that the environment works."""

    def __init__(self, tokenizer: str) -> None:
        if not transformers.__version__.startswith(_TRANSFORMERS):
            raise InputError(f"it has transformers {transformers.__version__}, and UnifiedIO-2 needs 4.36 to 4.38")
        if importlib.util.find_spec("uio2") is None:
            raise InputError("it cannot find the makers' package uio2")
        importlib.import_module("tensorflow").config.set_visible_devices([], "GPU")  # It only resizes images.
        importlib.import_module("uio2.vocabulary")
        # From Python 3.11 on, the default of a dataclass's field must be hashable, and the authors' are not.
        with mock.patch("dataclasses.dataclass", functools.partial(dataclasses.dataclass, unsafe_hash=True)):
            self.config: Any = importlib.import_module("uio2.config")
        self.model: Any = importlib.import_module("uio2.model")
        self.preprocessing: Any = importlib.import_module("uio2.preprocessing")
        self.runner: Any = importlib.import_module("uio2.runner")
        self.tokenizer = self.config.get_tokenizer(tokenizer)
        try:
            pieces = self.tokenizer.vocab_size
        except Exception:  # protobuf and sentencepiece raise errors of many kinds.
            pieces = None
        if pieces != _PIECES:
            raise InputError(f"{tokenizer} is not the tokenizer.model of LLaMA 1 or 2 (Llama 3's does not fit)")


class UnifiedIo2Model:
    """Call `set_image` with an image, and then `generate` for each batch of prompts about it."""

    def __init__(self, config: dict[str, Any], weights: str, tokenizer: str) -> None:
        self._library = library = UnifiedIo2Library(tokenizer)
        with reading(Path(weights).with_name("config.json")):
            settings = library.config.Config.from_dict(config | _MODALITIES)
            settings.sequence_length["image_input_samples"] = None  # All patches: fewer would be drawn at random.
            model = library.model.UnifiedIOModel(settings)
        self._model = load_weights(model, Path(weights))
        self._prepare = library.preprocessing.UnifiedIOPreprocessor.from_config(settings, library.tokenizer)

    def set_image(self, shape: list[int], data: str) -> None:
        """Take an image of any size. It is resized and padded once for all prompts."""
        self._image = self._prepare(text_inputs="", image_inputs=unpack(shape, data), target_modality="text")

    def generate(self, prompts: list[str], max_tokens: int, threshold: float | None = None) -> list[list[int]]:
        """Each prompt's greedy output. Where all locations together pass `threshold`, one of them is written."""
        examples = [self._image | self._prepare(text_inputs=prompt, target_modality="text") for prompt in prompts]
        batch = self._library.preprocessing.build_batch(examples, self._model.device)
        processors = (
            [] if threshold is None else [_row_by_row(self._library.runner.PredictBoxesPreprocessor(threshold))]
        )
        outputs = self._model.generate(batch, use_cache=True, max_new_tokens=max_tokens, logits_processor=processors)
        return outputs[:, 1:].tolist()

    def decode(self, runs: list[list[int]]) -> list[str]:
        """The text of each run of word ids."""
        return [self._library.tokenizer.decode(run) for run in runs]


def _row_by_row(processor: Any) -> Any:
    """Apply the authors' logits processor, which takes one sequence, to a batch."""
    return lambda ids, scores: torch.cat(list(map(processor, ids.split(1), scores.split(1))))
