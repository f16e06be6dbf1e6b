"""Judge and score a run, or images that another tool made: `python -m coevo_jax.evaluate`."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

from coevo_jax import cli, importing
from coevo_jax.checkpoints import Checkpoint
from coevo_jax.data.datasets import read_dataset
from coevo_jax.data.samples import absolute
from coevo_jax.errors import InputError
from coevo_jax.judges.panel import Names, check_defences, judge_all, resolve_judge, resolve_judges
from coevo_jax.processes import output
from coevo_jax.reports.terminal import print_summary
from coevo_jax.runs import matching, resuming
from coevo_jax.runs.folder import LOG, RunFolder, check_available, lock
from coevo_jax.runs.records import RunInfo, versions
from coevo_jax.scoring.summary import Summary
from coevo_jax.settings import Settings


def evaluate_run(
    run: Path | str,
    judges: Names = (),
    *,
    revision: str | None = None,
    defences: Names = (),
    dataset: Path | str | None = None,
    quiet: bool = False,
    verbose: bool = False,
) -> Summary:
    """Add what is missing of the judges' answers to a run, and write its summary and report.

    Without `judges`, the run's own model judges, at the revision that was searched. `dataset` says where the
    photographs are, if they have moved; the run remembers that.
    """
    folder, defences = RunFolder(run), check_defences(defences)
    with output.recording(quiet=quiet, verbose=verbose) as log:
        models = resolve_judges(judges, revision, defences) if judges else _own_judges(folder, revision)
        with lock(folder.path):
            folder = RunFolder(folder.path)  # Another process may have added a judge before we held the lock.
            log.keep_in(folder.path / LOG)
            if dataset:
                matching.relocate(folder, read_dataset(dataset))
                folder.save_dataset()
            return judge_all(folder, models, defences, quiet=quiet)


def evaluate_images(
    images: Path | str,
    dataset: Path | str,
    out: Path | str,
    judges: Names,
    *,
    epsilon: float | str | None = None,
    region: Literal["box", "whole"] | None = None,
    revision: str | None = None,
    defences: Names = (),
    limit: int | None = None,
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
    with output.recording(quiet=quiet, verbose=verbose) as log:
        models = resolve_judges(judges, revision, defences)
        with resuming.start(out, RunInfo(settings=settings, versions=versions()), samples) as folder:
            log.keep_in(out / LOG)
            importing.import_images(folder, images, settings, quiet=quiet)
            return judge_all(folder, models, defences, quiet=quiet)


def _own_judges(folder: RunFolder, revision: str | None) -> list[Checkpoint]:
    """The searched model. Another tool's images and a user's encoder have none: there, the judges so far."""
    searched = folder.info.model
    loadable = searched and searched.revision != folder.info.method_code
    models = [searched] if searched and loadable else dict.fromkeys(folder.info.judges.values())
    if not models:
        what = "was searched on your own encoder" if searched else "holds another tool's images"
        raise InputError(f"{folder.path} {what} and has no model of its own: give --judge NAME")
    try:
        return [resolve_judge(model.source, revision or model.revision) for model in models]
    except InputError as error:
        raise InputError(f"the run's model is not to be had, so name one with --judge: {error}") from None


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Judge and score a run, or audit and score a folder of images that another tool made."""

    run: Annotated[tyro.conf.Positional[Path | None], tyro.conf.arg(metavar="RUN", help_behavior_hint="")] = None
    """A run folder."""
    judge: Annotated[cli.Repeated, cli.repeated("NAME")] = ()
    """Model names, hub ids, checkpoint folders or NAME=FOLDER, or none. The default is the run's own model."""
    revision: str | None = None
    """The judge's branch, tag or commit on the hub."""
    defence: Annotated[cli.Repeated, cli.repeated("SPEC")] = ()
    """Also judge after each of these: jpeg:75, blur:1.5, rescale:0.5."""
    images: Path | None = None
    """In place of RUN: a folder of changed images, each named after its sample or its original."""
    dataset: Path | None = None
    """The CrossVLAD folder or CSV file that --images were made from, or where RUN's has moved to."""
    out: Path | None = None
    """With --images: the run folder to create or resume."""
    limit: int | None = None
    """With --images: only the data set's first samples."""
    epsilon: Annotated[str | None, tyro.conf.arg(metavar="FRACTION")] = None
    """With --images: their budget. An image past it is a failed attack. The default is 32/255, or 32 grey levels."""
    region: Literal["box", "whole"] | None = None
    """With --images: what they may change. The default is the box."""
    verbose: bool = False
    """Show what the judges print, as it comes. The run folder's run.log always has it."""


def command(given: Arguments) -> int:
    """Evaluate, print the rates and return the exit status."""
    judges, defences = sum(given.judge, ()), sum(given.defence, ())
    shared: dict[str, Any] = {"revision": given.revision, "defences": defences, "verbose": given.verbose}
    for_images: dict[str, Any] = {"epsilon": given.epsilon, "region": given.region, "limit": given.limit}
    if given.run and not (given.images or given.out):
        if extra := [f"--{name}" for name, value in for_images.items() if value is not None]:
            raise InputError(f"{extra[0]} goes with --images: a run has its own")
        path = given.run
        summary = evaluate_run(path, judges, dataset=given.dataset, **shared)
    elif given.images and given.dataset and given.out and not given.run:
        path = given.out
        summary = evaluate_images(given.images, given.dataset, path, judges, **for_images, **shared)
    else:
        raise InputError("give either a run folder, before the options, or all of --images, --dataset and --out")
    print_summary(RunFolder(path), summary)
    return 0 if summary.complete else cli.SOME_SAMPLES_FAILED


if __name__ == "__main__":
    cli.main(Arguments, command)
