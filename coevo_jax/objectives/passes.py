"""What a search costs. A pass is one forward or one backward run of the encoder for one candidate."""

import dataclasses

from coevo_jax.errors import InputError
from coevo_jax.search import Strategy
from coevo_jax.settings import MAX_STEPS, Settings, grey_levels

CHECK = 1  # Measuring one image: the clean one, or a candidate as it would be saved.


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

    def most(self, steps: int) -> int:
        """The most that a sample takes at one budget. The clean and the saved image count too."""
        return self.strategy.passes(steps) + 2 * CHECK + self.extra

    def most_in_all(self, settings: Settings) -> int:
        """The same over all budgets. The smallest is found by halving, and each one tried may take all the passes."""
        halvings = max(grey_levels(float(settings.epsilon)) - 1, 0).bit_length() if settings.smallest_epsilon else 0
        return self.most(self.steps(settings)) * (1 + halvings)

    def steps(self, settings: Settings) -> int:
        """The generations: `--steps`, or as many as `--passes` pays for."""
        if settings.passes is None:
            return settings.steps
        if settings.passes < self.most(1):
            raise InputError(
                f"--passes {settings.passes} is too few: one generation of {settings.method} takes {self.most(1)}"
            )
        return min((settings.passes - self.most(0)) // self.generation, MAX_STEPS)
