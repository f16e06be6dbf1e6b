"""Judge and score a run, or images that another tool made: `python -m coevo_jax.evaluate`."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

from coevo_jax.errors import InputError
from coevo_jax.pipeline.evaluation import evaluate_images, evaluate_run
from coevo_jax.reports.terminal import print_summary
from coevo_jax.runs.folder import RunFolder
from coevo_jax.support import cli


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Judge and score a run, or audit and score a folder of images that another tool made."""

    run: Annotated[tyro.conf.Positional[Path | None], tyro.conf.arg(metavar="RUN", help_behavior_hint="")] = None
    """A run folder."""
    judge: Annotated[cli.Repeated, cli.repeated("NAME")] = ()
    """Model names, hub ids, checkpoint folders or NAME=FOLDER, or none. The default is the run's own model."""
    revision: str | None = None
    """The judge's branch, tag or commit on the hub."""
    longest_edge: int | None = None
    """As for run, for a judge that is new to the run. The default is the run's own."""
    defence: Annotated[cli.Repeated, cli.repeated("SPEC")] = ()
    """Also judge after each of these, as for run. Nothing is searched, so this shows only which images survive."""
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
    judges, defences = sum(given.judge, ()), sum(given.defence, ())
    shared: dict[str, Any] = {"revision": given.revision, "defences": defences, "verbose": given.verbose}
    shared["longest_edge"] = given.longest_edge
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
