"""All that is settled and checked before a run writes anything."""

import dataclasses
from collections.abc import Container
from pathlib import Path
from typing import Any

from coevo_jax.data.images import load_image
from coevo_jax.data.samples import Dataset, absolute
from coevo_jax.data.targets import with_target_pictures
from coevo_jax.defences import apply, draws, is_own
from coevo_jax.errors import InputError
from coevo_jax.hosts import Hosts
from coevo_jax.models import checkpoints
from coevo_jax.models.weight_cache import ensure_converted, read_tokenizer
from coevo_jax.pipeline.judging import (
    OneOrMore,
    check_defences,
    register_defences,
    resolve_judges,
)
from coevo_jax.runs import resuming
from coevo_jax.runs.folder import RunFolder, check_available
from coevo_jax.runs.records import ModelInfo, Origin, RunInfo, versions
from coevo_jax.settings import MAX_MARGIN, Settings, option
from coevo_jax.support import logs
lazy from coevo_jax import methods


@dataclasses.dataclass(frozen=True)
class CheckedRun:
    """A run that can start. Its settings leave nothing open, and `weights` are converted."""

    dataset: Dataset
    settings: Settings
    info: RunInfo
    weights: Path | None
    judges: list[checkpoints.Checkpoint]
    defences: list[str]


def check_run(
    dataset: Dataset,
    settings: Settings,
    out: Path,
    judges: OneOrMore,
    defences: OneOrMore,
    hosts: Hosts,
    chosen: Container[str],
) -> CheckedRun:
    """Takes the arguments of `execute`. The quick checks come before the first download."""
    defences = check_defences(defences)
    settings = resuming.as_begun(out, settings)
    method = methods.build(settings)
    for defence in defences:
        _try_defence(defence, dataset, settings)
    hosts.check()
    if method.wants_picture:
        dataset = with_target_pictures(dataset, settings.target_image, logs.note)
    if hosts.host == 0:
        stored = stored_settings(settings, method)
        del stored["longest_edge"]  # Only the model can tell whether that is the search's.
        check_available(out, stored)
    judging = resolve_judges(judges, None)
    checkpoint: Any = None  # Beside an own encoder, --model only judges, and is not fetched if others do.
    if not (method.encoder and judges):
        checkpoint = checkpoints.resolve(settings.model, settings.revision)
    if reason := refusal(settings, method, checkpoint):
        raise InputError(f"--method {reason}")
    checkpoints.check_longest_edge(settings.longest_edge, list(filter(None, (checkpoint, *judging))))
    weights = None if method.encoder else ensure_converted(checkpoint, logs.note)
    if weights and len(dataset.samples) == 1:
        read_tokenizer(weights)([dataset.samples[0].source, dataset.samples[0].target])  # Refuses an overlong name.
    searched, models = searched_model(settings, method, checkpoint), judging if judges else [checkpoint]
    settings = with_margin(settings, transfer=any(judge.revision != searched.revision for judge in models))
    info = RunInfo(
        settings=stored_settings(for_search(settings, method, checkpoint), method),
        model=searched,
        method_code=methods.code_digest(settings.method),
        unused=[name for name in methods.unused(settings, method) if name != "seed" or not any(map(draws, defences))],
        versions=versions(),
        origin=Origin(
            dataset=dataset.path,
            limit=dataset.limit,
            target_image=absolute(settings.target_image) if settings.target_image else None,
            judges=[judge.source for judge in judging],
            chosen=[name for name in vars(settings) if name in chosen],
        ),
    )
    if idle := [option(name) for name in info.unused or () if name in chosen]:
        logs.note(f"Ignored, since it changes nothing in this search with {settings.method}: {', '.join(idle)}")
    return CheckedRun(dataset, settings, info, weights, models, defences)


def record_start(folder: RunFolder, run: CheckedRun, command: list[str] | None) -> None:
    """Store how the run was started this time, and the defences that it is searched through."""
    info, now = folder.info, run.info
    if any(map(draws, run.defences)):  # Then these two decide the images, even where they did not without it.
        if info.settings.get("passes") != now.settings["passes"]:
            raise InputError(
                f"{folder.path} was begun with other --passes or --steps: repeat them for a random defence"
            )
        info.settings["seed"], info.unused = now.settings["seed"], now.unused
    register_defences(folder, run.defences)
    info.searched_through = list(dict.fromkeys([*info.searched_through, *run.defences]))
    chosen = list(dict.fromkeys([*info.origin.chosen, *now.origin.chosen]))
    info.origin = now.origin.model_copy(update={"command": command, "chosen": chosen})
    folder.save_info()


def stored_settings(settings: Settings, method: methods.Method) -> dict[str, Any]:
    """Checked settings as `run.json` holds them. The weights are compared by their revision, however they are named."""
    resolved = dataclasses.replace(
        settings,
        region=method.region,
        steps=method.steps(settings),
        recompute=method.recompute(settings),
        margin=(method.needs.stop_on_success and settings.margin) or 0.0,
        target_image=None,  # A sample keeps its own picture's path.
    )
    return {name: value for name, value in dataclasses.asdict(resolved).items() if name not in ("model", "revision")}


def for_search(settings: Settings, method: methods.Method, checkpoint: checkpoints.Checkpoint) -> Settings:
    """The settings without a longest edge that is meant only for the judges."""
    return (
        settings if not method.encoder and checkpoint.family.tiled else dataclasses.replace(settings, longest_edge=None)
    )


def with_margin(settings: Settings, *, transfer: bool) -> Settings:
    """The settings with the default of `margin`, which depends on whether another model is to judge."""
    default = MAX_MARGIN if transfer and not settings.smallest_epsilon else 0.0
    return dataclasses.replace(settings, margin=default if settings.margin is None else settings.margin)


def searched_model(settings: Settings, method: methods.Method, checkpoint: checkpoints.Checkpoint) -> ModelInfo:
    """The checkpoint, or a user's own encoder, which goes by its method's name and code."""
    if not method.encoder:
        return checkpoint.info
    return ModelInfo(name=settings.method, source=settings.method, revision=str(methods.code_digest(settings.method)))


def refusal(settings: Settings, method: methods.Method, checkpoint: checkpoints.Checkpoint) -> str | None:
    """Why the method cannot run on the model that it would search, if it cannot."""
    try:
        method.loss.require("own" if method.encoder else checkpoint.family.name)
    except InputError as error:
        return f"{settings.method} cannot run on {searched_model(settings, method, checkpoint).name}: {error}"
    return None


def _try_defence(defence: str, dataset: Dataset, settings: Settings) -> None:
    """Show a fault now, not after the undefended search."""
    if count := draws(defence):
        try:
            methods.build(its := methods.through(settings, defence)).steps(its)
        except InputError as error:
            raise InputError(f"--defence {defence} shares the passes among {count} draws, and then {error}") from None
    if is_own(defence):
        try:
            pixels = load_image(dataset.samples[0].image)
        except InputError:  # The search reports that.
            return
        apply(defence, pixels)
