"""What a study's rows are, said alike before they run and under their table."""

from collections.abc import Iterator

from coevo_jax.reports.wording import allowed
from coevo_jax.settings import Settings, option
from coevo_jax.sweeps.plan import Plan
from coevo_jax.sweeps.studies import Study


def on_rows(plan: Plan, study: Study) -> Iterator[str]:
    """Each row's budget and region, the options that change nothing, and the rows that are the same search."""
    jobs = {row.label: plan.job(row) for row in study.rows if not row.clean}
    groups: dict[str, list[str]] = {}
    for label, job in jobs.items():
        groups.setdefault(allowed(job.budget), []).append(label)
    for budget, labels in groups.items():
        yield f"Our budget{f' for {"; ".join(labels)}' * (len(groups) > 1)}: {budget}."
    if study.protocol == "pixels" and any(row.published for row in study.rows):
        yield (
            "The paper's epsilon has no stated unit. In the benchmark's code it bounds the normalised input, where "
            "32/255 is about 7 grey levels. Read that way, our rows have over four times the paper's budget at the "
            "same epsilon. --protocol crossvlad uses the benchmark's unit."
        )
    given = [name for name, default in vars(Settings()).items() if getattr(plan.base, name) != default]
    if ignored := [option(name) for name in given if all(name in job.unused for job in jobs.values())]:
        yield f"Ignored, since no row's method uses it: {', '.join(ignored)}."
    same: dict[tuple[str, str], list[str]] = {}
    for row, first in plan.repeats(study).values():
        job = plan.job(row)
        idle = [option(name) for name in job.unused if row.changes.get(name) != first.changes.get(name)]
        cause = f", since {job.settings.method} does not use {' or '.join(idle)} here" if idle else ""
        same.setdefault((first.label, cause), []).append(row.label)
    for (label, cause), labels in same.items():
        yield f"{'; '.join(labels)}: the same search as {label}{cause}. It runs once, and is no further evidence."
