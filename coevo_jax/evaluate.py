"""Judge and score a run, or images that another tool made: `python -m coevo_jax.evaluate`."""

import dataclasses
import importlib.metadata
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import tyro

from coevo_jax import checkpoints, cli, importing, reports
from coevo_jax.checkpoints import Checkpoint
from coevo_jax.data.datasets import read_dataset
from coevo_jax.data.samples import absolute
from coevo_jax.errors import InputError
from coevo_jax.judges.defences import check
from coevo_jax.judges.judging import identify, judge_run
from coevo_jax.reports.terminal import print_summary
from coevo_jax.runs.folder import RunFolder, check_available, lock
from coevo_jax.runs.records import RunInfo
from coevo_jax.scoring.summary import Summary

_LIBRARIES = ("coevo-jax", "torch", "transformers", "pillow")


def evaluate_run(
    run: Path | str,
    judges: str | Sequence[str] = (),
    *,
    revision: str | None = None,
    defences: str | Sequence[str] = (),
    quiet: bool = False,
) -> Summary:
    """Add what is missing of the judges' answers to a run, and write its summary and report.

    Without `judges`, the run's own model judges, at the revision that was searched.
    """
    folder, defences = RunFolder(run), [check(spec) for spec in _listed(defences)]
    models = _resolve(_listed(judges), revision, defences) if judges else _own_judges(folder, revision)
    with lock(folder.path):
        # Read again: another process may have added a judge before we held the lock.
        return _judge(RunFolder(folder.path), models, defences, quiet)


def evaluate_images(
    images: Path | str,
    dataset: Path | str,
    out: Path | str,
    judges: str | Sequence[str],
    *,
    revision: str | None = None,
    defences: str | Sequence[str] = (),
    limit: int | None = None,
    quiet: bool = False,
) -> Summary:
    """Audit and judge a folder of changed images against `dataset`, as the run `out`. The judge "none" only audits."""
    images, out, defences = absolute(images), absolute(out), [check(spec) for spec in _listed(defences)]
    if not judges:
        raise InputError("--images needs --judge: name a model, or none for the audit alone")
    if out.is_relative_to(images):
        raise InputError(f"--out must lie outside {images}, which is only read")
    samples = read_dataset(Path(dataset), limit)
    files = importing.match(images, samples.samples)
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    info = RunInfo(settings={"images": str(images)}, versions=versions)
    check_available(out, info.settings, samples)
    models = _resolve(_listed(judges), revision, defences)
    with RunFolder.start(out, info, samples) as folder:
        importing.import_images(folder, files, quiet=quiet)
        return _judge(folder, models, defences, quiet)


def _judge(folder: RunFolder, models: Sequence[Checkpoint], defences: Sequence[str], quiet: bool) -> Summary:
    for model in models:
        identify(folder, model)  # A refusal of the last judge should not come after hours with the first.
    for model in models:
        judge_run(folder, model, defences, quiet=quiet)
    return reports.publish(folder)


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def _resolve(names: Sequence[str], revision: str | None, defences: Sequence[str]) -> list[Checkpoint]:
    if "none" in map(str.lower, names):
        if len(names) > 1 or revision or defences:
            raise InputError("--judge none judges nothing: it goes with no other judge, --revision or --defence")
        return []
    if revision and len(names) > 1:
        raise InputError("--revision belongs to one model: give one --judge with it")
    return [checkpoints.resolve(name, revision) for name in names]


def _own_judges(folder: RunFolder, revision: str | None) -> list[Checkpoint]:
    """The searched model. Another tool's images have none: there, the judges that they have had so far."""
    models = [folder.info.model] if folder.info.model else dict.fromkeys(folder.info.judges.values())
    if not models:
        raise InputError(f"{folder.path} holds another tool's images and has no model of its own: give --judge NAME")
    try:
        return [checkpoints.resolve(model.source, revision or model.revision) for model in models]
    except InputError as error:
        raise InputError(f"the run's model is not to be had, so name one with --judge: {error}") from None


def _repeatable(metavar: str) -> object:
    return tyro.conf.arg(metavar=f"{metavar} [{metavar} ...]", help_behavior_hint="")


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Judge and score a run, or audit and score a folder of images that another tool made."""

    run: Annotated[tyro.conf.Positional[Path | None], tyro.conf.arg(metavar="RUN", help_behavior_hint="")] = None
    """A run folder."""
    judge: Annotated[tyro.conf.UseAppendAction[tuple[tuple[str, ...], ...]], _repeatable("NAME")] = ()
    """Model names, hub ids or checkpoint folders, or none. The default is the run's own model."""
    revision: str | None = None
    """The judge's branch, tag or commit on the hub."""
    defence: Annotated[tyro.conf.UseAppendAction[tuple[tuple[str, ...], ...]], _repeatable("SPEC")] = ()
    """Also judge after each of these: jpeg:75, blur:1.5, rescale:0.5."""
    images: Path | None = None
    """In place of RUN: a folder of changed images, each named after its sample or its original."""
    dataset: Path | None = None
    """With --images: the CrossVLAD folder or CSV file that they were made from."""
    out: Path | None = None
    """With --images: the run folder to create or resume."""
    limit: int | None = None
    """With --images: only the data set's first samples."""


def command(given: Arguments) -> int:
    """Evaluate, print the rates and return the exit status."""
    judges, defences = sum(given.judge, ()), sum(given.defence, ())
    if given.run and not (given.images or given.dataset or given.out or given.limit is not None):
        path = given.run
        summary = evaluate_run(path, judges, revision=given.revision, defences=defences)
    elif given.images and given.dataset and given.out and not given.run:
        path = given.out
        summary = evaluate_images(
            given.images, given.dataset, path, judges, revision=given.revision, defences=defences, limit=given.limit
        )
    else:
        raise InputError("give either a run folder, before the options, or all of --images, --dataset and --out")
    print_summary(RunFolder(path), summary)
    return 0 if summary.complete else cli.SOME_SAMPLES_FAILED


if __name__ == "__main__":
    cli.main(Arguments, command)
