"""A makers' checkpoint to Orbax, checked against the makers' model on those very weights."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
from tokenizers import Tokenizer

from coevo_jax import makers
from coevo_jax.checkpoints import resolve
from coevo_jax.converted import Manifest, read_manifest, write_manifest
from coevo_jax.data.images import load_image, resize
from coevo_jax.demo import PHOTOGRAPH
from coevo_jax.errors import InputError
from coevo_jax.makers.features import detections, image_features, language_logits, text_vector
from coevo_jax.makers.florence2 import PROMPT_TABLE
from coevo_jax.models import store
from coevo_jax.models.tokens import NameTokenizer

TOLERANCE = 1e-4
_NAME = "tv set"  # Short enough for OWL-ViT's 16 positions even at a token a letter, as with random weights.
_NOT_ARCHITECTURE = ("dtype", "transformers_version")
_TIED = ("decoder.embed_tokens.weight", "lm_head.weight")
_NEVER_READ = "encoder.embed_tokens.weight"  # Florence-2 hands its encoder embeddings, not ids.


class Converter:
    """Loads a checkpoint, which refuses a missing or unexpected tensor, and converts it."""

    def __init__(self, source: str, revision: str | None = None) -> None:
        self.checkpoint = resolve(source, revision)
        self.original = makers.load(self.checkpoint)

    def convert(self, folder: str) -> float:
        """Write the converted checkpoint and return its error. The caller keeps other processes away from `folder`."""
        checkpoint, config = self.checkpoint, port_config(self.original)
        partial = Path(f"{folder}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        try:
            store.save_tensors(partial, {name: _narrow(values) for name, values in tensors(self.original).items()})
            self.original.tokenizer.backend_tokenizer.save(str(partial / "tokenizer.json"))
            tokenizer = NameTokenizer(partial / "tokenizer.json", checkpoint.family, config)
            port = store.build(checkpoint.family, config, store.load_tensors(partial), "float32", language=True)
            error = self._parity(port, tokenizer)
            if not error <= TOLERANCE:
                raise InputError(
                    f"the JAX port differs from PyTorch on the weights of {checkpoint.source} by {error:.1e}, and the "
                    f"limit is {TOLERANCE:.0e}. Nothing was stored: a search on it would not be a search on that model"
                )
            manifest = Manifest(
                family=checkpoint.family,
                source=checkpoint.source,
                revision=checkpoint.revision,
                config=config,
                parity=error,
            )
            write_manifest(partial, manifest)
            with tempfile.TemporaryDirectory(dir=partial.parent, ignore_cleanup_errors=True) as discarded:
                if Path(folder).exists():  # A damaged one, which leaves in one step.
                    Path(folder).rename(Path(discarded) / "damaged")
                partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        return error

    def matches(self, folder: str) -> bool:
        """Whether `folder` holds this checkpoint's tensors, tokenizer and configuration, unchanged."""
        wanted, config = tensors(self.original), json.loads(json.dumps(port_config(self.original)))
        try:
            manifest, stored = read_manifest(Path(folder)), store.load_tensors(Path(folder))
            tokenizer = Tokenizer.from_file(str(Path(folder) / "tokenizer.json"))
            store.build(manifest.family, manifest.config, stored, "float32", language=True)  # No setting is missing.
            return (
                stored.keys() == wanted.keys()
                and all(np.array_equal(stored[name], wanted[name]) for name in wanted)
                and tokenizer.to_str() == self.original.tokenizer.backend_tokenizer.to_str()
                and _agree(manifest.config, config)
            )
        except MemoryError:
            raise
        except Exception:  # Damage shows as errors of many kinds.
            return False

    def _parity(self, port: Any, tokenizer: NameTokenizer) -> float:
        """The worst error among the image's features, a name's vector and the task heads."""
        pixels = resize(load_image(PHOTOGRAPH), port.size, port.size).astype(np.float32) / 255
        (ids,), (real,) = tokenizer([_NAME])
        original, batch, text = self.original, torch.from_numpy(pixels).permute(2, 0, 1)[None], ids[real]
        theirs = [image_features(original, batch)[0], text_vector(original, _NAME)]
        if port.family == "owlvit":
            theirs += detections(original, batch, theirs[1][None])
        else:
            theirs.append(language_logits(original, batch, text.tolist(), text.tolist()))

        def ours(port: Any, pixels: jax.Array) -> list[jax.Array]:
            hidden, vector = port.trunk(pixels), port.embed(ids, real)
            if port.family == "owlvit":
                return [port.features(hidden), vector, port.logits(hidden, vector[None]), port.boxes(hidden)]
            logits = port.logits(hidden, text[None], real[real][None], text[None])
            return [port.features(hidden), vector, logits[0, :, : theirs[2].shape[1]]]

        return float(np.max(list(map(relative_error, jax.jit(ours)(port, pixels), theirs))))


def relative_error(ours: Any, theirs: Any) -> float:
    """The norm of the difference over the norm of the reference."""
    ours, theirs = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
    return float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))


def port_config(original: makers.Original) -> dict[str, Any]:
    """The model's configuration with its input's size and normalisation."""
    config = original.model.config.to_dict()
    return {key: config[key] for key in ("vision_config", "text_config")} | {
        "size": original.size,
        "mean": original.mean,
        "std": original.std,
    }


def tensors(original: makers.Original) -> dict[str, np.ndarray]:
    """The model's tensors. Of Florence-2's word tables, those that repeat the prompts' are left out."""
    state = original.model.state_dict()
    return {
        name: values.numpy()
        for name, values in state.items()
        if not name.endswith(_NEVER_READ) and not (name.endswith(_TIED) and torch.equal(values, state[PROMPT_TABLE]))
    }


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
