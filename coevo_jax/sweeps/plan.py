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
from coevo_jax.judges.client import try_out
from coevo_jax.models import checkpoints
from coevo_jax.models.checkpoints import Checkpoint
from coevo_jax.pipeline import checking
from coevo_jax.pipeline.judging import CleanAnswers, identify, resolve_judges
from coevo_jax.runs.folder import RunFolder, check_available
from coevo_jax.runs.records import ModelInfo, RunInfo
from coevo_jax.scoring.budget import Budget
from coevo_jax.scoring.summary import Summary, summarise
from coevo_jax.settings import Settings
from coevo_jax.support.progress import inform
from coevo_jax.sweeps import existing
from coevo_jax.sweeps.existing import ExistingRun
from coevo_jax.sweeps.studies import Study, StudyRow


@dataclasses.dataclass(eq=False)
class PlannedRun:
    """One run, which several rows may share. `refusal` says why the model cannot run the method.

    `searched` is the checkpoint, unless the method brings its own encoder.
    `judges` holds the names of those that must judge it, and is empty unless a chosen row needs the run.
    """

    key: str
    settings: Settings
    method: methods.Method
    checkpoint: Checkpoint
    searched: ModelInfo
    dataset: Dataset
    budget: Budget | None
    unused: list[str]
    path: Path
    found: ExistingRun | None
    refusal: str | None
    judges: list[str] = dataclasses.field(default_factory=list)

    @property
    def is_exact(self) -> bool:
        """Whether all its passes are whole ones."""
        return self.method.recompute(self.settings) == "all"

    @property
    def passes(self) -> int:
        """The most that one sample takes."""
        return self.method.cost.most_in_all(self.settings, self.method.recompute(self.settings))

    @property
    def other_judges(self) -> list[str]:
        """Its judges, without the searched model."""
        return [name for name in self.judges if name != self.checkpoint.source]

    @functools.cached_property
    def folder(self) -> RunFolder:
        """Its folder, which must exist. It is read once, so ask only after the sweep has run."""
        return existing.view(self.path, self.dataset) or RunFolder(self.path)

    @functools.cached_property
    def summary(self) -> Summary | None:
        """The figures of `folder`, if the run has begun."""
        return summarise(self.folder) if self.found else None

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
        self.existing_runs = [ExistingRun.of(RunFolder(path.parent)) for path in sorted(out.glob("*/run.json"))]
        self._judges = list(dict.fromkeys(judges))
        self._resolve = functools.cache(checkpoints.resolve)
        self._judge = functools.cache(_set_up)
        self._samples = functools.cache(self._identify_samples)
        self._known: CleanAnswers = {}
        self._by_key: dict[str, PlannedRun] = {}
        # Wrong settings are refused before the first model is fetched.
        study_of = {row: study for study in studies for row in study.rows}
        checked = {row: _checked(row, dataclasses.replace(base, protocol=study_of[row].protocol)) for row in study_of}
        self.run_of = {row: self._plan(*parts, study_of[row]) for row, parts in checked.items()}

    def searches(self, study: Study) -> dict[str, PlannedRun]:
        """By label, the run of each row that shows changed images."""
        return {row.label: self.run_of[row] for row in study.rows if not row.clean}

    def repeats(self, study: Study) -> dict[StudyRow, StudyRow]:
        """For each row whose search is the same as an earlier row's, that earlier row."""
        firsts = {self.run_of[row]: row for row in reversed(study.rows) if not row.clean}
        pairs = [(row, firsts[self.run_of[row]]) for row in study.rows if not row.clean]
        return {row: first for row, first in pairs if row.label != first.label}

    def judges(self, study: Study, run: PlannedRun) -> list[str]:
        """The names of a row's judges. The searched model goes by its source."""
        named = [run.checkpoint.source if name == run.settings.model else name for name in self._judges]
        return named or [run.checkpoint.source, *study.judges]

    def judge(self, run: PlannedRun, name: str) -> Checkpoint | None:
        """One of a row's judges, or None if it is not set up."""
        return run.checkpoint if name == run.checkpoint.source else self._judge(name)

    def choose(self, rows: Sequence[StudyRow]) -> list[PlannedRun]:
        """The runs for these rows, in order. Refuses whatever would stop one of them later."""
        needed: dict[PlannedRun, None] = {}
        for study in self.studies:
            able = [(row, self.run_of[row]) for row in study.rows if row in rows and not self.run_of[row].refusal]
            # Any run of all the samples judges their clean images too.
            covered = any(not row.clean and len(run.dataset.samples) == len(self.dataset.samples) for row, run in able)
            for row, run in able:
                if not (row.clean and covered):
                    run.judges = list(dict.fromkeys([*run.judges, *self.judges(study, run)]))
                    needed[run] = None
        if not needed:
            raise InputError(self.run_of[rows[0]].refusal)
        for run in needed:
            self._check(run)
        return list(needed)

    def execute(self, run: PlannedRun, *, verbose: bool = False) -> Summary:
        """Search and judge what a chosen run still lacks."""
        settings = run.settings
        if run.found:  # It may have been made under the method's other name, or with other values of unused settings.
            stored: dict[str, Any] = run.found.info.settings | {"target_image": settings.target_image}
            stored |= {"steps": Settings.steps} if stored.get("passes") else {"passes": None}
            settings = dataclasses.replace(settings, **stored)
        result, others = None, run.other_judges
        if others != run.judges:  # With no judge named, the searched model judges, at the revision that was searched.
            result = pipeline.execute(self.dataset, settings, run.path, (), (), verbose=verbose, known=self._known)
        if others:
            settings = dataclasses.replace(settings, longest_edge=settings.longest_edge or self.base.longest_edge)
            result = pipeline.execute(self.dataset, settings, run.path, others, (), verbose=verbose, known=self._known)
        assert result is not None
        run.found, run.budget = ExistingRun.of(result.folder), result.summary.budget
        self.existing_runs = [other for other in self.existing_runs if other.path != run.path] + [run.found]
        return result.summary

    def _plan(self, given: Settings, method: methods.Method, study: Study) -> PlannedRun:
        checkpoint = self._resolve(given.model, given.revision)
        searched, given = (
            checking.searched_model(given, method, checkpoint),
            checking.for_search(given, method, checkpoint),
        )
        named = [name for name in self._judges or study.judges if name != given.model and name.lower() != "none"]
        judges = map(self._judge, named if method.needs.stop_on_success else ())
        transfer = any(not judge or judge.revision != searched.revision for judge in judges)
        settings = checking.with_margin(given, transfer=transfer or searched != checkpoint.info)
        stored = checking.stored_settings(settings, method)
        code = methods.code_digest(settings.method)
        dataset, samples = self._samples(method.wants_picture, settings.target_image)
        unused = methods.unused(settings, method)
        info = RunInfo(settings=stored, model=searched, method_code=code, unused=unused)
        key = existing.digest(existing.search_of(info, unused), searched.revision, code, samples)
        if key in self._by_key:
            return self._by_key[key]
        # Rows that differ only in their target pictures must not both take a run that has no result yet.
        taken = {other.path for other in self._by_key.values()}
        others = [other for other in self.existing_runs if other.path not in taken]
        # A run that began with another default, by whole passes or with other judges, goes on as it began.
        begun = [checking.with_margin(given, transfer=transfer) for transfer in (False, True)]
        for variant in (settings, *(dataclasses.replace(one, recompute=one.recompute or "all") for one in begun)):
            wanted = info.model_copy(update={"settings": checking.stored_settings(variant, method)})
            if found := existing.find(others, wanted, dataset):
                settings = variant
                break
        name = re.sub(r"[^a-zA-Z0-9]+", "-", f"{checkpoint.name[-40:]}-{settings.method[-40:]}").strip("-")
        path = found.path if found else self._free(f"{name}-{key}")
        refusal = checking.refusal(settings, method, checkpoint)
        budget = Budget.of(found.info if found else info, None if method.encoder else checkpoint.family.pixel_std)
        run = PlannedRun(key, settings, method, checkpoint, searched, dataset, budget, unused, path, found, refusal)
        return self._by_key.setdefault(key, run)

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

    def _check(self, run: PlannedRun) -> None:
        if run.method.wants_picture:
            method = run.settings.method
            try:
                with_target_pictures(self.dataset, run.settings.target_image, lambda line: inform(f"{method}: {line}"))
            except InputError as error:
                raise InputError(f"{method}: {error}; or choose the other rows with --rows") from None
        try:
            judges = resolve_judges(run.other_judges, None, ())
        except InputError as error:
            hint = "" if self._judges else f". To go on without it, add --judge {run.settings.model}"
            raise InputError(f"{str(error).rstrip('.')}{hint}") from None
        for judge in judges if run.left else ():
            try_out(judge)
        if run.found:
            folder = RunFolder(run.path)
            for judge in judges:
                identify(folder, judge)
        else:
            check_available(run.path, {})


def _checked(row: StudyRow, base: Settings) -> tuple[Settings, methods.Method]:
    try:
        settings = row.settings(base)
        settings = dataclasses.replace(settings, method=existing.SYNONYMS.get(settings.method, settings.method))
        if settings.goal != base.goal:
            raise InputError("--goal decides how the samples are read, so a sweep cannot vary it")
        method = methods.build(settings)
        method.steps(settings)  # Refuses too few passes.
        return settings, method
    except InputError as error:
        raise InputError(f"row {row.label!r}: {error}") from None


def _set_up(judge: str) -> Checkpoint | None:
    try:
        return resolve_judges(judge, None, ())[0]
    except InputError:
        return None
