"""Where converted weights are kept, and converting them on first use. Imports neither JAX nor PyTorch."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock
from pydantic import BaseModel

from coevo_jax.checkpoints import Checkpoint, Family, cache_dir
from coevo_jax.errors import InputError
from coevo_jax.models.tokens import NameTokenizer
from coevo_jax.processes.parent import Child

FORMAT_VERSION = 1
_CHECKOUT_WEIGHTS = Path(__file__).resolve().parents[1] / "weights"


class Manifest(BaseModel):
    """`model.json` of a converted checkpoint. `parity` is the relative error that its conversion measured."""

    format_version: int = FORMAT_VERSION
    family: Family
    source: str
    revision: str
    config: dict[str, Any]
    parity: float


def read_manifest(folder: Path) -> Manifest:
    """The description of a converted checkpoint."""
    try:
        manifest = Manifest.model_validate_json((folder / "model.json").read_bytes())
    except (OSError, ValueError):
        raise InputError(
            f"the converted weights in {folder} are damaged: delete that folder to convert again"
        ) from None
    if manifest.format_version > FORMAT_VERSION:
        raise InputError(f"{folder} was converted by a newer release: upgrade coevo_jax")
    return manifest


def read_tokenizer(folder: Path) -> NameTokenizer:
    """The tokenizer of a converted checkpoint."""
    manifest = read_manifest(folder)
    return NameTokenizer(folder / "tokenizer.json", manifest.family, manifest.config)


def weights_dir() -> Path:
    """`weights/` in a checkout, unless COEVO_CACHE is set; otherwise a folder of the user's cache."""
    in_checkout = (_CHECKOUT_WEIGHTS.parent / "pyproject.toml").is_file() and _CHECKOUT_WEIGHTS.is_dir()
    return _CHECKOUT_WEIGHTS if in_checkout and not os.environ.get("COEVO_CACHE") else cache_dir() / "weights"


def ensure_converted(checkpoint: Checkpoint, say: Callable[[str], None] = lambda line: None) -> Path:
    """The folder of the checkpoint's converted weights. It exists only once they have passed the parity check."""
    folder = weights_dir() / f"{checkpoint.family}-{checkpoint.revision}"
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{folder}.lock"):
        if not folder.exists():
            say(f"Converting {checkpoint.name} for JAX; this happens once")
            arguments = {"source": checkpoint.source, "revision": checkpoint.revision}
            # On the CPU, where float32 means float32 and the two libraries do not compete for a card.
            environment = {"JAX_PLATFORMS": "cpu"}
            target = "coevo_jax.models.conversion:Converter"
            with Child(target, arguments, title="the conversion", environment=environment) as converter:
                error = converter.call("convert", {"folder": str(folder)})
            say(f"Its features match PyTorch's to {error:.1e}; stored in {folder}")
    return folder
