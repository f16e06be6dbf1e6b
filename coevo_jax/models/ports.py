"""Converted checkpoints on disk, and building a port from one.

A converted checkpoint holds the tensors of the reference model, unchanged and under transformers' names. Constants
are folded when a port is built, so the stored form does not change when the ports are tuned.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp

from coevo_jax.errors import InputError
from coevo_jax.models.checkpoints import check_longest_edge, resolve
from coevo_jax.models.encoder import Encoder
from coevo_jax.models.family import Family
from coevo_jax.models.registry import FAMILIES
from coevo_jax.models.tokens import NameTokenizer
from coevo_jax.models.weight_cache import DamagedError, ensure_converted, read_manifest, read_tokenizer
from coevo_jax.models.weights import Weights


def _checkpointer() -> ocp.Checkpointer:
    """Each host reads by itself. Weights hardly compress, so they are stored as they are."""
    alone = ocp.options.MultiprocessingOptions(primary_host=jax.process_index(), active_processes={jax.process_index()})
    handler = ocp.PyTreeCheckpointHandler(use_compression=False, multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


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
        raise DamagedError(folder) from error


def build(
    family: Family, config: dict[str, Any], tensors: Mapping[str, np.ndarray], precision: str, language: bool = False
) -> Encoder:
    """A port whose products take operands of type `precision`. Its arrays are still on the host.

    A language model, which may be half of the weights, is built only with `language`.
    """
    weights = Weights(tensors, jnp.dtype(precision), jax.default_backend() == "cpu")
    return family.load("port")(weights, config, language)  # type: ignore[no-any-return]


def load(
    folder: Path, precision: str, language: bool = False, longest_edge: int | None = None
) -> tuple[Encoder, NameTokenizer]:
    """The port, on the host, and the tokenizer of a converted checkpoint."""
    return load_ports(folder, [precision], language, longest_edge)[0], read_tokenizer(folder)


def load_ports(
    folder: Path, precisions: Iterable[str], language: bool, longest_edge: int | None = None
) -> list[Encoder]:
    """A port for each precision, from one reading of the tensors. Only a tiled family reads `longest_edge`."""
    manifest, tensors = read_manifest(folder), load_tensors(folder)
    config = manifest.config | ({"longest_edge": longest_edge} if longest_edge else {})
    return [build(FAMILIES[manifest.family], config, tensors, one, language) for one in precisions]


def load_model(
    model: str,
    revision: str | None = None,
    precision: str = "float32",
    language: bool = False,
    longest_edge: int | None = None,
) -> tuple[Encoder, NameTokenizer]:
    """A model by name, hub id or folder, on JAX's default device, with its tokenizer. It is converted on first use."""
    if precision not in ("float32", "bfloat16"):
        raise InputError(f"precision must be float32 or bfloat16, not {precision!r}")
    check_longest_edge(longest_edge, [checkpoint := resolve(str(model), revision)])
    port, tokenizer = load(ensure_converted(checkpoint), precision, language, longest_edge)
    return jax.device_put(port), tokenizer
