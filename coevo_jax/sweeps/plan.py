"""From rows to runs: each distinct setting once, all of them checked before any starts."""

import contextlib
import dataclasses
import functools
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from coevo_jax import methods, pipeline
from coevo_jax.data.samples import Dataset
from coevo_jax.data.targets import with_target_pictures
from coevo_jax.errors import InputError
from coevo_jax.models import checkpoints
from coevo_jax.models.checkpoints import Checkpoint
from coevo_jax.pipeline.judging import identify, resolve_judges
from coevo_jax.runs.folder import RunFolder, check_available
from coevo_jax.runs.records import ModelInfo, RunInfo
from coevo_jax.scoring.budget import Budget
from coevo_jax.settings import Settings
from coevo_jax.support.progress import inform
from coevo_jax.sweeps import existing
from coevo_jax.sweeps.existing import ExistingRun
from coevo_jax.sweeps.studies import Study, StudyRow


@dataclasses.dataclass(eq=False)
class PlannedRun:
    """One run. `passes` is the most for a sample, and `refusal` says why the model cannot run the method.

    `searched` is the checkpoint, unless the method brings its own encoder.
    `judges` holds the names of those that must judge it, and is None unless a chosen row needs the run.
    """

    key: str
    settings: Settings
    checkpoint: Checkpoint
    searched: ModelInfo
    passes: int
    dataset: Dataset
    budget: Budget | None
    unused: list[str]
    path: Path
    found: ExistingRun | None
    refusal: str | None = None
    judges: list[str] | None = None

    @property
    def samples(self) -> int:
        """The samples of the whole run."""
        return self.found.samples if self.found else len(self.dataset.samples)

    @property
    def left(self) -> int:
        """The samples still to search."""
        return self.samples - (self.found.searched if self.found else 0)


