"""A whole run from Python: check the input, search, judge and report."""

import dataclasses
import hashlib
import os
from collections.abc import Container, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from coevo_jax.data.datasets import read_dataset
from coevo_jax.data.images import as_pixels, load_image, save_png
from coevo_jax.data.samples import Dataset, absolute, check_box, make_sample, sample_id
from coevo_jax.data.targets import with_target_pictures
from coevo_jax.defences import apply, draws, is_own
from coevo_jax.errors import InputError
from coevo_jax.hosts import Hosts
from coevo_jax.judges.client import try_out
from coevo_jax.models import checkpoints
from coevo_jax.models.weight_cache import ensure_converted, read_tokenizer
from coevo_jax.pipeline.judging import (
    CleanAnswers,
    OneOrMore,
    check_defences,
    judge_all,
    register_defences,
    resolve_judges,
)
from coevo_jax.pipeline.supervisor import search_run, search_share
from coevo_jax.runs import resuming
from coevo_jax.runs.folder import LOG, RunFolder, check_available
from coevo_jax.runs.kills import Marks
from coevo_jax.runs.records import ModelInfo, Record, RunInfo, versions
from coevo_jax.scoring.summary import Summary
from coevo_jax.settings import MAX_MARGIN, GoalName, Settings, option
from coevo_jax.support import logs
from coevo_jax.support.progress import inform
lazy from coevo_jax import methods


@dataclasses.dataclass(frozen=True)
class Run:
    """A finished run: its folder and its rates."""

    folder: RunFolder
    summary: Summary

    @property
    def record(self) -> Record:
        """The first sample's log, audit and answers. `folder.records()` gives them all."""
        return self.folder.record(self.folder.dataset.samples[0].id)

    @property
    def image(self) -> np.ndarray:
        """The first sample's changed image, as it was saved and judged."""
        return load_image(self.folder.image_path(self.record.sample.id))


def attack(
    image: Path | str | Image.Image | np.ndarray,
    box: Iterable[float],
    source: str,
    target: str = "",
    *,
    out: Path | str,
    judges: OneOrMore = (),
    defences: OneOrMore = (),
    quiet: bool = False,
    verbose: bool = False,
    **settings: Any,
) -> Run:
    """Search one photograph for a change inside `box` (x, y, width, height) that turns `source` into `target`.

    `settings` are the fields of `Settings`. The searched model judges unless `judges` names others, or "none".
    The run goes to the folder `out`; the same call again resumes it, or returns it if it is finished.
    """
    checked = Settings(**settings).checked()
    dataset, pixels = one_image(image, box, source, target, out, checked.goal)
    run = execute(
        dataset, checked, out, judges, defences, quiet=quiet, verbose=verbose, chosen=settings, unsaved=pixels
    )
    assert run is not None
    return run


def attack_dataset(
    dataset: Path | str,
    *,
    out: Path | str,
    limit: int | None = None,
    judges: OneOrMore = (),
    defences: OneOrMore = (),
    quiet: bool = False,
    verbose: bool = False,
    **settings: Any,
) -> Run:
    """As `attack`, for each sample of a CrossVLAD folder or a CSV file, or for its first `limit`."""
    checked = Settings(**settings).checked()
    samples = read_dataset(Path(dataset), limit, checked.goal)
    run = execute(samples, checked, out, judges, defences, quiet=quiet, verbose=verbose, chosen=settings)
    assert run is not None
    return run


def one_image(
    image: Path | str | Image.Image | np.ndarray,
    box: Iterable[float],
    source: str,
    target: str,
    out: Path | str,
    goal: GoalName = "target",
) -> tuple[Dataset, np.ndarray | None]:
    """A checked data set of one sample. An image that is no file comes back too, to be stored in the run folder."""
    if isinstance(image, str | os.PathLike):
        sample = make_sample(sample_id(image), image, box, source, target, goal=goal)
        pixels, unsaved = load_image(sample.image), None
    else:
        pixels = unsaved = as_pixels(image)
        name = f"image-{hashlib.sha256(str(pixels.shape).encode() + pixels.tobytes()).hexdigest()[:12]}"
        sample = make_sample(name, Path(out) / "originals" / f"{name}.png", box, source, target, goal=goal)
    check_box(sample.box, pixels.shape[1], pixels.shape[0])
    return Dataset(samples=[sample]), unsaved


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


