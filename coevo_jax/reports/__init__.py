"""Reports on runs: the page, its tables as CSV and LaTeX, the terminal summary and the one-sample picture."""

from coevo_jax.reports.output import publish

__all__ = ["publish"]
