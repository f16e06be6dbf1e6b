"""The judge's child process: load the makers' model once, then read files and answer."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from coevo_jax import makers
from coevo_jax.checkpoints import Checkpoint
from coevo_jax.data.images import load_image, resize
from coevo_jax.judges import defences
from coevo_jax.judges.florence2 import Florence2
from coevo_jax.judges.owlvit import OwlVit
from coevo_jax.judges.protocol import Model, Request

_FAMILIES: dict[str, Callable[[makers.Original], Model]] = {"florence2": Florence2, "owlvit": OwlVit}


class Service:
    """Takes the fields of a `Checkpoint`, and in each call those of a `Request`."""

    def __init__(self, folder: str, **fields: Any) -> None:
        checkpoint = Checkpoint(folder=Path(folder), **fields)
        original = makers.load(checkpoint)
        if torch.cuda.is_available():
            # By default cuDNN rounds float32 inputs to 10 bits of mantissa, which blurs a change of one grey level.
            torch.backends.cudnn.conv.fp32_precision = "ieee"
            torch.backends.cuda.matmul.fp32_precision = "ieee"
            original.model.to("cuda")
        self._model = _FAMILIES[checkpoint.family](original)

    def answer(self, **fields: Any) -> dict[str, Any]:
        """The `Answers` about the file."""
        request = Request(**fields)
        pixels = load_image(request.image)
        if request.defence:
            pixels = defences.apply(request.defence, resize(pixels, *request.size) if request.size else pixels)
        return self._model.answer(pixels, request.question).model_dump(mode="json")
