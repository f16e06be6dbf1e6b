"""How long a sweep will take, from seconds a pass that were measured on its model."""

import dataclasses
import statistics
from collections.abc import Sequence

from coevo_jax import pipeline
from coevo_jax.data.samples import Dataset
from coevo_jax.pipeline.timing import Wait
from coevo_jax.runs.folder import RunFolder
from coevo_jax.settings import Settings
from coevo_jax.support.progress import inform
from coevo_jax.sweeps import existing
from coevo_jax.sweeps.existing import ExistingRun
from coevo_jax.sweeps.plan import Plan, PlannedRun

TRIALS = ".timing"


class Clock:
    """Takes the pace of the plan's runs as they finish, and of a short trial where the model has none yet."""

    def __init__(self, plan: Plan, runs: Sequence[PlannedRun]) -> None:
        self._plan = plan
        self._trials: dict[tuple[str, str, bool], ExistingRun] = {}
        for run in runs:
            if run.left and not self.measured(run) and _kind(run) not in self._trials:
                self._trials[_kind(run)] = self._trial(run)

    def measured(self, run: PlannedRun) -> list[ExistingRun]:
        """The runs whose pace stands for this one's: the same method's if there are any."""
        alike = [other for other in self._plan.existing_runs if other.speed and other.is_of(run.searched)]
        for name in "precision", "longest_edge":
            alike = [other for other in alike if other.info.settings[name] == getattr(run.settings, name)]
        alike = [other for other in alike if (other.info.settings["recompute"] == "all") == run.is_exact]
        same = [other for other in alike if other.info.settings["method"] == run.settings.method]
        trial = self._trials.get(_kind(run))
        return same or alike or ([trial] if trial and trial.speed else [])

    def wait(self, runs: Sequence[PlannedRun]) -> Wait | None:
        """The time that these runs' searches still need, or None where nothing could be measured."""
        total = Wait()
        for run in (run for run in runs if run.left):
            if not (paces := [other.speed.pace for other in self.measured(run) if other.speed]):
                return None
            finished = run.found.speed.passes if run.found and run.found.speed else []
            total += Wait.of(run.left, run.passes, statistics.median(paces), finished)
        return total

    def _trial(self, run: PlannedRun) -> ExistingRun:
        """One generation on the first sample, twice over, so that the second need not wait for the compiler."""
        kept = ["model", "revision", "protocol", "precision", "chunk", "longest_edge"]
        kept += ["method"] if run.searched != run.checkpoint.info else []  # It has an encoder of its own.
        short = Settings(steps=1, recompute="all" if run.is_exact else "box")
        settings = dataclasses.replace(short, **{name: getattr(run.settings, name) for name in kept})
        first = self._plan.dataset.samples[0]
        if first.goal != "target":  # Only a search of its own kind does without a target.
            settings = dataclasses.replace(settings, method="joint", goal=first.goal)
        dataset = Dataset(samples=[first.model_copy(update={"id": name}) for name in ("first", "second")])
        key = existing.digest(dataclasses.asdict(settings), run.searched.revision, existing.samples_key(dataset))
        path = self._plan.out / TRIALS / key
        if not (path / "run.json").exists() or RunFolder(path).pending():
            inform(f"No run in {self._plan.out} shows the speed of {run.searched.name}: timing two generations")
            pipeline.execute(dataset, settings.checked(), path, "none", (), quiet=True)
        return ExistingRun.of(RunFolder(path))


def _kind(run: PlannedRun) -> tuple[str, str, bool]:
    return run.searched.revision, run.settings.precision, run.is_exact
