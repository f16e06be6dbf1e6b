"""How `--recompute auto` decides, during a sample's search, whether local passes may go on."""

import math

from coevo_jax.objectives.passes import most_comparisons, next_comparison
from coevo_jax.runs.records import Comparison

LARGEST_SHARE = 0.6  # Of the tokens. Above it, local passes and their refreshes save too little.
_LEAST_SHARE = 0.7  # Of a whole step's gain, or of a promised one.
_SLIGHT = 0.02  # Of the gain so far. Steps overshoot, so shortfalls as small as this come and go.
_PATIENCE = 10  # Refreshes.

BEHIND = "a local step gained less than a whole one"
OVERSTATED = "local passes kept promising more than they gained"
STALLED = "the search stalled"


class Watch:
    """Sees only exact fitness values, and those that local passes promised.

    Attributes:
        reason: Why the search must go on with whole passes, once it must.
    """

    def __init__(self, steps: int) -> None:
        self._most = most_comparisons(steps)
        self.comparisons: list[Comparison] = []
        self.reason: str | None = None
        self._first = self._last = math.nan
        self._best, self._idle, self._due, self._doubts = -math.inf, 0, 0, 0

    def refreshed(self, promised: float, measured: float) -> None:
        """Note an anchor's fitness by a local and by a whole pass."""
        if math.isnan(self._first):
            self._first = measured
        elif self._falls_short(measured - self._last, promised - self._last):
            self._doubts += 1
        self._idle = 0 if measured > self._best else self._idle + 1
        self._best, self._last = max(self._best, measured), measured
        if self._idle >= _PATIENCE:
            self.reason = STALLED
        elif self._doubts and len(self.comparisons) >= self._most:
            self.reason = OVERSTATED

    def wants_comparison(self, generation: int) -> bool:
        """Whether the step that was taken in this generation is to be compared with a whole one."""
        return (generation >= self._due or self._doubts > 0) and len(self.comparisons) < self._most

    def compared(self, comparison: Comparison) -> None:
        """Note what both steps gained."""
        self.comparisons.append(comparison)
        self._due, self._doubts = next_comparison(comparison.generation), 0
        if self._falls_short(comparison.local_gain, comparison.whole_gain):
            self.reason = BEHIND

    def _falls_short(self, gain: float, other: float) -> bool:
        allowed = max((1 - _LEAST_SHARE) * other, _SLIGHT * (self._best - self._first))
        return not other - gain <= allowed
