"""The judge's child process: load the makers' model once, then read files and answer."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from coevo_jax import makers
from coevo_jax.bridges.tensors import judging_device
from coevo_jax.checkpoints import Checkpoint
from coevo_jax.judges.florence2 import Florence2
from coevo_jax.judges.owlvit import OwlVit
from coevo_jax.judges.protocol import Model, Request

_FAMILIES: dict[str, Callable[[makers.Original], Model]] = {"florence2": Florence2, "owlvit": OwlVit}


class Service:
    """Takes the fields of a `Checkpoint`, and in each call those of a `Request`."""

    def __init__(self, folder: str, **fields: Any) -> None:
        checkpoint = Checkpoint(folder=Path(folder), **fields)
        original = makers.load(checkpoint)
        original.model.to(judging_device())
        self._model = _FAMILIES[checkpoint.family](original)

    def answer(self, **fields: Any) -> dict[str, Any]:
        """The `Answers` about the file."""
        request = Request(**fields)
        return self._model.answer(request.pixels(), request.question).model_dump(mode="json")
