"""`run --config`: a stored run as the options that repeat it."""

import dataclasses
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from coevo_jax.defences import is_own as is_own_defence
from coevo_jax.errors import InputError
from coevo_jax.pipeline.judging import is_own
from coevo_jax.runs.folder import RunFolder, read_info
from coevo_jax.runs.records import RunInfo
from coevo_jax.settings import Settings, option

_ONE_PHOTOGRAPH = ("image", "box", "source", "target")
# A stored value no longer applies once one of these options is given.
_REPLACED_BY = {
    "revision": ("model",),
    "passes": ("steps",),
    "epsilon": ("norm",),
    "dataset": ("image",),
    "limit": ("image",),
    **dict.fromkeys(_ONE_PHOTOGRAPH, ("dataset", "image")),
}
# The same, unless the user had chosen the value: otherwise it was worked out from these.
_DERIVED_FROM = {
    "region": ("method",),
    "step_size": ("epsilon", "norm"),
    "recompute": ("method", "protocol", "region", "passes", "steps"),
    "margin": ("method", "judge", "smallest_epsilon"),
}


def stored_options(path: Path, given: Mapping[str, Any]) -> list[str]:
    """The command-line words for all that the run at `path` stores, but the options `given`, and what follows them."""
    file = path / "run.json" if path.is_dir() else path
    info = read_info(file)
    if "method" not in info.settings:
        raise InputError(f"{file} is of another tool's images, so it has no search to repeat")
    values = _search(info) | _judging(info)
    if not ("dataset" in given or "image" in given):
        values |= _samples(info, file)
    elif "image" not in given:
        values["limit"] = info.origin.limit

    # To state a stored value again changes nothing, and nor does leaving the judging for later.
    same = values | ({"model": given.get("model")} if info.model and given.get("model") == info.model.name else {})
    changed = {name for name, value in given.items() if value not in (same.get(name), ["none"])}
    changed |= given.keys() & {"dataset", "image"}

    def is_kept(name: str) -> bool:
        derived = () if name in info.origin.chosen else _DERIVED_FROM.get(name, ())
        return name not in given and changed.isdisjoint((*_REPLACED_BY.get(name, ()), *derived))

    if (
        given.get("judge", values["judge"]) != values["judge"] and not info.settings["longest_edge"]
    ):  # Any was for the stored judges.
        del values["longest_edge"]
    kept = {name: value for name, value in values.items() if is_kept(name)}
    _refuse_code(kept, file)
    return [word for name, value in kept.items() for word in _words(option(name), value)]


def _search(info: RunInfo) -> dict[str, Any]:
    known = {field.name for field in dataclasses.fields(Settings)}
    if unknown := sorted(info.settings.keys() - known):
        raise InputError(f"this release has no setting {', '.join(unknown)}: mend the file, or upgrade coevo_jax")
    values = info.settings | {"target_image": info.origin.target_image}
    for name in "epsilon", "step_size":
        if values.get(name) == 1 and (name, values.get("norm")) != ("epsilon", "l2"):
            values[name] = "255/255"  # A bare 1 would be taken for grey levels, and refused.
    if values.get("passes"):
        values.pop("steps", None)  # What those paid for.
    if info.model and info.model.revision != info.method_code:  # Otherwise the method has an encoder of its own.
        values |= {"model": info.model.source, "revision": info.model.revision}
    return values


def _judging(info: RunInfo) -> dict[str, Any]:
    judges = list(dict.fromkeys([*info.origin.judges, *(judge.source for judge in info.judges.values())]))
    only_itself = info.model and judges == [info.model.source]
    edges = (info.settings["longest_edge"], *(judge.longest_edge for judge in info.judges.values()))
    edge = next(filter(None, edges), None)
    return {"judge": [] if only_itself else judges, "defence": info.searched_through, "longest_edge": edge}


def _samples(info: RunInfo, file: Path) -> dict[str, Any]:
    if info.origin.dataset:
        return {"dataset": info.origin.dataset, "limit": info.origin.limit}
    if (file.parent / "inputs.json").exists() and len(samples := RunFolder(file.parent).dataset.samples) == 1:
        return {name: getattr(samples[0], name) or None for name in _ONE_PHOTOGRAPH}
    raise InputError(f"{file} does not say which samples it had: add --dataset or --image")


def _refuse_code(values: dict[str, Any], file: Path) -> None:
    """A file never chooses code to run."""
    tests = {"method": lambda name: ":" in name, "judge": is_own, "defence": is_own_defence}
    for name, is_code in tests.items():
        names = value if isinstance(value := values.get(name, []), list) else [str(value)]
        if any(map(is_code, names)):
            raise InputError(f"{file} names code of its own. If you trust it, add {shlex.join([option(name), *names])}")


def _words(name: str, value: Any) -> list[str]:
    if isinstance(value, list):
        return [f"{name}={one}" for one in value]
    if isinstance(value, tuple):
        return [name, *map(str, value)]
    return [] if value is None or value is False else [name if value is True else f"{name}={value}"]