class Plan:
    """The runs of some studies in the folder `out`. Making a plan writes nothing there."""

    def __init__(
        self, studies: Sequence[Study], base: Settings, dataset: Dataset, out: Path, judges: Sequence[str]
    ) -> None:
        if (out / "run.json").exists():
            raise InputError(f"{out} is one run, and a sweep needs a folder of runs: give --out {out.parent}, say")
        self.studies, self.base, self.dataset, self.out = studies, base, dataset, out
        self.runs = existing.scan(out)
        self._judges = list(dict.fromkeys(judges))
        self._resolve = functools.cache(checkpoints.resolve)
        self._judge = functools.cache(_set_up)
        self._samples = functools.cache(self._identify_samples)
        self._jobs: dict[str, PlannedRun] = {}
        # Wrong settings are refused before the first model is fetched.
        checked = {id(row): self._checked(study, row) for study in studies for row in study.rows}
        self._by_row = {row: self._job(*parts) for row, parts in checked.items()}

    def job(self, row: StudyRow) -> PlannedRun:
        """The run that gives a row its figures."""
        return self._by_row[id(row)]

    def repeats(self, study: Study) -> dict[str, tuple[StudyRow, StudyRow]]:
        """By label, each row whose search is the very same as an earlier row's, with that row."""
        firsts: dict[PlannedRun, StudyRow] = {}
        pairs = [(row, firsts.setdefault(self.job(row), row)) for row in study.rows if not row.clean]
        return {row.label: (row, first) for row, first in pairs if row.label != first.label}

    def judges(self, study: Study, job: PlannedRun) -> list[str]:
        """The names of a row's judges. The searched model goes by its source."""
        named = [job.checkpoint.source if name == job.settings.model else name for name in self._judges]
        return named or [job.checkpoint.source, *study.judges]

    def judge(self, job: PlannedRun, name: str) -> Checkpoint | None:
        """One of a row's judges, or None if it is not set up."""
        return job.checkpoint if name == job.checkpoint.source else self._judge(name)

    def choose(self, rows: Sequence[StudyRow]) -> list[PlannedRun]:
        """The runs for these rows, in order. Refuses whatever would stop one of them later."""
        wanted = set(map(id, rows))
        needed: list[PlannedRun] = []
        for study in self.studies:
            able = [(row, self.job(row)) for row in study.rows if id(row) in wanted and not self.job(row).refusal]
            # Any run of all the samples judges their clean images too.
            covered = any(not row.clean and len(job.dataset.samples) == len(self.dataset.samples) for row, job in able)
            for row, job in able:
                if not (row.clean and covered):
                    job.judges = list(dict.fromkeys([*(job.judges or ()), *self.judges(study, job)]))
                    needed.append(job)
        jobs = list(dict.fromkeys(needed))
        if not jobs:
            raise InputError(self.job(rows[0]).refusal)
        for job in jobs:
            self._check(job)
        return jobs

    def run(self, job: PlannedRun, *, verbose: bool = False) -> pipeline.Run:
        """Search and judge what a chosen run still lacks."""
        settings = job.settings
        if job.found:  # It may have been made under the method's other name, or with other values of unused settings.
            stored: dict[str, Any] = job.found.info.settings | {"target_image": settings.target_image}
            stored |= {"steps": Settings.steps} if stored.get("passes") else {"passes": None}
            settings = dataclasses.replace(settings, **stored)
        run, others = None, self._other_judges(job)
        if others != job.judges:  # Naming no judge stands for the searched model, at its very revision.
            run = pipeline.execute(self.dataset, settings, job.path, (), (), verbose=verbose)
        if others:
            run = pipeline.execute(self.dataset, settings, job.path, others, (), verbose=verbose)
        assert run is not None
        job.found, job.budget = ExistingRun.of(run.folder), run.summary.budget
        self.runs = [other for other in self.runs if other.path != job.path] + [job.found]
        return run

    def _checked(self, study: Study, row: StudyRow) -> tuple[Settings, methods.Method, dict[str, Any]]:
        try:
            settings = row.settings(dataclasses.replace(self.base, protocol=study.protocol))
            settings = dataclasses.replace(settings, method=existing.one_name(settings.method))
            method = methods.build(settings)
            return settings, method, pipeline.stored_settings(settings, method)
        except InputError as error:
            raise InputError(f"row {row.label!r}: {error}") from None

    def _job(self, settings: Settings, method: methods.Method, stored: dict[str, Any]) -> PlannedRun:
        checkpoint = self._resolve(settings.model, settings.revision)
        code = methods.code_digest(settings.method)
        searched = pipeline.searched_model(settings, method, checkpoint)
        dataset, samples = self._samples(method.wants_picture, settings.target_image)
        unused = methods.unused(settings, method)
        info = RunInfo(settings=stored, model=searched, method_code=code, unused=unused)
        key = existing.digest(existing.search_of(info, unused), searched.revision, code, samples)
        if key in self._jobs:
            return self._jobs[key]
        # Rows that differ only in their target pictures must not both take a run that has no result yet.
        taken = {job.path for job in self._jobs.values()}
        found = existing.find((run for run in self.runs if run.path not in taken), info, dataset)
        name = re.sub(r"[^a-zA-Z0-9]+", "-", f"{checkpoint.name[-40:]}-{settings.method[-40:]}").strip("-")
        passes, path = method.cost.most_in_all(settings), found.path if found else self._free(f"{name}-{key}")
        refusal = pipeline.refusal(settings, method, checkpoint)
        budget = Budget.of(found.info if found else info, None if method.encoder else checkpoint.family.pixel_std)
        job = PlannedRun(key, settings, checkpoint, searched, passes, dataset, budget, unused, path, found, refusal)
        return self._jobs.setdefault(key, job)

    def _free(self, name: str) -> Path:
        """A new run's folder. The run that first had this name may since have grown by other samples."""
        paths = (self.out / (name + f"-{number}" * (number > 1)) for number in itertools.count(1))
        return next(path for path in paths if not (path / "run.json").exists())

    def _identify_samples(self, with_pictures: bool, target_image: str | None) -> tuple[Dataset, str]:
        """The samples that a run will store, and their key."""
        dataset = self.dataset
        if with_pictures:
            with contextlib.suppress(InputError):  # `choose` raises it, if the row is to be run.
                dataset = with_target_pictures(dataset, target_image, lambda line: None)
        return dataset, existing.samples_key(dataset)

    def _other_judges(self, job: PlannedRun) -> list[str]:
        return [name for name in job.judges or () if name != job.checkpoint.source]

    def _check(self, job: PlannedRun) -> None:
        if methods.build(job.settings).wants_picture:
            method = job.settings.method
            try:
                with_target_pictures(self.dataset, job.settings.target_image, lambda line: inform(f"{method}: {line}"))
            except InputError as error:
                raise InputError(f"{method}: {error}; or choose the other rows with --rows") from None
        try:
            judges = resolve_judges(self._other_judges(job), None, ())
        except InputError as error:
            hint = "" if self._judges else f". To go on without it, add --judge {job.settings.model}"
            raise InputError(f"{str(error).rstrip('.')}{hint}") from None
        if job.found:
            folder = RunFolder(job.path)
            for judge in judges:
                identify(folder, judge)
        else:
            check_available(job.path, {})


def _set_up(judge: str) -> Checkpoint | None:
    try:
        return resolve_judges(judge, None, ())[0]
    except InputError:
        return None
