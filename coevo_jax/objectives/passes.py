"""What a search costs. A pass is one forward or one backward run of the encoder for one candidate."""

import bisect
import dataclasses
import math

from coevo_jax.errors import InputError
from coevo_jax.search import Strategy
from coevo_jax.search.rounds import COMPARISON
from coevo_jax.settings import MAX_STEPS, Recompute, Settings, grey_levels

CHECK = 1  # Measuring one image: the clean one, or a candidate as it would be saved, or the anchor of local passes.
L2_HALVINGS = 7  # The most budgets that are tried below the first, in the search for the smallest length.
_PASSES_A_ROUND = 10  # At least so many local passes follow each refresh.


def next_comparison(generation: int) -> int:
    """When `--recompute auto` is next to compare a local step with a whole one: at 0, 10, 20, 40 and so on."""
    return max(10, 2 * generation)


def most_comparisons(steps: int) -> int:
    """Those that fall due, and one more for each of them where a refresh gives cause."""
    due, count = 0, 0
    while due < steps:
        due, count = next_comparison(due), count + 1
    return 2 * count


@dataclasses.dataclass(frozen=True)
class Cost:
    """The passes of a strategy, with the `extra` ones that its loss may take to describe a sample."""

    strategy: Strategy
    extra: int

    @property
    def measurement(self) -> int:
        """Of a turn that only measures the population, as the last one does."""
        return self.strategy.passes(0)

    @property
    def generation(self) -> int:
        """Of a turn that also takes a gradient step."""
        return self.strategy.passes(1) - self.measurement

    @property
    def round_length(self) -> int:
        """The turns of local passes between two refreshes."""
        return math.ceil(_PASSES_A_ROUND / self.generation)

    def most(self, steps: int, recompute: Recompute = "all") -> int:
        """The most that a sample takes at one budget. The clean and the saved image count too."""
        passes = self.strategy.passes(steps) + 2 * CHECK + self.extra
        if recompute != "all":
            passes += (math.ceil((steps + 1) / self.round_length) + 1) * CHECK
        if recompute == "auto":  # It may throw its first round away.
            passes += self.round_length * self.generation + most_comparisons(steps) * COMPARISON
        return passes

    def most_in_all(self, settings: Settings, recompute: Recompute) -> int:
        """The same over all budgets. The smallest is found by halving, and each one tried may take all the passes."""
        levels = grey_levels(float(settings.epsilon))
        halvings = L2_HALVINGS if settings.norm == "l2" else max(levels - 1, 0).bit_length()
        return self.most(self.steps(settings, recompute), recompute) * (1 + halvings * settings.smallest_epsilon)

    def steps(self, settings: Settings, recompute: Recompute) -> int:
        """The generations: `--steps`, or as many as `--passes` pays for."""
        if settings.passes is None:
            return settings.steps
        if settings.passes < (least := self.most(1, recompute)):
            raise InputError(
                f"--passes {settings.passes} is too few: one generation of {settings.method} takes {least}"
            )
        return bisect.bisect_right(range(1, MAX_STEPS + 1), settings.passes, key=lambda n: self.most(n, recompute))
