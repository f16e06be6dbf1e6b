"""Asking any judge: an image file and a `Question` in, `Answers` out."""

import contextlib
import functools
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel

from coevo_jax import defences
from coevo_jax.bridges import environments
from coevo_jax.data.images import load_image, resize
from coevo_jax.hosts import judge_environment
from coevo_jax.models import own_judge
from coevo_jax.models.checkpoints import Checkpoint
from coevo_jax.models.family import Family
from coevo_jax.models.pretrained import read_config, weight_file
from coevo_jax.support.launching import HeadStart
from coevo_jax.support.parent import Child
from coevo_jax.tasks.answers import Answers, Question

_SECONDS_UNTIL_HUNG = 1800
_SERVER = "coevo_jax.judges.server"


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
            # A random defence's draw repeats from run to run, and no search has seen it.
            seed = zlib.crc32(self.question.model_dump_json().encode())
            return defences.apply(self.defence, resize(pixels, *self.size) if self.size else pixels, seed)
        return pixels


def require_ready(family: Family) -> None:
    """Refuse a judge whose bridge could not run. The others need nothing."""
    if family.bridged:
        environments.check(environments.find(family.name))


@functools.cache
def try_out(checkpoint: Checkpoint) -> None:
    """Start a judge of which only that can tell whether it works, so that a fault shows before hours of searching."""
    if not (checkpoint.family.reference or checkpoint.family.bridged):
        with Judge(checkpoint):
            pass


def import_ahead(judges: Sequence[Checkpoint]) -> contextlib.AbstractContextManager[HeadStart | None]:
    """Let the first judge import PyTorch beside the search. It loads no model and uses no GPU until it is needed."""
    if not (judges and (family := judges[0].family).reference):
        return contextlib.nullcontext()
    return HeadStart(
        [_SERVER, *(part.partition(":")[0] for part in (family.reference, family.judge))], judge_environment()
    )


class Judge:
    """A checkpoint's model in a child process, so that its GPU memory is free afterwards. Use it in `with`."""

    def __init__(self, checkpoint: Checkpoint, head_start: HeadStart | None = None) -> None:
        self._checkpoint, self._head_start = checkpoint, head_start
        self._start()

    def _start(self) -> None:
        family, folder, title = self._checkpoint.family, self._checkpoint.folder, f"the judge {self._checkpoint.name}"
        self._bridged = None
        if not family.bridged:
            place = self._checkpoint.source if family is own_judge.FAMILY else str(folder)
            arguments = {"family": family.name, "place": place, "longest_edge": self._checkpoint.longest_edge}
            target, variables = f"{_SERVER}:JudgeServer", judge_environment()
            variables |= {"HF_HUB_OFFLINE": "1"} if family.claims else {}  # A config may name a backbone on the hub.
            self._child = Child(
                target,
                arguments,
                title=title,
                environment=variables,
                timeout=_SECONDS_UNTIL_HUNG,
                head_start=self._head_start,
            )
        else:  # A bridge's Python lacks our libraries, so it only turns pixels and prompts into token ids.
            environment = environments.find(family.name)
            self._child = environment.load(read_config(folder), weight_file(folder), title, _SECONDS_UNTIL_HUNG)
            self._bridged = family.load("judge")(self._child)

    def ask(self, request: Request) -> Answers:
        """The model's answers about the file. If the last one killed its process, another is started."""
        if self._child.closed:
            self._start()
        if self._bridged:
            return self._bridged.answer(request.pixels(), request.question)
        return Answers.model_validate(self._child.call("answer", request.model_dump(mode="json")))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._child.close()
