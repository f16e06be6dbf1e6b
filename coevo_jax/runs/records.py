"""The JSON files of a run folder. docs/run-folder.md describes them for users."""

import importlib.metadata
import platform
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, Field, model_validator

from coevo_jax import __version__
from coevo_jax.data.images import load_image
from coevo_jax.data.samples import Sample, check_box
from coevo_jax.support.files import file_hash
from coevo_jax.tasks.answers import Verdict

FORMAT_VERSION = 1
Status = Literal["done", "failed", "unreadable", "skipped"]
_NEVER_SEARCHED = ("gives this box no cell", "does not fit the device", "features of the clean image are not finite")
_LIBRARIES = ("jax", "jaxlib", "flax", "numpy", "pillow", "torch", "transformers")


def versions() -> dict[str, str]:
    """The versions of what a result depends on."""
    own = {"python": platform.python_version(), "coevo-jax": __version__}
    return own | {name: importlib.metadata.version(name) for name in _LIBRARIES}


class ModelInfo(BaseModel, frozen=True):
    """Which weights: `revision` is the hub's commit, or a digest of a folder's files.

    A judge has a `longest_edge` if its processor was given another than the checkpoint's.
    """

    name: str
    source: str
    revision: str
    longest_edge: int | None = Field(default=None, exclude_if=lambda edge: edge is None)


class Origin(BaseModel, frozen=True):
    """How a run was last started. `command` is None for a call from Python, and `chosen` names the settings given."""

    command: list[str] | None = None
    dataset: Path | None = None
    limit: int | None = None
    target_image: Path | None = None
    judges: list[str] = []
    chosen: list[str] = []


class RunInfo(BaseModel):
    """`run.json`. `model` is None for images made by another tool; `judges` is keyed like `Record.verdicts`.

    `method_code` is a digest of the file of a user's own method. `unused` names the settings that the method does not
    read, where the run's release stored that. `searched_through` names the defences that have images of their own, and
    `defence_code` has a digest for each defence of a user's own.
    """

    format_version: int = FORMAT_VERSION
    settings: dict[str, Any]
    origin: Origin = Origin()
    model: ModelInfo | None = None
    method_code: str | None = None
    unused: list[str] | None = None
    judges: dict[str, ModelInfo] = {}
    searched_through: list[str] = []
    defence_code: dict[str, str] = {}
    versions: dict[str, str] = {}
    hardware: dict[str, Any] = {}
    execution: dict[str, Any] = {}

    @model_validator(mode="after")
    def _migrate(self) -> Self:
        """Releases up to 0.2.2 recomputed all tokens, and stopped at the first success."""
        if "method" in self.settings:
            earlier = {"recompute": "all", "margin": 0.0, "longest_edge": None}
            self.settings = self.settings | {name: earlier[name] for name in earlier if name not in self.settings}
        return self


class Original(BaseModel, frozen=True):
    """The photograph's file hash and upright size."""

    sha256: str
    width: int
    height: int

    @classmethod
    def of(cls, path: Path, width: int, height: int) -> Self:
        return cls(sha256=file_hash(path), width=width, height=height)


def load_original(sample: Sample) -> tuple[Original, np.ndarray]:
    """The sample's photograph, or an InputError if it cannot be read or does not hold the box."""
    pixels = load_image(sample.image)
    height, width = pixels.shape[:2]
    check_box(sample.box, width, height)
    return Original.of(sample.image, width, height), pixels


class SavedImage(BaseModel, frozen=True):
    """The changed image's file. While its size and time are as stored, it need not be hashed again."""

    sha256: str
    size: int
    modified_ns: int

    @classmethod
    def of(cls, path: Path) -> Self:
        status = path.stat()
        return cls(sha256=file_hash(path), size=status.st_size, modified_ns=status.st_mtime_ns)


class Attempt(BaseModel, frozen=True):
    """One search at a budget of `levels` grey levels, by the run's norm. `held`: the rounded image met all margins."""

    levels: float
    passes: int
    held: bool


class Comparison(BaseModel, frozen=True):
    """The fitness that a local and a whole step from the same candidate gained, both measured by whole passes.

    One that was not finite is stored as null.
    """

    generation: int
    local_gain: float | None
    whole_gain: float | None


class Recomputed(BaseModel, frozen=True):
    """`local_generations` computed only a `share` of the tokens. `reason` says why the others took whole passes."""

    share: float = 1.0
    local_generations: int = 0
    reason: str | None = None
    comparisons: list[Comparison] = []


class SearchLog(BaseModel, frozen=True):
    """`curve` is the best fitness after each generation; `fitness` is measured again on the saved 8-bit image.

    `passes` counts runs of the encoder, and `work` the same in whole passes: a local one counts as its share.
    With --smallest-epsilon, `smallest_levels` is the least budget at which the margins held, if they ever did.
    `margin` is the fitness above which a search that stops on success does so, if that is above the run's.
    `responded` is false if every gradient was zero or not finite, so that the search was no better than chance.
    `versions` holds those of the search's libraries that differ from `run.json`'s, after a resume under others.
    """

    clean_fitness: float
    fitness: float
    curve: list[float]
    passes: int
    work: float
    recomputed: Recomputed = Recomputed()
    seconds: float
    attempts: list[Attempt] = []
    smallest_levels: int | float | None = None
    margin: float = 0.0
    responded: bool = True
    versions: dict[str, str] = {}

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, stored: Any) -> Any:
        """Releases up to 0.2.2 took only whole passes."""
        return {"work": stored.get("passes")} | stored if isinstance(stored, dict) else stored


class Audit(BaseModel, frozen=True):
    """The saved image against the original, in grey levels. `psnr` is None where they are equal.

    An image of another size is compared with the original `resized` to that. `l2` is the change's length with pixels
    in [0, 1]; releases up to 0.2.2 did not store it.
    """

    largest_change: int
    largest_change_outside: int
    pixels_changed_outside: int
    psnr: float | None
    resized: bool = False
    l2: float | None = None


class Record(BaseModel):
    """`samples/<id>.json`. It is written last, so a sample is finished exactly when its record exists.

    A `failed` sample has no changed image to judge, and counts as a failed attack. Two kinds were never searched and
    are left out of the rates: the photograph or box of an `unreadable` one is at fault, and a `skipped` one is sound
    but beyond the protocol, the model or the memory.
    `verdicts` is keyed by the judge's name, followed by `+` and the defence where there is one.
    A record from before `saved` gets `wrong_sha256` if the file in its image's place contradicts its audit.
    `target_sha256` is the hash of the target's picture, and `killed_with_bytes` the memory of the job that was killed.
    """

    sample: Sample
    status: Status
    reason: str | None = None
    original: Original | None = None
    search: SearchLog | None = None
    audit: Audit | None = None
    saved: SavedImage | None = None
    wrong_sha256: str | None = None
    target_sha256: str | None = None
    killed_with_bytes: int | None = None
    verdicts: dict[str, Verdict] = {}

    @model_validator(mode="after")
    def _migrate(self) -> Self:
        """Releases up to 0.2.2 stored three kinds of unsearched sample under other statuses."""
        if self.status != "done" and any(words in (self.reason or "") for words in _NEVER_SEARCHED):
            self.status = "skipped"
        return self
