"""Converted checkpoints on disk, and building a port from one.

A converted checkpoint holds every tensor of the makers' model, unchanged and under transformers' names. Constants
are folded when a port is built, so the stored form does not change when the ports are tuned.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from tokenizers import Tokenizer

from coevo_jax.converted import read_manifest
from coevo_jax.errors import InputError
from coevo_jax.models.encoder import Encoder
from coevo_jax.models.florence2 import Florence2
from coevo_jax.models.owlvit import OwlVit
from coevo_jax.models.weights import Weights

_PORTS = {"florence2": Florence2, "owlvit": OwlVit}


def _checkpointer() -> ocp.Checkpointer:
    # Weights hardly compress, and unpacking them would double the time to load.
    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler(use_compression=False))


def save_tensors(folder: Path, tensors: Mapping[str, np.ndarray]) -> None:
    """Write the Orbax checkpoint of a converted model."""
    _checkpointer().save(folder.resolve() / "tensors", dict(tensors))


def load_tensors(folder: Path) -> dict[str, np.ndarray]:
    """Read it back."""
    try:
        return dict(_checkpointer().restore(folder.resolve() / "tensors"))
    except MemoryError:
        raise
    except Exception as error:  # Orbax raises plain exceptions too.
        raise InputError(f"the converted weights in {folder} are damaged: delete that folder to convert again") from error


def build(family: str, config: dict[str, Any], tensors: Mapping[str, np.ndarray], precision: str) -> Encoder:
    """A port whose products take operands of type `precision`. Its arrays are still on the host."""
    # XLA's fast bfloat16 product on a CPU wants the matrix in one orientation, so the backward pass gets a copy.
    transposes = precision == "bfloat16" and jax.default_backend() == "cpu"
    return _PORTS[family](Weights(tensors, jnp.dtype(precision), transposes), config)


def load(folder: Path, precision: str) -> tuple[Encoder, Tokenizer]:
    """The port and the tokenizer of a converted checkpoint."""
    manifest = read_manifest(folder)
    model = build(manifest.family, manifest.config, load_tensors(folder), precision)
    return model, Tokenizer.from_file(str(folder / "tokenizer.json"))
