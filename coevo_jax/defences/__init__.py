"""Defences: what is done to an image before the model sees it. A chain of them is written `rescale:0.5+jpeg:75`."""

import dataclasses
import hashlib
import inspect
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from coevo_jax.data.samples import shown
from coevo_jax.defences.built_in import BUILT_IN
from coevo_jax.errors import InputError
from coevo_jax.support import own_code

__all__ = ["Defence", "apply", "check"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Defence:
    """A defence of the user's own. It keeps the image's size, and is random if its function has a parameter `key`.

    Attributes:
        on_bytes: Takes and gives uint8 of `[height, width, 3]`. Its `key` is a NumPy `Generator`.
        in_jax: Takes and gives floats in [0, 1], and its `key` is JAX's. Beside `on_bytes` it gives only the gradient,
            which is otherwise that of the identity.
        draws: How many a search averages over, if it is random.
    """

    on_bytes: Callable[..., Any] | None = None
    in_jax: Callable[..., Any] | None = None
    draws: int = 4

    def __post_init__(self) -> None:
        functions = [one for one in (self.on_bytes, self.in_jax) if one is not None]
        if not functions or not all(map(callable, functions)):
            raise TypeError("a Defence needs a function as on_bytes, as in_jax, or as both")
        if not (isinstance(self.draws, int) and self.draws >= 1):
            raise ValueError(f"Defence.draws must be a whole number of 1 or more, not {self.draws!r}")


class Stage(NamedTuple):
    """One defence of a chain. A built-in one has a `value`, and a user's has none."""

    name: str
    value: float | None = None

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name}:{self.value!r}".removesuffix(".0")

    @property
    def defence(self) -> Defence:
        """Its functions. This imports a user's module."""
        if (value := self.value) is not None:
            return Defence(on_bytes=lambda pixels: BUILT_IN[self.name].apply(pixels, value))
        with own_code.blamed(f"--defence {self}"):
            found = own_code.load(self.name)
            return found if isinstance(found, Defence) else Defence(on_bytes=found)

    def __call__(self, pixels: np.ndarray, seed: int) -> np.ndarray:
        """The defended bytes. `seed` has 32 bits."""
        defence = self.defence
        with own_code.blamed(f"--defence {self}"):
            if defence.on_bytes is None:
                return self._on_cpu(pixels, seed)
            result = with_key(defence.on_bytes, pixels.copy(), np.random.default_rng(seed))
            if not (isinstance(result, np.ndarray) and (result.dtype, result.shape) == (np.uint8, pixels.shape)):
                raise InputError(
                    f"it must give a NumPy array of uint8{list(pixels.shape)}, as it is given, not {_kind(result)}. "
                    "A JAX function on floats is written Defence(in_jax=function)"
                )
            return result

    def in_jax(self, pixels: Any, key: Any) -> Any:
        """What a user's JAX function gives for floats in [0, 1]."""
        function: Any = self.defence.in_jax
        result = with_key(function, pixels, key)
        if getattr(result, "shape", None) != pixels.shape or np.dtype(result.dtype).kind in "iub":
            raise InputError(f"in_jax must give floats of {list(pixels.shape)}, as it is given, not {_kind(result)}")
        return result

    def _on_cpu(self, pixels: np.ndarray, seed: int) -> np.ndarray:
        import jax  # Only now, since a judge's process does without.

        with jax.default_device(jax.local_devices(backend="cpu")[0]):  # The card is the judge's.
            result = np.asarray(self.in_jax(jax.numpy.asarray(pixels / np.float32(255)), jax.random.key(seed)))
        if not np.isfinite(result).all():
            raise InputError("it gave numbers that are not finite")
        return np.rint(result.astype(np.float32).clip(0, 1) * 255).astype(np.uint8)


def stages(spec: str) -> list[Stage]:
    """The defences of a chain, in the order in which they apply."""
    return [_stage(part) for part in spec.split("+")]


def check(spec: str) -> str:
    """The canonical spelling of a defence, which is its key in a run folder. A user's is imported."""
    canonical = "+".join(map(str, stages(spec)))
    for stage in stages(spec):
        _ = stage.defence
    return canonical


def apply(spec: str, pixels: np.ndarray, seed: int = 0) -> np.ndarray:
    """The defended image, of the same size. `seed` fixes the draw of a random defence."""
    for stage, its_seed in zip(
        chain := stages(spec), np.random.SeedSequence(seed).generate_state(len(chain)), strict=True
    ):
        pixels = stage(pixels, int(its_seed))
    return pixels


def draws(spec: str | None) -> int | None:
    """How many draws a search averages over, or None if nothing is random."""
    defences = [stage.defence for stage in stages(spec)] if spec else []
    return max((one.draws for one in defences if takes_key(one.on_bytes or one.in_jax)), default=None)


def code_digest(spec: str) -> str | None:
    """A digest of the files of the user's defences in a chain. None if all are built in."""
    own = [own_code.digest(stage.name) for stage in stages(spec) if stage.value is None]
    return hashlib.sha256("".join(own).encode()).hexdigest() if own else None


def is_own(spec: str) -> bool:
    """Whether applying it would run a user's code."""
    return any(stage.value is None for stage in stages(spec))


def takes_key(function: Any) -> bool:
    """Whether a defence's function is random."""
    return "key" in inspect.signature(function).parameters


def with_key(function: Callable[..., Any], pixels: Any, key: Any) -> Any:
    """Call a defence's function, with the key if it takes one."""
    return function(pixels, key=key) if takes_key(function) else function(pixels)


def _stage(text: str) -> Stage:
    name, _, number = (part.strip() for part in text.partition(":"))
    if name.lower() not in BUILT_IN:
        if not re.fullmatch(r"[^\W\d][\w.]*", number):
            raise InputError(
                f"unknown defence {shown(text)}: write it as jpeg:75, blur:1.5 or rescale:0.5, or as MODULE:NAME"
            )
        return Stage(f"{name}:{number}")
    try:
        value = float(number)
    except ValueError:
        value = math.nan
    if not BUILT_IN[name.lower()].allows(value):
        raise InputError(f"the defence {shown(text)} needs {BUILT_IN[name.lower()].form}")
    return Stage(name.lower(), value)


def _kind(value: Any) -> str:
    return f"{value.dtype}{list(value.shape)}" if hasattr(value, "dtype") else type(value).__name__
