"""Judging and scoring a run again, or images that another tool made."""

import shlex
from pathlib import Path
from typing import Literal

from coevo_jax.data.datasets import read_dataset
from coevo_jax.data.samples import absolute
from coevo_jax.defences import is_own as is_own_defence
from coevo_jax.errors import InputError
from coevo_jax.models.checkpoints import Checkpoint, check_longest_edge
from coevo_jax.pipeline import importing
from coevo_jax.pipeline.judging import (
    OneOrMore,
    check_defences,
    is_own,
    judge_all,
    resolve_judge,
    resolve_judges,
)
from coevo_jax.runs import matching, resuming
from coevo_jax.runs.folder import LOG, RunFolder, check_available, lock
from coevo_jax.runs.records import RunInfo, versions
from coevo_jax.scoring.summary import Summary
from coevo_jax.settings import Settings
from coevo_jax.support import logs


def evaluate_run(
    run: Path | str,
    judges: OneOrMore = (),
    *,
    revision: str | None = None,
    defences: OneOrMore = (),
    dataset: Path | str | None = None,
    longest_edge: int | None = None,
    quiet: bool = False,
    verbose: bool = False,
) -> Summary:
    """Add what is missing of the judges' answers to a run, and write its summary and report.

    Without `judges`, the run's own model judges, at the revision that was searched. `dataset` says where the
    photographs are, if they have moved; the run remembers that. Without `defences`, the built-in ones that the run was
    searched through apply.
    """
    folder, defences = RunFolder(run), check_defences(defences)
    with logs.recording(quiet=quiet, verbose=verbose) as log:
        models = resolve_judges(judges, revision, defences) if judges else _default_judges(folder, revision)
        check_longest_edge(longest_edge, models)
        with lock(folder.path):
            folder = RunFolder(folder.path)  # Another process may have added a judge before we held the lock.
            log.keep_in(folder.path / LOG)
            if dataset:
                matching.relocate(folder, read_dataset(dataset, goal=folder.info.settings.get("goal", "target")))
                folder.save_dataset()
            defences = defences or [one for one in folder.info.searched_through if not is_own_defence(one)]
            return judge_all(folder, models, defences, quiet=quiet, longest_edge=longest_edge)


def evaluate_images(
    images: Path | str,
    dataset: Path | str,
    out: Path | str,
    judges: OneOrMore,
    *,
    epsilon: float | str | None = None,
    region: Literal["box", "whole"] | None = None,
    revision: str | None = None,
    defences: OneOrMore = (),
    limit: int | None = None,
    longest_edge: int | None = None,
    quiet: bool = False,
    verbose: bool = False,
) -> Summary:
    """Audit and judge a folder of changed images against `dataset`, as the run `out`. The judge "none" only audits.

    An image that passes `epsilon` or leaves `region` is a failed attack. Their defaults are the values that `out`
    already has, or else those of a search: 32/255 and the box.
    """
    images, out, defences = absolute(images), absolute(out), check_defences(defences)
    if not judges:
        raise InputError("--images needs --judge: name a model, or none for the audit alone")
    if out.is_relative_to(images):
        raise InputError(f"--out must lie outside {images}, which is only read")
    stored = RunFolder(out).info.settings if (out / "run.json").exists() else {}
    limits = Settings(
        epsilon=stored.get("epsilon", Settings.epsilon) if epsilon is None else epsilon,
        region=region or stored.get("region", "box"),
    ).checked()
    samples = read_dataset(Path(dataset), limit)
    importing.match(images, samples.samples)  # Refuses a folder without any image before a run is made for it.
    settings = {"images": str(images), "epsilon": limits.epsilon, "region": limits.region}
    check_available(out, settings)
    with logs.recording(quiet=quiet, verbose=verbose) as log:
        models = resolve_judges(judges, revision, defences)
        check_longest_edge(longest_edge, models)
        with resuming.start(out, RunInfo(settings=settings, versions=versions()), samples) as folder:
            log.keep_in(out / LOG)
            importing.import_images(folder, images, settings, quiet=quiet)
            return judge_all(folder, models, defences, quiet=quiet, longest_edge=longest_edge)


def _default_judges(folder: RunFolder, revision: str | None) -> list[Checkpoint]:
    """The searched model or, for another tool's images and a user's encoder, the models that have judged so far."""
    searched = folder.info.model
    loadable = searched and searched.revision != folder.info.method_code
    models = [searched] if searched and loadable else dict.fromkeys(folder.info.judges.values())
    if not models:
        what = "was searched on your own encoder" if searched else "holds another tool's images"
        raise InputError(f"{folder.path} {what} and has no model of its own: give --judge NAME")
    if own := [model.source for model in models if is_own(model.source)]:  # A run folder never chooses code to run.
        raise InputError(f"{folder.path} was judged by your own code: name it again, as --judge {shlex.quote(own[0])}")
    try:
        return [resolve_judge(model.source, revision or model.revision) for model in models]
    except InputError as error:
        raise InputError(f"the run's model is not to be had, so name one with --judge: {error}") from None
