"""A judge that the user has written, named as `MODULE:NAME`."""

import importlib.util
import pkgutil
from pathlib import Path
from typing import Any

import numpy as np

from coevo_jax.errors import InputError
from coevo_jax.models.family import Family
from coevo_jax.tasks.answers import Answers, Question

FAMILY = Family(name="own", title="a judge of your own", tasks=(), judge=f"{__name__}:OwnJudge")


def source_file(name: str) -> Path:
    """The file of its module. Importing the module itself is left to the judge's process."""
    module = name.partition(":")[0]
    try:
        importlib.invalidate_caches()
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        spec = None
    if not (spec and spec.has_location and spec.origin):
        raise InputError(
            f"--judge {name}: there is no module {module!r} in the working folder or on PYTHONPATH. "
            "For NAME in mine.py, write mine:NAME"
        )
    return Path(spec.origin)


class OwnJudge:
    """NAME is a class, or a function, that takes nothing and gives an object with `answer(pixels, question)`."""

    def __init__(self, source: str) -> None:
        self._name = source
        self._answer: Any = pkgutil.resolve_name(source)().answer

    def answer(self, pixels: np.ndarray, question: Question) -> Answers:
        """Its answers, if they are such."""
        answers = self._answer(pixels, question)
        if not isinstance(answers, Answers):
            raise InputError(f"{self._name} must give coevo_jax.tasks.answers.Answers, not {type(answers).__name__}")
        return answers
