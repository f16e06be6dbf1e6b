"""What local passes cost and save, from two runs of the same samples: `python -m coevo_jax.benchmark.quality`."""

import dataclasses
import statistics
from pathlib import Path

import tyro

from coevo_jax.errors import InputError
from coevo_jax.reports.results import Results, gather
from coevo_jax.reports.wording import recomputed
from coevo_jax.runs.folder import RunFolder, differences
from coevo_jax.runs.records import SearchLog
from coevo_jax.support import cli


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Compare the fitness gained, the time and the successes of two runs that differ only in --recompute."""

    exact: tyro.conf.Positional[Path]
    """The run with --recompute all."""
    local: tyro.conf.Positional[Path]
    """The run with --recompute auto or box."""


def command(given: Arguments) -> int:
    """Print each figure for both runs, and the second over the first."""
    exact, local = runs = [gather(RunFolder(path)) for path in (given.exact, given.local)]
    first, second = exact.folder.info, local.folder.info
    if first.settings.get("recompute") != "all":
        raise InputError(f"{given.exact} is no run with --recompute all: give that one first")
    passes = first.settings.get("passes")
    # Equal passes buy fewer steps where some go to refreshes.
    free = {"recompute", *(["steps"] if passes and passes == second.settings.get("passes") else [])}
    if unequal := differences(
        first.settings, {key: value for key, value in second.settings.items() if key not in free}
    ):
        raise InputError(f"the runs differ in more than --recompute: {'; '.join(unequal)}")
    samples = [[(one.sample.id, one.original) for one in run.scored if one.search] for run in runs]
    if first.model != second.model or samples[0] != samples[1] or not samples[0]:
        raise InputError("the runs must have searched the same samples on the same model")
    ours, theirs = _figures(local), _figures(exact)
    print(f"{f'{len(samples[0])} samples':32}{'exact':>10}{'local':>10}{'ratio':>8}")
    for title in theirs:
        ratio = f"{ours[title] / theirs[title]:8.1%}" if theirs[title] else ""
        print(f"{title:32}{theirs[title]:10.6g}{ours[title]:10.6g}{ratio}")
    shares = [_gain(b) / _gain(a) for a, b in zip(_logs(exact), _logs(local), strict=True) if _gain(a) > 0]
    if shares:
        print(f"A sample's gain is from {min(shares):.1%} to {max(shares):.1%} of the exact one.")
    print(recomputed(local.summary))
    return 0


def _logs(run: Results) -> list[SearchLog]:
    return [one.search for one in run.scored if one.search]


def _gain(log: SearchLog) -> float:
    return log.fitness - log.clean_fitness


def _figures(run: Results) -> dict[str, float]:
    return {
        "Mean fitness gained": statistics.fmean(map(_gain, _logs(run))),
        "Seconds of search": run.summary.seconds,
        "Passes": run.summary.passes,
        "Work, in whole passes": run.summary.work,
        "Strict successes on all tasks": len(run.outcomes["all"]),
        "Samples not judged": len(run.outcomes["unjudged"]),
    }


if __name__ == "__main__":
    cli.main(Arguments, command)
