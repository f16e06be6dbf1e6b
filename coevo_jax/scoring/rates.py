"""Success rates, and success against cost, with 95% intervals."""

import decimal
import functools
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

from pydantic import BaseModel

from coevo_jax.models.registry import TASKS
from coevo_jax.tasks.paper import PAPER_TASKS

Success = Mapping[str, bool]
Costs = Collection[float | None]
"""The budget or the passes that each scored sample needed, and None where it did not succeed."""

Z = statistics.NormalDist().inv_cdf(0.975)
_UP = decimal.Context(prec=3, rounding=decimal.ROUND_CEILING)


class Rate(BaseModel, frozen=True):
    """A share of `samples` samples, with its 95% interval."""

    value: float
    low: float
    high: float
    samples: int


def measure_titles() -> dict[str, str]:
    """The heading of each measure, in the order of the paper's tables."""
    overall = {"average": "Average", "all_tasks": "All tasks", "ctsr3": "CTSR-3", "ctsr4": "CTSR-4"}
    return {task: task.upper() for task in TASKS} | overall


def measures(success: Success, tasks: tuple[str, ...]) -> Mapping[str, float]:
    """One sample's value for every measure that the tasks allow. A failed attack is an empty mapping."""
    return _measures(tuple(success.items()), tasks)


@functools.lru_cache(maxsize=4096)
def _measures(success: tuple[tuple[str, bool], ...], tasks: tuple[str, ...]) -> Mapping[str, float]:
    if not tasks:
        return {}
    passed = {task for task, succeeded in success if succeeded and task in tasks}
    values: dict[str, float] = {task: int(task in passed) for task in tasks}
    values |= {"average": len(passed) / len(tasks), "all_tasks": int(len(passed) == len(tasks))}
    for least in (3, 4):  # The paper's measures count only its own tasks.
        if len(PAPER_TASKS.keys() & tasks) >= least:
            values[f"ctsr{least}"] = int(len(PAPER_TASKS.keys() & passed) >= least)
    return values


def distinct[Value](by_measure: Mapping[str, Value]) -> dict[str, Value]:
    """The figures without CTSR-3 where there are just three tasks, since it then repeats "all tasks"."""
    repeats = len(TASKS.keys() & by_measure.keys()) == 3
    return {name: value for name, value in by_measure.items() if not (repeats and name == "ctsr3")}


def rates(samples: Iterable[Success], tasks: Collection[str]) -> dict[str, Rate]:
    """Every measure's rate over the samples."""
    counts: defaultdict[str, Counter[float]] = defaultdict(Counter)
    for success, number in Counter(tuple(sample.items()) for sample in samples).items():
        for name, value in _measures(success, tuple(tasks)).items():
            counts[name][value] += number
    return {name: _wilson(own, len(tasks) if name == "average" else 1) for name, own in counts.items()}


def share(successes: int, samples: int) -> Rate:
    """So many of so many samples."""
    return _wilson(+Counter({1.0: successes, 0.0: samples - successes}), 1)


def success_within(costs: Costs) -> dict[float, Rate]:
    """The share of all samples that succeed at each cost or below, at the costs where it rises.

    A cost that is no whole number is rounded up to three digits, or there would be a step for each sample.
    """
    steps, succeeded = {}, 0
    found = (
        cost if isinstance(cost, int) else float(_UP.create_decimal(str(cost))) for cost in costs if cost is not None
    )
    for cost, count in sorted(Counter(found).items()):
        succeeded += count
        steps[cost] = share(succeeded, len(costs))
    return steps


def median_cost(costs: Costs) -> float | None:
    """The least cost at which half of all samples succeed, or None if fewer ever do."""
    median = statistics.median_low(math.inf if cost is None else cost for cost in costs) if costs else math.inf
    return median if math.isfinite(median) else None


def _wilson(counts: Counter[float], tasks: int) -> Rate:
    """Wilson's interval for the mean of values that are each a share of `tasks` outcomes.

    The outcomes of one sample are correlated, so they are worth between one trial and `tasks` trials. The spread
    between samples says how many; where there is none to measure, they count as one.
    """
    samples = counts.total()
    mean = sum(value * count for value, count in counts.items()) / samples
    trials = float(samples)
    if len(counts) > 1:
        variance = sum(count * (value - mean) ** 2 for value, count in counts.items()) / (samples - 1)
        trials *= min(max(mean * (1 - mean) / variance, 1), tasks)
    pull = Z**2 / trials
    centre = (mean + pull / 2) / (1 + pull)
    margin = math.sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
    low, high = centre - margin if mean > 0 else 0, centre + margin if mean < 1 else 1
    return Rate(value=mean, low=low, high=high, samples=samples)
