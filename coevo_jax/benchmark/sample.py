"""What both sides of the benchmark run on: one photograph, and weights that are real if they are at hand."""

import tempfile
from pathlib import Path

import numpy as np

from coevo_jax import demo
from coevo_jax.data.images import load_image, resize
from coevo_jax.data.samples import Box, Sample
from coevo_jax.models import checkpoints
from coevo_jax.models.registry import FAMILIES, NAMED
from coevo_jax.support.files import cache_dir
from coevo_jax.support.parent import Child

# COCO's usual size, and a box of a quarter of it that does not line up with the token grid.
_BOX = Box(150, 110, 320, 240)
SAMPLE = Sample(id="bench", image=demo.PHOTOGRAPH, box=_BOX, source="cat", target="dog", target_image=demo.PHOTOGRAPH)


def photograph() -> np.ndarray:
    """The demo's photograph at 640 x 480."""
    return resize(load_image(SAMPLE.image), 640, 480)


def weights_at_hand(model: str, revision: str | None) -> tuple[checkpoints.Checkpoint, bool]:
    """The checkpoint to time, and whether it is random. Speed does not depend on the values, so nothing is fetched."""
    name = model.lower()
    family = NAMED.get(name)
    if (
        not (family and family.random_weights)
        or revision
        or checkpoints.cached_snapshot(family.checkpoints[name], None)
    ):
        return checkpoints.resolve(model, revision), False
    return random_checkpoint(family.name, name.removesuffix("-ft")), True


def random_checkpoint(family: str, name: str) -> checkpoints.Checkpoint:
    """Random weights of a named shape, written on first use."""
    folder = cache_dir() / "random" / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with (
            tempfile.TemporaryDirectory(dir=folder.parent) as scratch,
            Child("coevo_jax.benchmark.sample:RandomWeightsWriter", {}, title="writing random weights") as writer,
        ):
            writer.call("write", {"family": family, "name": name, "folder": f"{scratch}/weights"})
            Path(scratch, "weights").rename(folder)
    return checkpoints.resolve(str(folder))


class RandomWeightsWriter:
    """Writes a named model's shapes from a child process, which keeps PyTorch out of the parent."""

    def write(self, family: str, name: str, folder: str) -> None:
        """`name` is one of the family's `random_weights`."""
        FAMILIES[family].load("random_weights")[name]().save(Path(folder))
