"""What both sides of the benchmark run on: one photograph, and weights that are real if they are at hand."""

import tempfile
from pathlib import Path

import numpy as np

from coevo_jax import checkpoints, demo
from coevo_jax.data.images import load_image, resize
from coevo_jax.data.samples import Box, Sample
from coevo_jax.processes.parent import Child

# COCO's usual size, and a box of a quarter of it that does not line up with the token grid.
SAMPLE = Sample(id="bench", image=demo.PHOTOGRAPH, box=Box(150, 110, 320, 240), source="cat", target="dog")


def photograph() -> np.ndarray:
    """The demo's photograph at 640 x 480."""
    return resize(load_image(SAMPLE.image), 640, 480)


def weights_at_hand(model: str, revision: str | None) -> tuple[checkpoints.Checkpoint, bool]:
    """The checkpoint to time, and whether it is random. Speed does not depend on the values, so nothing is fetched."""
    name = model.lower()
    if name not in checkpoints.MODELS or revision or checkpoints.cached_snapshot(checkpoints.MODELS[name], None):
        return checkpoints.resolve(model, revision), False
    return random_checkpoint(name.removesuffix("-ft")), True


def random_checkpoint(name: str) -> checkpoints.Checkpoint:
    """Random weights of one of `random_weights.SHAPES`, written on first use."""
    folder = checkpoints.cache_dir() / "random" / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with (
            tempfile.TemporaryDirectory(dir=folder.parent) as scratch,
            Child("coevo_jax.makers.random_weights:Writer", {}, title="writing random weights") as writer,
        ):
            writer.call("write", {"name": name, "folder": f"{scratch}/weights"})
            Path(scratch, "weights").rename(folder)
    return checkpoints.resolve(str(folder))
