"""What a run was allowed to change, in a unit that compares across runs: grey levels, or an L2 length."""

import re

from pydantic import BaseModel

from coevo_jax.runs.records import Audit, RunInfo
from coevo_jax.settings import grey_levels


class Budget(BaseModel, frozen=True):
    """Under `crossvlad`, `epsilon` bounds the normalised input, and `grey_levels` is the mean over the channels.

    That depends on the model, so it is None until the search has begun. Under the `l2` norm it is None too, and
    `epsilon` is the length of the whole change with pixels in [0, 1].
    """

    epsilon: float
    protocol: str
    grey_levels: float | None
    region: str | None
    norm: str = "linf"

    @classmethod
    def of(cls, info: RunInfo, std: float | None = None) -> "Budget | None":
        """A run's budget, or None for another tool's images that were checked against none.

        `std` is what the model's normalisation divides by, for a run that has not stated its budget yet.
        """
        if (epsilon := info.settings.get("epsilon")) is None:
            return None
        protocol, norm = info.settings.get("protocol", "pixels"), info.settings.get("norm", "linf")
        levels: float | None = None if norm == "l2" else grey_levels(epsilon)
        if protocol == "crossvlad":
            stated = re.search(r"([\d.]+) of 255 grey levels", info.execution.get("budget", ""))
            levels = float(stated[1]) if stated else std and round(255 * epsilon * std, 1)
        return cls(
            epsilon=epsilon, protocol=protocol, grey_levels=levels, region=info.settings.get("region"), norm=norm
        )


def budget_used(audit: Audit, info: RunInfo) -> float | None:
    """The least budget that allows a saved image, by its run's norm."""
    return audit.l2 if info.settings.get("norm") == "l2" else audit.largest_change
