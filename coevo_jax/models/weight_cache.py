"""Where converted weights are kept, checking them, and converting on first use. Imports neither JAX nor PyTorch."""

import atexit
import contextlib
import functools
import json
import os
import tempfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from coevo_jax.errors import InputError
from coevo_jax.models.checkpoints import Checkpoint
from coevo_jax.models.registry import FAMILIES
from coevo_jax.models.tokens import NameTokenizer
from coevo_jax.support.files import cache_dir, read_memo, write_memo, write_text
from coevo_jax.support.locks import locked
from coevo_jax.support.parent import Child

FORMAT_VERSION = 1
_BLOCK = 1 << 20
_CHECKOUT_WEIGHTS = Path(__file__).resolve().parents[2] / "weights"


class Manifest(BaseModel):
    """`model.json` of a converted checkpoint.

    Attributes:
        parity: The relative error that its conversion measured.
        checksums: The CRC-32 of each of its files. The entry of model.json covers the other keys.
    """

    format_version: int = FORMAT_VERSION
    family: str
    source: str
    revision: str
    config: dict[str, Any]
    parity: float
    checksums: dict[str, str] = {}


class DamagedError(InputError):
    def __init__(self, folder: Path | str) -> None:
        super().__init__(f"the converted weights in {folder} are damaged: delete that folder to convert again")


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Finish a converted checkpoint whose other files are written."""
    path = folder / "model.json"
    write_text(path, manifest.model_dump_json())
    manifest = manifest.model_copy(update={"checksums": _checksums(folder, _files(folder))})
    write_text(path, manifest.model_dump_json(indent=2))


def read_manifest(folder: Path) -> Manifest:
    try:
        manifest = Manifest.model_validate_json((folder / "model.json").read_bytes())
    except (OSError, ValueError):
        raise DamagedError(folder) from None
    if manifest.format_version > FORMAT_VERSION:
        raise InputError(f"{folder} was converted by a newer release: upgrade coevo_jax")
    return manifest


def read_tokenizer(folder: Path) -> NameTokenizer:
    manifest = read_manifest(folder)
    return NameTokenizer(folder / "tokenizer.json", FAMILIES[manifest.family], manifest.config)


def weights_dir() -> Path:
    """`weights/` in a checkout, unless COEVO_CACHE is set; otherwise a folder of the user's cache."""
    in_checkout = (_CHECKOUT_WEIGHTS.parent / "pyproject.toml").is_file() and _CHECKOUT_WEIGHTS.is_dir()
    return _CHECKOUT_WEIGHTS if in_checkout and not os.environ.get("COEVO_CACHE") else cache_dir() / "weights"


def ensure_converted(checkpoint: Checkpoint, inform: Callable[[str], None] = lambda line: None) -> Path:
    """The folder of the checkpoint's converted weights, which have passed the parity check and are undamaged."""
    folder = weights_dir() / f"{checkpoint.family.name}-{checkpoint.revision}"
    manifest = _own_manifest(folder, checkpoint)
    if manifest and (_intact(folder, manifest) if manifest.checksums else _matches_source(folder, checkpoint, inform)):
        return folder
    damaged = f"the converted weights in {folder} are damaged" if folder.exists() else None
    with contextlib.suppress(OSError):
        folder.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(folder.parent, os.W_OK):
        inform(f"{folder.parent} cannot be written, so each start converts again. To keep the result, set COEVO_CACHE")
        folder = Path(_temporary_folder().name) / folder.name
    with locked(Path(f"{folder}.lock"), wait=True):
        if (manifest := _own_manifest(folder, checkpoint)) and _intact(folder, manifest):
            return folder  # Another process has just converted it.
        reason = f" again: {damaged}" if damaged else "; this happens once"
        inform(f"Converting {checkpoint.name} for JAX{reason}")
        error = _ask_converter(checkpoint, "convert", folder)
        inform(f"Its features match PyTorch's to {error:.1e}; stored in {folder}")
    return folder


@functools.cache
def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    """It is deleted when this process ends."""
    folder = tempfile.TemporaryDirectory(prefix="coevo_jax-")
    atexit.register(folder.cleanup)
    return folder


def _ask_converter(checkpoint: Checkpoint, method: str, folder: Path) -> Any:
    arguments = {"source": checkpoint.source, "revision": checkpoint.revision}
    # On the CPU, where float32 means float32 and the two libraries do not compete for a card.
    environment = {"JAX_PLATFORMS": "cpu"}
    target = "coevo_jax.models.converter:Converter"
    with Child(target, arguments, title="the conversion", environment=environment) as converter:
        return converter.call(method, {"folder": str(folder)})


def _own_manifest(folder: Path, checkpoint: Checkpoint) -> Manifest | None:
    """The folder's manifest, if it can be read and describes this checkpoint."""
    try:
        manifest = read_manifest(folder)
    except DamagedError:
        return None
    return manifest if (manifest.family, manifest.revision) == (checkpoint.family.name, checkpoint.revision) else None


def _intact(folder: Path, manifest: Manifest) -> bool:
    """Whether the manifest has checksums, and the files match them."""
    try:
        return _checksums(folder, {"model.json", *manifest.checksums}) == manifest.checksums
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return False


def _matches_source(folder: Path, checkpoint: Checkpoint, inform: Callable[[str], None]) -> bool:
    """Compare weights that have no checksums with their checkpoint. The cache remembers the bytes that passed."""
    content = json.dumps(_checksums(folder, _files(folder)))
    if read_memo(content):
        return True
    inform(f"Comparing the converted weights in {folder} with {checkpoint.name}, because they have no checksums")
    if not _ask_converter(checkpoint, "matches", folder):
        return False
    write_memo(content, content)
    return True


def _files(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _checksums(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """Unlike `file_hash` this reads the bytes each time, since a failing disk changes them but not a file's dates.

    CRC-32 is enough against accidents, and keeps up with the disk.
    """
    checksums = {}
    for name in names:
        crc = 0
        with (folder / name).open("rb") as file:
            if name == "model.json":
                crc = zlib.crc32(json.dumps(json.load(file) | {"checksums": None}, sort_keys=True).encode())
            while block := file.read(_BLOCK):
                crc = zlib.crc32(block, crc)
        checksums[name] = f"{crc:08x}"
    return checksums
