"""A study's table from whatever is finished: the paper's figures beside ours, with the gaps marked."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from coevo_jax.pipeline.judging import identify
from coevo_jax.reports import tables, wording
from coevo_jax.runs.folder import RunFolder
from coevo_jax.scoring.rates import MEASURES
from coevo_jax.scoring.summary import JudgeSummary, Summary, summarise
from coevo_jax.settings import Settings, option
from coevo_jax.sweeps import existing, notes, paper
from coevo_jax.sweeps.plan import Plan, PlannedRun
from coevo_jax.sweeps.studies import Study, StudyRow
from coevo_jax.tasks import Scoring
from coevo_jax.tasks.paper import PAPER_TASKS

PAPER, OURS = "paper", "ours"
_SCORINGS: tuple[Scoring, ...] = ("crossvlad", "strict")
_HEADINGS = MEASURES | {
    "budget": "Budget, grey levels",
    "largest_change": "Largest change",
    "passes": "Mean passes",
    "seconds": "Mean seconds",
}


@dataclasses.dataclass(frozen=True)
class Judge:
    """A part of the table. `key` is the judge's name in a run, if known, and `in_paper` its name in the paper."""

    label: str
    key: str | None
    in_paper: str | None


class Figures:
    """Scores each of a plan's runs once, however many rows show it."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._read = functools.cache(self._read_run)

    def summary(self, job: PlannedRun) -> Summary | None:
        """The run's figures, if it has begun."""
        return self._read(job)[0] if job.found else None

    def table(self, study: Study) -> tables.Table:
        """By judge and scoring. The paper's figures stand with the benchmark's scoring, which is the paper's."""
        parts: dict[tuple[str, Scoring], list[tables.Row]] = {}
        said, repeats = list(self._notes(study)), self._plan.repeats(study)
        for row in study.rows:
            for name in self._names(study, self._plan.job(row)):
                judge = self._judge(self._plan.job(row), name)
                published = row.published.get(judge.in_paper or "")
                for scoring in _SCORINGS:
                    labels = {"judge": judge.label, "scoring": scoring, "group": row.label}
                    part = parts.setdefault((judge.label, scoring), [])
                    if published and scoring == "crossvlad":
                        part.append(tables.Row(labels | {"run": PAPER}, paper.SAMPLES, published))
                        said += filter(None, [paper.slip(row.label, published)])
                    part.append(self._ours(study, row, name, scoring, labels, row.label in repeats))
        rows = [row for part in parts.values() for row in part]
        said = list(dict.fromkeys(said))
        return tables.Table(
            study.name, study.title, rows, _HEADINGS, study.heading, own_columns=2, run="Source", notes=said
        )

    def folders(self, study: Study) -> dict[str, Path]:
        """The folder of each row that has begun."""
        return {row.label: job.path for row in study.rows if (job := self._plan.job(row)).found}

    def _names(self, study: Study, job: PlannedRun) -> list[str]:
        """Without a judge, the searched model's part of the table still shows the cost."""
        return [job.checkpoint.source if name.lower() == "none" else name for name in self._plan.judges(study, job)]

    def _read_run(self, job: PlannedRun) -> tuple[Summary, dict[str, str]]:
        """A run's summary, and the key of each judge in it."""
        folder, keys = existing.view(job.path, job.dataset) or RunFolder(job.path), {}
        for name in {name for study in self._plan.studies for name in self._names(study, job)}:
            judge = self._plan.judge(job, name)
            # Stored answers can be shown where their judge is not set up.
            keys[name] = identify(folder, judge).name if judge else name.lower()
        return summarise(folder), keys

    def _judge(self, job: PlannedRun, name: str) -> Judge:
        found, key = self._plan.judge(job, name), self._read(job)[1][name] if job.found else None
        shown = found.name if found else name.lower()
        if found and found.revision == job.searched.revision:
            return Judge(job.searched.name, key, paper.SEARCHED)
        in_paper = shown if shown in paper.TRANSFER_JUDGES else None
        return Judge(f"{shown} (transfer from {job.searched.name})", key, in_paper)

    def _verdict(self, job: PlannedRun, name: str) -> JudgeSummary | None:
        summary = self.summary(job)
        return summary.judges.get(self._judge(job, name).key or "") if summary else None

    def _ours(
        self, study: Study, row: StudyRow, name: str, scoring: Scoring, labels: Mapping[str, str], repeats: bool
    ) -> tables.Row:
        job = self._plan.job(row)
        if row.clean:  # Every run has judged the clean images.
            jobs = [job, *map(self._plan.job, study.rows)]
            job = max(jobs, key=lambda other: verdict.judged if (verdict := self._verdict(other, name)) else 0)
        summary, verdict = self.summary(job), self._verdict(job, name)
        rates = verdict.rates[scoring]["clean" if row.clean else "changed"] if verdict else {}
        cells: dict[str, tables.Cell] = dict(rates) if rates else {"all_tasks": None}
        if summary and summary.searches and not row.clean:
            cells |= {"passes": summary.mean_passes, "seconds": summary.mean_seconds}
        if summary and summary.audit and not row.clean:
            levels = summary.budget.grey_levels if summary.budget else None
            cells |= {"budget": levels, "largest_change": summary.audit.largest_change}
        if job.refusal:
            state = "cannot run"
        elif not summary or not (summary.done or summary.failed):
            state = "not run"
        elif not (verdict and rates):
            state = "not judged"
        elif repeats:
            state = f"{OURS}, same run"
        else:
            state = f"{OURS}, unfinished" if summary.unfinished or verdict.unjudged else OURS
        samples, note = rates["average"].samples if rates else 0, wording.remarks(summary) if summary else ""
        return tables.Row({**labels, "run": state}, samples, cells, None if row.clean else summary, note)

    def _notes(self, study: Study) -> Iterator[str]:
        jobs = {row.label: self._plan.job(row) for row in study.rows if not row.clean}
        changed = self._departures(study, list(jobs.values()))
        if any(row.published for row in study.rows):
            yield (
                f"The paper's figures are as Lin et al. print them, for {paper.SAMPLES:,} CrossVLAD images searched "
                "on Florence-2-large, without intervals. They were not measured here."
            )
        samples = wording.count(len(self._plan.dataset.samples), "sample")
        rest = "the paper's" if all(job.settings.protocol == "crossvlad" for job in jobs.values()) else "the default"
        yield f"Ours: {', '.join([samples, *changed])}; otherwise {rest} settings."
        yield from notes.on_rows(self._plan, study)
        yield from study.notes
        for label, job in jobs.items():
            summary = self.summary(job)
            if job.refusal:
                yield f"{label}: {job.refusal.rstrip('.')}."
            elif summary and (remarks := wording.remarks(summary)):
                yield f"{label}: {remarks}"
            for key, judge in summary.judges.items() if summary else ():
                if 0 < len(judge.tasks) < len(PAPER_TASKS) and "+" not in key:
                    tasks = ", ".join(task.upper() for task in judge.tasks)
                    yield f"{key} has only {tasks}, so its average, all tasks and CTSR-3 are no match for four tasks'."

    def _departures(self, study: Study, jobs: Sequence[PlannedRun]) -> list[str]:
        """The model, and the options that were given other values than the paper's and apply to some row."""
        base, papers = dataclasses.replace(self._plan.base, protocol=study.protocol), Settings(protocol="crossvlad")
        names = [field.name for field in dataclasses.fields(Settings) if field.name not in study.varied]
        return [f"searched on {' and '.join(dict.fromkeys(job.searched.name for job in jobs))}"] + [
            option(name) + f" {wording.setting(name, value)}" * (value is not True)
            for name in names
            if (value := getattr(base, name)) != getattr(papers, name)
            and name not in ("model", "revision", "target_image")
            and any(name not in job.unused for job in jobs)
        ]
