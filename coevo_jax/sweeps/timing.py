"""How long a sweep will take, from seconds a pass that were measured on its model."""

import dataclasses
import statistics
from collections.abc import Sequence

from coevo_jax import pipeline
from coevo_jax.data.samples import Dataset
from coevo_jax.runs.folder import RunFolder
from coevo_jax.settings import Settings
from coevo_jax.support.progress import inform
from coevo_jax.sweeps import existing
from coevo_jax.sweeps.existing import ExistingRun
from coevo_jax.sweeps.plan import Plan, PlannedRun

TRIALS = ".timing"


class Clock:
    """Takes the pace of the plan's runs as they finish, and of a short trial where the model has none yet."""

    def __init__(self, plan: Plan, jobs: Sequence[PlannedRun]) -> None:
        self._plan = plan
        self._trials: dict[tuple[str, str], ExistingRun] = {}
        for job in jobs:
            if job.left and not self._comparable(job) and _kind(job) not in self._trials:
                self._trials[_kind(job)] = self._trial(job)

    def measured(self, job: PlannedRun) -> list[ExistingRun]:
        """The runs whose pace stands for this one's: the same method's if there are any."""
        runs, trial = self._comparable(job), self._trials.get(_kind(job))
        same = [run for run in runs if run.info.settings["method"] == job.settings.method]
        return same or runs or ([trial] if trial and trial.pace else [])

    def seconds(self, jobs: Sequence[PlannedRun]) -> float | None:
        """The time that these runs' searches still need, or None where nothing could be measured."""
        total = 0.0
        for job in (job for job in jobs if job.left):
            if not (paces := [run.pace for run in self.measured(job) if run.pace]):
                return None
            total += job.left * job.passes * statistics.median(paces)
        return total

    def _comparable(self, job: PlannedRun) -> list[ExistingRun]:
        return [
            run
            for run in self._plan.runs
            if run.pace and run.is_of(job.searched) and run.info.settings["precision"] == job.settings.precision
        ]

    def _trial(self, job: PlannedRun) -> ExistingRun:
        """One generation on the first sample, twice over, so that the second need not wait for the compiler."""
        kept = ["model", "revision", "protocol", "precision", "chunk"]
        kept += ["method"] if job.searched != job.checkpoint.info else []  # It has an encoder of its own.
        settings = dataclasses.replace(Settings(steps=1), **{name: getattr(job.settings, name) for name in kept})
        first = self._plan.dataset.samples[0]
        dataset = Dataset(samples=[first.model_copy(update={"id": name}) for name in ("first", "second")])
        key = existing.digest(dataclasses.asdict(settings), job.searched.revision, existing.samples_key(dataset))
        path = self._plan.out / TRIALS / key
        if not (path / "run.json").exists() or RunFolder(path).pending():
            inform(f"No run in {self._plan.out} shows the speed of {job.searched.name}: timing two generations")
            pipeline.execute(dataset, settings.checked(), path, "none", (), quiet=True)
        return ExistingRun.of(RunFolder(path))


def duration(seconds: float | None) -> str:
    """Such as "40 s", "12 min", "3.5 h" or "21.0 days"."""
    if seconds is None:
        return "unknown"
    if seconds < 100 * 60:
        return f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 48 * 3600 else f"{seconds / 86400:,.1f} days"


def _kind(job: PlannedRun) -> tuple[str, str]:
    return job.searched.revision, job.settings.precision
