"""The benchmark of a chat model that takes tiles: a step of `joint`, beside transformers' forward and backward pass."""

import dataclasses
from pathlib import Path
from typing import Any

from coevo_jax.errors import ChildError, InputError
from coevo_jax.hosts import compute_environment
from coevo_jax.models.checkpoints import Checkpoint
from coevo_jax.settings import Settings
from coevo_jax.support.parent import Child
from coevo_jax.support.progress import inform


def time_all(checkpoint: Checkpoint, weights: Path, settings: Settings, repeats: int, peer: bool) -> dict[str, Any]:
    """Ours by local passes, with those by whole ones as `exact`. Each side ends before the next: they are large."""
    ours = []
    for mode in ("box", "all"):
        inform(f"Timing JAX: joint, --recompute {mode}")
        its = dataclasses.asdict(dataclasses.replace(settings, recompute=mode))
        with _child("coevo_jax.benchmark.ours:StepTimer", "JAX", weights=str(weights), settings=its, count=1) as timer:
            ours.append(timer.call("steps", {"repeats": repeats}))
    theirs: dict[str, Any] = {"skipped": "--peer none"}
    if peer:
        inform("Timing PyTorch")
        model = {"source": checkpoint.source, "revision": checkpoint.revision, "longest_edge": settings.longest_edge}
        conditions = {"platform": ours[0]["hardware"]["platform"], "precision": ours[0]["precision"]}
        try:
            with _child("coevo_jax.benchmark.chat_baseline:ChatBaseline", "PyTorch", **model, **conditions) as baseline:
                theirs = baseline.call("steps", {"repeats": repeats})
        except (InputError, ChildError) as error:  # Our own figures are still worth having.
            theirs = {"skipped": str(error)}
    for figures in ours:
        ratio = None if "skipped" in theirs else theirs["seconds_per_step"] / figures["seconds_per_step"]
        figures |= {"peer": theirs, "speedup": ratio}
    return dict(ours[0]) | {"exact": ours[1]}


def _child(target: str, title: str, **arguments: Any) -> Child:
    return Child(target, arguments, title=title, environment=compute_environment())
