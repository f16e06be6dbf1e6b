"""Success rates and differences between them, with 95% intervals."""

import math
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence

from pydantic import BaseModel

from coevo_jax.models.registry import TASKS
from coevo_jax.tasks.paper import PAPER_TASKS

Success = Mapping[str, bool]

_Z = statistics.NormalDist().inv_cdf(0.975)
MEASURES = {
    **{task: task.upper() for task in TASKS},
    "average": "Average",
    "all_tasks": "All tasks",
    "ctsr3": "CTSR-3",
    "ctsr4": "CTSR-4",
}


class Rate(BaseModel, frozen=True):
    """A share of `samples` samples, or a difference of two shares, with its 95% interval."""

    value: float
    low: float
    high: float
    samples: int


def rates(samples: Sequence[Success], tasks: Sequence[str]) -> dict[str, Rate]:
    """Every measure that the tasks allow. A failed attack is an empty mapping."""
    values: dict[str, Counter[float]] = {}
    for passed, count in Counter(_passed(sample, tasks) for sample in samples).items():
        for measure, value in _measures(passed, tasks).items():
            values.setdefault(measure, Counter())[value] += count
    return {measure: _wilson(counts, len(tasks) if measure == "average" else 1) for measure, counts in values.items()}


def share(succeeded: int, samples: int) -> Rate:
    """The rate of one outcome."""
    return _wilson(+Counter({1.0: succeeded, 0.0: samples - succeeded}), 1)


def differences(pairs: Sequence[tuple[Success, Success]], tasks: Sequence[str]) -> dict[str, Rate]:
    """For each measure, the second of each pair less the first."""
    values: dict[str, Counter[float]] = {}
    for (first, second), count in Counter((_passed(a, tasks), _passed(b, tasks)) for a, b in pairs).items():
        before = _measures(first, tasks)
        for measure, value in _measures(second, tasks).items():
            values.setdefault(measure, Counter())[value - before[measure]] += count
    return {measure: _agresti_min(counts) for measure, counts in values.items()}


def _passed(sample: Success, tasks: Sequence[str]) -> frozenset[str]:
    return frozenset(task for task in tasks if sample.get(task))


def _measures(passed: frozenset[str], tasks: Sequence[str]) -> dict[str, float]:
    measures: dict[str, float] = {task: task in passed for task in tasks}
    measures |= {"average": len(passed) / len(tasks), "all_tasks": len(passed) == len(tasks)}
    for least in (3, 4):  # The paper's measures count only its own tasks.
        if len(PAPER_TASKS.keys() & tasks) >= least:
            measures[f"ctsr{least}"] = len(PAPER_TASKS.keys() & passed) >= least
    return measures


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
    pull = _Z**2 / trials
    centre = (mean + pull / 2) / (1 + pull)
    margin = math.sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
    low, high = centre - margin if mean > 0 else 0, centre + margin if mean < 1 else 1
    return Rate(value=mean, low=low, high=high, samples=samples)


def _agresti_min(counts: Counter[float]) -> Rate:
    """The normal interval after adding half a pair of each kind, so that few or equal pairs claim no certainty."""
    samples, total = counts.total(), sum(value * count for value, count in counts.items())
    centre = total / (samples + 2)
    variance = (sum(count * value**2 for value, count in counts.items()) + 1) / (samples + 2) - centre**2
    margin = _Z * math.sqrt(variance / (samples + 2))
    return Rate(value=total / samples, low=max(centre - margin, -1), high=min(centre + margin, 1), samples=samples)
