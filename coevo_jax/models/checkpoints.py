"""From a model's name, hub id or folder to its files on this machine."""

import dataclasses
import difflib
import hashlib
import itertools
import json
import re
from collections.abc import Callable, Sequence
from http import HTTPStatus
from pathlib import Path

import huggingface_hub

from coevo_jax.errors import InputError
from coevo_jax.models import pretrained
from coevo_jax.models.family import Family
from coevo_jax.models.registry import FAMILIES, NAMED
from coevo_jax.runs.records import ModelInfo
from coevo_jax.settings import Settings
from coevo_jax.support.files import file_hash, user_path

Accept = Callable[[Family], None]

_KINDS = "a checkpoint of " + " or ".join(
    family.title + " (as a judge)" * (not family.port) for family in FAMILIES.values()
)
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """A model's files. `source` is a hub id or an absolute path; `resolve(source, revision)` finds them again."""

    name: str
    family: Family
    folder: Path
    source: str
    revision: str
    longest_edge: int | None = None  # For a judge of a tiled family, in place of its processor's own.

    @property
    def info(self) -> ModelInfo:
        """What a run folder stores about it."""
        return ModelInfo(name=self.name, source=self.source, revision=self.revision, longest_edge=self.longest_edge)


def _require_searchable(family: Family) -> None:
    if not family.port:
        raise InputError(
            f"{'this model' if family.claims else family.title} can only judge, not be searched or converted: "
            "name it with --judge, "
            f"and take one of {', '.join(name for name, its in NAMED.items() if its.port)} as the model"
        )


def resolve(model: str, revision: str | None = None, accept: Accept = _require_searchable) -> Checkpoint:
    """Find `model`: a known name, a folder, `NAME=FOLDER` or a hub id. The hub is asked only for what its cache lacks.

    `accept` may refuse the model's family before any weights are fetched or read. By default it must be searchable.
    """
    name, equals, place = (part.strip() for part in model.partition("="))
    if (name := name.lower()) in NAMED:
        accept(NAMED[name])
        if equals:
            return _folder_under_name(name, place, revision)
        return _from_hub(NAMED[name].checkpoints[name], revision, accept)
    path = user_path(model)
    if model and path.is_dir():
        return _from_folder(path.resolve(), revision, accept)
    if path.is_file():
        raise InputError(f"{model} is a file: give the folder that holds config.json and the weights")
    if _HUB_ID.fullmatch(model):
        return _from_hub(model, revision, accept)
    guess = "".join(f" (did you mean {near}?)" for near in difflib.get_close_matches(name, NAMED, n=1))
    raise InputError(
        f"{model!r} is neither a known model nor a folder{guess}. "
        f"Give one of {', '.join(NAMED)}, a hub id, or a checkpoint's folder"
    )


def check_longest_edge(longest_edge: int | None, models: Sequence[Checkpoint]) -> None:
    """Refuse one that is out of range, or that none of the models would read."""
    Settings(longest_edge=longest_edge).checked()
    if longest_edge and not any(model.family.tiled for model in models):
        raise InputError("--longest-edge is for a model or a judge that cuts images into tiles, such as smolvlm-256m")


def _family_of(folder: Path) -> Family | None:
    """The family that config.json describes, if it is one of ours."""
    config = pretrained.read_config(folder)
    matching = (one for one in FAMILIES.values() if one.config_key in config or one.name == config.get("model_type"))
    return next(
        itertools.chain(matching, (one for one in FAMILIES.values() if one.claims and one.claims(config))), None
    )


def _family(folder: Path, source: str) -> Family:
    if not (family := _family_of(folder)):
        raise InputError(
            f"{source} is a model of type {pretrained.read_config(folder).get('model_type')!r}: give {_KINDS}"
        )
    return family


def _folder_under_name(name: str, place: str, revision: str | None) -> Checkpoint:
    """A folder's model under a known name, such as a copy that was downloaded on another machine."""

    def accept(family: Family) -> None:
        if family != NAMED[name]:
            raise InputError(f"{place} is a model of type {family.name!r}, so it cannot stand for {name}")

    if not (place and user_path(place).is_dir()):
        raise InputError(f"{place!r} is not a folder: after {name}= give the one that holds its config.json")
    return dataclasses.replace(_from_folder(user_path(place).resolve(), revision, accept), name=name)


