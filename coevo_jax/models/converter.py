"""The child process that converts a checkpoint to Orbax, and checks the port against the reference on it."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
from tokenizers import Tokenizer

from coevo_jax.data.images import load_image, resize
from coevo_jax.demo import PHOTOGRAPH
from coevo_jax.errors import InputError
from coevo_jax.models import ports
from coevo_jax.models.checkpoints import resolve
from coevo_jax.models.encoder import Encoder
from coevo_jax.models.reference import load_reference
from coevo_jax.models.tokens import NameTokenizer
from coevo_jax.models.weight_cache import Manifest, read_manifest, write_manifest

TOLERANCE = 1e-4
_NAME = "tv set"  # Short enough for 16 text positions even at a token a letter, as with random weights.
_NOT_ARCHITECTURE = ("dtype", "transformers_version")


class Converter:
    """Loads a checkpoint, which refuses a missing or unexpected tensor, and converts it."""

    def __init__(self, source: str, revision: str | None = None) -> None:
        self.checkpoint = resolve(source, revision)
        self.reference = load_reference(self.checkpoint.family, self.checkpoint.folder)

    def convert(self, folder: str) -> float:
        """Write the converted checkpoint and return its error. The caller keeps other processes away from `folder`."""
        checkpoint, config = self.checkpoint, self.reference.port_config()
        partial = Path(f"{folder}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        try:
            ports.save_tensors(partial, {name: _narrow(values) for name, values in self.reference.tensors().items()})
            self.reference.tokenizer.backend_tokenizer.save(str(partial / "tokenizer.json"))
            tokenizer = NameTokenizer(partial / "tokenizer.json", checkpoint.family, config)
            port = ports.build(checkpoint.family, config, ports.load_tensors(partial), "float32", language=True)
            error = self._parity(port, tokenizer)
            if not error <= TOLERANCE:
                raise InputError(
                    f"the JAX port differs from PyTorch on the weights of {checkpoint.source} by {error:.1e}, and the "
                    f"limit is {TOLERANCE:.0e}. Nothing was stored: a search on it would not be a search on that model"
                )
            manifest = Manifest(
                family=checkpoint.family.name,
                source=checkpoint.source,
                revision=checkpoint.revision,
                config=config,
                parity=error,
            )
            write_manifest(partial, manifest)
            with tempfile.TemporaryDirectory(dir=partial.parent, ignore_cleanup_errors=True) as discarded:
                if Path(folder).exists():  # A damaged conversion is moved aside with one rename.
                    Path(folder).rename(Path(discarded) / "damaged")
                partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        return error

    def matches(self, folder: str) -> bool:
        """Whether `folder` holds this checkpoint's tensors, tokenizer and configuration, unchanged."""
        wanted, config = self.reference.tensors(), json.loads(json.dumps(self.reference.port_config()))
        try:
            manifest, stored = read_manifest(Path(folder)), ports.load_tensors(Path(folder))
            tokenizer = Tokenizer.from_file(str(Path(folder) / "tokenizer.json"))
            ports.build(
                self.checkpoint.family, manifest.config, stored, "float32", language=True
            )  # No setting is missing.
            return (
                stored.keys() == wanted.keys()
                and all(np.array_equal(stored[name], wanted[name]) for name in wanted)
                and tokenizer.to_str() == self.reference.tokenizer.backend_tokenizer.to_str()
                and _agree(manifest.config, config)
            )
        except MemoryError:
            raise
        except Exception:  # Damage shows as errors of many kinds.
            return False

    def _parity(self, port: Encoder, tokenizer: NameTokenizer) -> float:
        """The worst error among the image's features, a name's vector and the task heads."""
        pixels = resize(load_image(PHOTOGRAPH), port.size, port.size).astype(np.float32) / 255
        (ids,), (attention_mask,) = tokenizer([_NAME])
        reference, batch, text = self.reference, torch.from_numpy(pixels).permute(2, 0, 1)[None], ids[attention_mask]
        heads = reference.probe(batch, _NAME, text.tolist())
        theirs = [reference.image_features(batch)[0], reference.text_vector(_NAME), *heads]

        def ours(port: Encoder, pixels: jax.Array) -> list[jax.Array]:
            hidden, vector = port.trunk(pixels), port.embed(ids, attention_mask)
            outputs = [port.features(hidden), vector, *port.probe(hidden, vector, text)]
            # The reference leaves out the logits of words that were never trained.
            return [output[..., : wanted.shape[-1]] for output, wanted in zip(outputs, theirs, strict=True)]

        return float(np.max(list(map(relative_error, jax.jit(ours)(port, pixels), theirs))))


def relative_error(ours: Any, theirs: Any) -> float:
    """The norm of the difference over the norm of the reference."""
    ours, theirs = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
    return float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))


def _agree(stored: dict[str, Any], fresh: dict[str, Any]) -> bool:
    """Whether the settings that both state are equal. Releases of transformers add and drop others."""
    return all(
        _agree(stored[key], fresh[key]) if isinstance(fresh[key], dict) else stored[key] == fresh[key]
        for key in stored.keys() & fresh.keys()
        if not key.startswith("_") and key not in _NOT_ARCHITECTURE and fresh[key] is not None
    )


def _narrow(values: np.ndarray) -> np.ndarray:
    """Half the size, where that loses nothing."""
    with np.errstate(over="ignore"):
        half = values.astype(np.float16)
    return half if np.array_equal(half, values) else values
