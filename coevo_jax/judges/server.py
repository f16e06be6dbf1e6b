"""The judge's child process: load the reference model once, then read files and answer."""

from pathlib import Path
from typing import Any

from coevo_jax.judges.client import Request
from coevo_jax.models.reference import load_reference
from coevo_jax.models.registry import FAMILIES
from coevo_jax.support.tensors import judging_device


class JudgeServer:
    """Takes a checkpoint's family and folder, and in each call the fields of a `Request`."""

    def __init__(self, family: str, folder: str) -> None:
        reference = load_reference(FAMILIES[family], Path(folder))
        reference.model.to(judging_device())
        self._judge = FAMILIES[family].load("judge")(reference)

    def answer(self, **fields: Any) -> dict[str, Any]:
        """The `Answers` about the file."""
        request = Request(**fields)
        return dict(self._judge.answer(request.pixels(), request.question).model_dump(mode="json"))