def _from_folder(folder: Path, revision: str | None, accept: Accept) -> Checkpoint:
    pretrained.require_complete(folder, _family_of(folder), str(folder))
    accept(family := _family(folder, str(folder)))
    hashes = {name: file_hash(folder / name) for name in pretrained.small_files(folder, family)}
    hashes["weights"] = file_hash(weights := pretrained.weight_file(folder), remember=True)
    for shard in pretrained.shards(weights):
        hashes[str(shard.relative_to(folder))] = file_hash(shard, remember=True)
    digest = hashlib.sha256(json.dumps(hashes).encode()).hexdigest()[:40]
    if revision not in (None, digest):
        raise InputError(
            f"{folder} holds revision {digest}, not {revision}. "
            "A folder's revision is a digest of its files: restore them, or name the folder without a revision"
        )
    return Checkpoint(folder.name, family, folder, str(folder), digest)


def cached_snapshot(repo: str, revision: str | None) -> Path | None:
    """The folder of a hub model that is already downloaded whole."""
    config = huggingface_hub.try_to_load_from_cache(repo, "config.json", revision=revision)
    folder = Path(config).parent if isinstance(config, str) else None
    return folder if folder and not pretrained.lacking(folder, _family_of(folder)) else None


def _from_hub(repo: str, revision: str | None, accept: Accept) -> Checkpoint:
    name = next((name for name, family in NAMED.items() if family.checkpoints[name] == repo), repo)
    try:
        folder = cached_snapshot(repo, revision) or _download(repo, revision, accept)
    except InputError:
        raise
    except Exception as error:  # The hub's client raises its own errors, the system's and its HTTP library's.
        raise InputError(_download_failure(repo, revision, error)) from None
    pretrained.require_complete(folder, _family_of(folder), repo)
    accept(family := _family(folder, repo))
    return Checkpoint(name, family, folder, repo, folder.name)


def _download(repo: str, revision: str | None, accept: Accept) -> Path:
    """Fetch one commit's files, the weights last: a snapshot that has them is then complete."""
    if not (config := _fetch(repo, "config.json", revision) or _fetch(repo, pretrained.ADAPTER_FILES[0], revision)):
        raise InputError(
            f"{repo} has no config.json, or the hub's mirror does not hold it. "
            f"Give {_KINDS}, or {_offline_advice(repo)}"
        )
    folder = config.parent
    pretrained.refuse_adapter(folder, repo)
    accept(family := _family(folder, repo))
    for name in (pretrained.ADAPTER_FILES[0], pretrained.PROCESSOR, *pretrained.SMALL_FILES[1:], *family.more_files):
        _fetch(repo, name, folder.name)
    pretrained.refuse_adapter(folder, repo)
    for name in pretrained.weight_names(folder):
        if weights := _fetch(repo, name, folder.name):
            for shard in pretrained.shards(weights):
                _fetch(repo, shard.relative_to(folder).as_posix(), folder.name)
            break
    return folder


def _fetch(repo: str, name: str, revision: str | None) -> Path | None:
    """Download one file, if the model has it."""
    from huggingface_hub import errors  # Slow to import, unlike the package itself.

    try:
        return Path(huggingface_hub.hf_hub_download(repo, name, revision=revision))
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
        raise
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
        # For a missing file a mirror answers a plain 404, which the client wraps as a lost connection.
        answer = error if isinstance(error, errors.HfHubHTTPError) else error.__cause__
        if not isinstance(answer, errors.HfHubHTTPError) or answer.response.status_code != HTTPStatus.NOT_FOUND:
            raise
        return None


def _download_failure(repo: str, revision: str | None, error: Exception) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return f"{repo} is gated: ask for access on its hub page, then run `hf auth login`"
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return f"{repo} is neither a folder nor a model on the hub: check the spelling, or run `hf auth login`"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{repo} has no revision {revision}: give a branch, tag or commit from its hub page"
    cause = str(error.__cause__ or error).strip().partition("\n")[0][:300] or type(error).__name__
    return (
        f"cannot download {repo} ({cause}). "
        f"Check the connection, the free disk space and HF_HUB_OFFLINE, or {_offline_advice(repo)}"
    )


def _offline_advice(repo: str) -> str:
    return f"run `hf download {repo} --local-dir DIR` on another machine and give that folder in place of the name"