def execute(
    dataset: Dataset,
    settings: Settings,
    out: Path | str,
    judges: OneOrMore,
    defences: OneOrMore,
    hosts: Hosts = Hosts(),  # noqa: B008
    *,
    quiet: bool = False,
    verbose: bool = False,
    chosen: Container[str] = (),
    unsaved: np.ndarray | None = None,
    known: CleanAnswers | None = None,
) -> Run | None:
    """Run checked settings on a data set. Hosts other than 0 only search, and return None.

    `chosen` names the settings that the user gave, who is told of those among them that change nothing.
    """
    with logs.recording(quiet=quiet, verbose=verbose) as log:
        out, defences = absolute(out), check_defences(defences)
        settings = resuming.as_begun(out, settings)
        method = methods.build(settings)
        for defence in defences:
            _try_defence(defence, dataset, settings)
        hosts.check()
        if method.wants_picture:
            dataset = with_target_pictures(dataset, settings.target_image, log.note)
        if hosts.host == 0:
            check_available(out, stored_settings(settings, method))
        judging = resolve_judges(judges, None)
        checkpoint: Any = None  # Beside an own encoder, --model only judges, and is not fetched if others do.
        if not (method.encoder and judges):
            checkpoint = checkpoints.resolve(settings.model, settings.revision)
        if reason := refusal(settings, method, checkpoint):
            raise InputError(f"--method {reason}")
        checkpoints.check_longest_edge(settings.longest_edge, list(filter(None, (checkpoint, *judging))))
        weights = None if method.encoder else ensure_converted(checkpoint, log.note)
        if weights and len(dataset.samples) == 1:
            read_tokenizer(weights)([dataset.samples[0].source, dataset.samples[0].target])  # Refuses an overlong name.
        searched, models = searched_model(settings, method, checkpoint), judging if judges else [checkpoint]
        settings = with_margin(settings, transfer=any(judge.revision != searched.revision for judge in models))
        info = RunInfo(
            settings=stored_settings(settings, method),
            model=searched,
            method_code=methods.code_digest(settings.method),
            unused=[
                name for name in methods.unused(settings, method) if name != "seed" or not any(map(draws, defences))
            ],
            versions=versions(),
        )
        if idle := [option(name) for name in info.unused or () if name in chosen]:
            log.note(f"Ignored, since it changes nothing in this search with {settings.method}: {', '.join(idle)}")
        if hosts.host:
            search_share(out, weights, info, hosts, Marks(out), None, None, quiet=quiet)
            for defence in defences:
                marks = Marks(RunFolder(out).through(defence).results)
                search_share(out, weights, info, hosts, marks, None, defence, quiet=quiet)
            return None
        with resuming.start(out, info, dataset) as folder:
            log.keep_in(out / LOG)
            if unsaved is not None and not dataset.samples[0].image.exists():
                save_png(dataset.samples[0].image, unsaved)
            left, total = len(folder.pending()), len(folder.dataset.samples)
            if left < total:
                inform(f"Resuming {out}: {total - left:,} of {total:,} already searched", quiet)
            if not left:
                inform(folder.info.execution["budget"], quiet)
            for judge in judging if left else ():
                try_out(judge)
            register_defences(folder, defences)
            folder.info.searched_through = list(dict.fromkeys([*folder.info.searched_through, *defences]))
            folder.save_info()
            for part in map(folder.through, (None, *defences)):
                search_run(part, weights, info, hosts, quiet=quiet)
            return Run(folder, judge_all(folder, models, defences, quiet=quiet, known=known))
