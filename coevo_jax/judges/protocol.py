"""The one protocol of all judges: an image file and a `Question` in, `Answers` out."""

from pathlib import Path
from typing import Protocol, Self

import numpy as np
from pydantic import BaseModel

from coevo_jax.bridges import environments
from coevo_jax.checkpoints import BRIDGED, Checkpoint
from coevo_jax.data.images import load_image, resize
from coevo_jax.judges import defences
from coevo_jax.judges.answers import Answers
from coevo_jax.processes.parent import Child

_SECONDS_UNTIL_HUNG = 1800


class Question(BaseModel, frozen=True):
    """What to ask. `region` (corners) and the answers' boxes are in pixels of an original of `width` x `height`."""

    source: str
    target: str
    region: tuple[float, float, float, float]
    width: int
    height: int


class Request(BaseModel, frozen=True):
    """One call. A defence is applied to the image at `size` (width, height), or at its own if that is None."""

    image: Path
    question: Question
    defence: str | None = None
    size: tuple[int, int] | None = None

    def pixels(self) -> np.ndarray:
        """What the judge is to see."""
        pixels = load_image(self.image)
        if self.defence:
            return defences.apply(self.defence, resize(pixels, *self.size) if self.size else pixels)
        return pixels


class Model(Protocol):
    """What a model family provides."""

    def answer(self, pixels: np.ndarray, question: Question) -> Answers:
        """All answers about one uint8 image, which may have another size than the original."""


class Judge:
    """A checkpoint's model in a child process, so that its GPU memory is free afterwards. Use it in `with`."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        title = f"the judge {checkpoint.name}"
        self._bridged: Model | None = None
        if checkpoint.family in BRIDGED:
            # That Python lacks our libraries, so it only turns pixels and prompts into token ids.
            from coevo_jax.judges.ofa import Ofa
            from coevo_jax.judges.unifiedio2 import UnifiedIo2

            self._child = environments.find(checkpoint.family).load(checkpoint, title, _SECONDS_UNTIL_HUNG)
            self._bridged = Ofa(self._child) if checkpoint.family == "ofa" else UnifiedIo2(self._child)
        else:
            fields = vars(checkpoint) | {"folder": str(checkpoint.folder)}
            self._child = Child("coevo_jax.judges.service:Service", fields, title=title, timeout=_SECONDS_UNTIL_HUNG)

    def ask(self, request: Request) -> Answers:
        """The model's answers about the file."""
        if self._bridged:
            return self._bridged.answer(request.pixels(), request.question)
        return Answers.model_validate(self._child.call("answer", request.model_dump(mode="json")))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._child.close()
