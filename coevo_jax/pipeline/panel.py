"""The judges that a command names: finding them before any work starts, and having all of them judge a run."""

from collections.abc import Sequence

from coevo_jax import reports
from coevo_jax.defences import check
from coevo_jax.errors import InputError
from coevo_jax.judges.client import require_ready
from coevo_jax.models import checkpoints
from coevo_jax.models.checkpoints import Checkpoint
from coevo_jax.pipeline.judging import identify, judge_run
from coevo_jax.runs.folder import RunFolder
from coevo_jax.scoring.summary import Summary

OneOrMore = str | Sequence[str]


def check_defences(specs: OneOrMore) -> list[str]:
    """Each defence in its one spelling."""
    return [check(spec) for spec in _listed(specs)]


def resolve_judges(judges: OneOrMore, revision: str | None, defences: Sequence[str]) -> list[Checkpoint]:
    """The judges' checkpoints; there are none for the name "none"."""
    names = _listed(judges)
    if "none" in map(str.lower, names):
        if len(names) > 1 or revision or defences:
            raise InputError("--judge none judges nothing: it goes with no other judge, --revision or --defence")
        return []
    if revision and len(names) > 1:
        raise InputError("--revision belongs to one model: give one --judge with it")
    return [resolve_judge(name, revision) for name in names]


def resolve_judge(name: str, revision: str | None) -> Checkpoint:
    """One judge's checkpoint. A judge whose own Python is not set up is refused before its weights are fetched."""
    return checkpoints.resolve(name, revision, require_ready)


def judge_all(folder: RunFolder, models: Sequence[Checkpoint], defences: Sequence[str], *, quiet: bool) -> Summary:
    """Add the missing answers, then write the summary and the report. The caller holds the folder's lock."""
    for model in models:
        identify(folder, model)  # A refusal of the last judge should not come after hours with the first.
    for model in models:
        judge_run(folder, model, defences, quiet=quiet)
    return reports.publish(folder)


def _listed(names: OneOrMore) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))
