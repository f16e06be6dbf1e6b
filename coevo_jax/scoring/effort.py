"""What success cost: how many samples succeed within a budget, or within a number of passes."""

import math
import statistics
from collections import Counter
from collections.abc import Collection

from coevo_jax.scoring.rates import Rate, share

Costs = Collection[int | None]
"""One for each scored sample, and None where it did not succeed."""


def success_within(costs: Costs) -> dict[int, Rate]:
    """The share of all samples that succeed at each cost or below, at the costs where it rises."""
    steps, succeeded = {}, 0
    for cost, count in sorted(Counter(cost for cost in costs if cost is not None).items()):
        succeeded += count
        steps[cost] = share(succeeded, len(costs))
    return steps


def median_cost(costs: Costs) -> int | None:
    """The least cost at which half of all samples succeed, or None if fewer ever do."""
    median = statistics.median_low(math.inf if cost is None else cost for cost in costs) if costs else math.inf
    return int(median) if math.isfinite(median) else None
