"""Differences between two runs' successes on the same samples."""

import math
from collections.abc import Collection, Sequence

lazy from scipy import optimize, stats

from coevo_jax.scoring.rates import Rate, Success, Z, measures


class Difference(Rate, frozen=True):
    """The second run's rate less the first's. `first` and `second` are their successes on the paired samples.

    `p_value` is that of McNemar's exact test, two-sided. The average has none, being no count of samples.
    """

    first: float
    second: float
    p_value: float | None

    @property
    def is_clear(self) -> bool:
        """Whether chance is an unlikely cause, at the level of 5%."""
        return self.low > 0 or self.high < 0 if self.p_value is None else self.p_value < 0.05


def differences(pairs: Sequence[tuple[Success, Success]], tasks: Collection[str]) -> dict[str, Difference]:
    """For each measure, the second of each pair less the first."""
    values = [(measures(first, tuple(tasks)), measures(second, tuple(tasks))) for first, second in pairs]
    found, samples = {}, len(pairs)
    for name in values[0][0] if values else ():
        first = sum(before[name] for before, _ in values)
        changes = [after[name] - before[name] for before, after in values]
        up, down = sum(change for change in changes if change > 0), -sum(change for change in changes if change < 0)
        found[name] = Difference(
            value=(up - down) / samples,
            low=lower_limit(up, down, samples),
            high=-lower_limit(down, up, samples),
            samples=samples,
            first=first,
            second=first + up - down,
            p_value=None if name == "average" else mcnemar(int(up), int(down)),
        )
    return found


def mcnemar(up: int, down: int) -> float:
    """The exact two-sided p-value: were the runs alike, each pair that differs would go up or down as a coin falls."""
    return float(stats.binomtest(up, up + down).pvalue) if up + down else 1.0


def lower_limit(up: float, down: float, pairs: int) -> float:
    """The lower end of Tango's score interval, where so many of the pairs went up and down.

    It is corrected for continuity by one pair, as in McNemar's corrected test. With less, the interval misses the
    truth too often for a few dozen pairs or fewer. A pair may count in part, as for the average: the variance is
    then overstated, so the interval errs on the wide side.
    """

    def excess(difference: float) -> float:
        spread = difference * (1 - difference)
        linear = (2 * pairs - up + down) * difference - up - down
        likeliest_down = (math.sqrt(max(linear**2 + 8 * pairs * down * spread, 0)) - linear) / (4 * pairs)
        deviation = math.sqrt(max(pairs * (2 * likeliest_down + spread), 0))
        return up - down - 1 - pairs * difference - Z * deviation

    least = -1 + 1e-9  # At -1 itself the deviation is 0.
    return optimize.brentq(excess, least, (up - down) / pairs) if excess(least) > 0 else -1.0
