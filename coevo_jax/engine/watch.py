"""How `--recompute auto` decides, during a sample's search, whether local passes may go on."""

import math

from coevo_jax.objectives.passes import most_comparisons, next_comparison
from coevo_jax.runs.records import Comparison

_SHORTFALL = 0.3  # Of a whole step's gain, or of a promised one.
_SLIGHT, _NO_PROGRESS = 0.02, 0.001  # Of the gain so far.
_PATIENCE = 15  # Generations.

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
        self._best, self._progressed_at, self._due, self._doubtful = -math.inf, 0, 0, False

    def refreshed(self, generation: int, promised: float, measured: float) -> None:
        """Note an anchor's fitness by a local and by a whole pass."""
        if not math.isfinite(self._first):
            self._first = self._best = measured
        elif not promised - measured <= max(_SHORTFALL * (promised - self._last), _SLIGHT * self._gained):
            self._doubtful = True
        if measured - self._best > _NO_PROGRESS * self._gained:
            self._best, self._progressed_at = measured, generation
        self._last = measured
        if generation - self._progressed_at >= _PATIENCE:
            self.reason = STALLED
        elif self._doubtful and len(self.comparisons) >= self._most:
            self.reason = OVERSTATED

    def wants_comparison(self, generation: int) -> bool:
        """Whether the step that was taken in this generation is to be compared with a whole one."""
        return (generation >= self._due or self._doubtful) and len(self.comparisons) < self._most

    def compared(self, generation: int, local_gain: float, whole_gain: float) -> None:
        """Note what both steps gained.

        Late steps overshoot, and gain about nothing either way. So a gap is also held against the mean step so far.
        """
        self.comparisons.append(Comparison(generation=generation, local_gain=local_gain, whole_gain=whole_gain))
        self._due, self._doubtful = next_comparison(generation), False
        if not whole_gain - local_gain <= _SHORTFALL * max(abs(whole_gain), self._gained / max(generation, 1)):
            self.reason = BEHIND

    @property
    def _gained(self) -> float:
        return self._best - self._first
