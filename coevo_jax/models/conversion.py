"""A makers' checkpoint to Orbax, checked against the makers' model on those very weights."""

import shutil
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch

from coevo_jax import makers
from coevo_jax.checkpoints import resolve
from coevo_jax.converted import Manifest
from coevo_jax.data.images import load_image, resize
from coevo_jax.demo import PHOTOGRAPH
from coevo_jax.errors import InputError
from coevo_jax.makers.features import detections, image_features, language_logits, text_vector
from coevo_jax.models import store
from coevo_jax.models.tokens import NameTokenizer

TOLERANCE = 1e-4
_NAME = "tv set"  # Short enough for OWL-ViT's 16 positions even at a token a letter, as with random weights.
_TIED = ("embed_tokens.weight", "lm_head.weight")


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
            (partial / "model.json").write_text(manifest.model_dump_json(indent=2), encoding="utf-8")
            partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        return error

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
    """The model's tensors, with the tied word embeddings once."""
    return {name: values.numpy() for name, values in original.model.state_dict().items() if not name.endswith(_TIED)}


def _narrow(values: np.ndarray) -> np.ndarray:
    """Half the size, where that loses nothing."""
    with np.errstate(over="ignore"):
        half = values.astype(np.float16)
    return half if np.array_equal(half, values) else values
