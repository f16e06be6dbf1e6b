"""Success rates, differences between them and success against cost, with 95% intervals."""

import math
import operator
import statistics
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from pydantic import BaseModel

from coevo_jax.models.registry import TASKS
from coevo_jax.tasks.paper import PAPER_TASKS

Success = Mapping[str, bool]
Costs = Collection[int | None]
"""The grey levels or the passes that each scored sample needed, and None where it did not succeed."""

_Z = statistics.NormalDist().inv_cdf(0.975)


class Rate(BaseModel, frozen=True):
    """A share of `samples` samples, or a difference of two shares, with its 95% interval."""

    value: float
    low: float
    high: float
    samples: int


def measure_titles() -> dict[str, str]:
    """The heading of each measure, in the order of a table's columns."""
    overall = {"average": "Average", "all_tasks": "All tasks", "ctsr3": "CTSR-3", "ctsr4": "CTSR-4"}
    return {task: task.upper() for task in TASKS} | overall


def rates(samples: Sequence[Success], tasks: Sequence[str]) -> dict[str, Rate]:
    """Every measure that the tasks allow. A failed attack is an empty mapping."""
    values = _by_measure(samples, tasks)
    return {name: _wilson(Counter(own), len(tasks) if name == "average" else 1) for name, own in values.items()}


def differences(pairs: Sequence[tuple[Success, Success]], tasks: Sequence[str]) -> dict[str, Rate]:
    """For each measure, the second of each pair less the first."""
    first, second = (_by_measure([pair[side] for pair in pairs], tasks) for side in (0, 1))
    return {name: _agresti_min(Counter(map(operator.sub, second[name], first[name], strict=True))) for name in first}


def success_within(costs: Costs) -> dict[int, Rate]:
    """The share of all samples that succeed at each cost or below, at the costs where it rises."""
    steps, succeeded = {}, 0
    for cost, count in sorted(Counter(cost for cost in costs if cost is not None).items()):
        succeeded += count
        steps[cost] = _wilson(+Counter({1.0: succeeded, 0.0: len(costs) - succeeded}), 1)
    return steps


def median_cost(costs: Costs) -> int | None:
    """The least cost at which half of all samples succeed, or None if fewer ever do."""
    median = statistics.median_low(math.inf if cost is None else cost for cost in costs) if costs else math.inf
    return int(median) if math.isfinite(median) else None


def _by_measure(samples: Sequence[Success], tasks: Sequence[str]) -> dict[str, list[float]]:
    """Each measure's value for each sample."""
    if not (samples and tasks):
        return {}
    passed = [{task for task in tasks if sample.get(task)} for sample in samples]
    values: dict[str, list[float]] = {task: [task in own for own in passed] for task in tasks}
    values["average"] = [len(own) / len(tasks) for own in passed]
    values["all_tasks"] = [len(own) == len(tasks) for own in passed]
    for least in (3, 4):  # The paper's measures count only its own tasks.
        if len(PAPER_TASKS.keys() & tasks) >= least:
            values[f"ctsr{least}"] = [len(PAPER_TASKS.keys() & own) >= least for own in passed]
    return values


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
