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
from coevo_jax.hosts import Hosts
from coevo_jax.judges.client import import_ahead, try_out
from coevo_jax.pipeline.checking import check_run, record_start
from coevo_jax.pipeline.judging import (
    CleanAnswers,
    OneOrMore,
    judge_all,
)
from coevo_jax.pipeline.locating import locate
from coevo_jax.pipeline.supervisor import search_run, search_share
from coevo_jax.runs import resuming
from coevo_jax.runs.folder import LOG, RunFolder
from coevo_jax.runs.kills import Marks
from coevo_jax.runs.records import Record
from coevo_jax.scoring.summary import Summary
from coevo_jax.settings import Settings
from coevo_jax.support import logs
from coevo_jax.support.progress import inform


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
    box: Iterable[float] | None,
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

    Without a box, the model's best one for the source is taken.
    `settings` are the fields of `Settings`. The searched model judges unless `judges` names others, or "none".
    The run goes to the folder `out`; the same call again resumes it, or returns it if it is finished.
    """
    checked = Settings(**settings).checked()
    dataset, pixels = one_image(image, box, source, target, out, checked, judges, quiet=quiet)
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
    box: Iterable[float] | None,
    source: str,
    target: str,
    out: Path | str,
    settings: Settings,
    judges: OneOrMore,
    *,
    quiet: bool = False,
) -> tuple[Dataset, np.ndarray | None]:
    """A checked data set of one sample. An image that is no file comes back too, to be stored in the run folder."""
    if isinstance(image, str | os.PathLike):
        name, path = sample_id(image), absolute(image)
        pixels, unsaved = load_image(path), None
    else:
        pixels = unsaved = as_pixels(image)
        name = f"image-{hashlib.sha256(str(pixels.shape).encode() + pixels.tobytes()).hexdigest()[:12]}"
        path = Path(out) / "originals" / f"{name}.png"
    height, width, _ = pixels.shape
    sample = make_sample(name, path, (0, 0, width, height) if box is None else box, source, target, goal=settings.goal)
    if box is None:
        with logs.recording(quiet=quiet, verbose=False):
            sample = sample.model_copy(update={"box": locate(pixels, sample.source, settings, judges)})
    check_box(sample.box, width, height)
    return Dataset(samples=[sample]), unsaved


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
    command: list[str] | None = None,
    unsaved: np.ndarray | None = None,
    known: CleanAnswers | None = None,
) -> Run | None:
    """Run checked settings on a data set. Hosts other than 0 only search, and return None.

    `chosen` names the settings that the user gave, who is told of those among them that change nothing.
    """
    with logs.recording(quiet=quiet, verbose=verbose) as log:
        out = absolute(out)
        checked = check_run(dataset, settings, out, judges, defences, hosts, chosen)
        dataset, info, weights, defences = checked.dataset, checked.info, checked.weights, checked.defences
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
            for judge in checked.judges if left else ():
                try_out(judge)
            record_start(folder, checked, command)
            with import_ahead(checked.judges if left else ()) as head_start:
                for part in map(folder.through, (None, *defences)):
                    search_run(part, weights, info, hosts, quiet=quiet)
                summary = judge_all(
                    folder,
                    checked.judges,
                    defences,
                    quiet=quiet,
                    known=known,
                    longest_edge=settings.longest_edge,
                    head_start=head_start,
                )
            return Run(folder, summary)
