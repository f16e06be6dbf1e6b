"""All that is particular to one kind of model, as a record. docs/architecture.md says how to add one."""

import dataclasses
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from coevo_jax.tasks import Task


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Family:
    """Its parts are named as `MODULE:NAME` and imported on use, since no process needs both JAX's and PyTorch's.

    Attributes:
        name: The `model_type` in its checkpoints' config.json.
        config_key: For checkpoints that state no type, a key that only their config.json has.
        claims: For a family of many types: whether a config.json that no other family has is one of them.
        checkpoints: The hub id for each name that `--model` and `--judge` take.
        files: What a checkpoint needs beside config.json and the weights. None is an image processor and a tokenizer.
        more_files: Those that change its answers if a checkpoint has them, beside the usual ones.
        query: The text that stands for an object's name.
        query_length: The tokens that queries are padded to. None is all that the text side takes.
        pixel_std: The mean of what its usual processor divides by, for stating a budget before any model is loaded.
        tiled: Whether its processor cuts an image into tiles, after scaling it to a `--longest-edge`.
        judge: Has `answer(pixels, question) -> Answers`. It is made from the `reference`, from a bridge's
            child process, or else from the checkpoint's folder.
        reference: A `Reference`: the model in transformers. A family without one only judges.
        bridged: Whether its model runs under a Python of its own.
        port: An `Encoder`: the model in JAX, with its preprocessor.
        goal: A `Goal`: its tasks as margins and losses. Without one, only losses on features can search it.
        random_weights: A mapping from names to functions that give `CheckpointParts`, for the benchmark.
    """

    name: str
    title: str
    config_key: str | None = None
    claims: Callable[[dict[str, Any]], bool] | None = None
    checkpoints: Mapping[str, str] = dataclasses.field(default_factory=dict)
    files: Sequence[str] | None = None
    more_files: Sequence[str] = ()
    tasks: Sequence[Task]
    query: str = "{}"
    query_length: int | None = None
    pixel_std: float | None = None
    tiled: bool = False
    judge: str
    reference: str | None = None
    bridged: bool = False
    port: str | None = None
    goal: str | None = None
    random_weights: str | None = None

    def load(self, part: Literal["judge", "reference", "port", "goal", "random_weights"]) -> Any:
        """Import one of its parts."""
        return pkgutil.resolve_name(getattr(self, part))
