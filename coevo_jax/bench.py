"""Measure the search's throughput, beside the same algorithm in PyTorch: `python -m coevo_jax.bench`."""

# As `lazy import`, in the form that Python 3.12 passes over. So --help and a wrong option answer at once.
__lazy_modules__ = [
    "coevo_jax",
    "coevo_jax.benchmark",
    "coevo_jax.benchmark.sample",
    "coevo_jax.models.checkpoints",
    "coevo_jax.models.weight_cache",
]

import dataclasses
import json
from pathlib import Path
from typing import Any, Literal

from coevo_jax import methods
from coevo_jax.benchmark import contest, display
from coevo_jax.benchmark.sample import weights_at_hand
from coevo_jax.errors import ChildError, InputError
from coevo_jax.models.checkpoints import check_longest_edge
from coevo_jax.models.weight_cache import ensure_converted
from coevo_jax.runs.records import versions
from coevo_jax.settings import Settings
from coevo_jax.support import cli
from coevo_jax.support.files import write_text
from coevo_jax.support.progress import inform

_MAX_REPEATS = 20  # The paper's 100 generations are 20 calls on an accelerator.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments:
    """Time generations of the compiled search on a box of a quarter of the image, by local and by whole passes.

    For a model that takes tiles, such as smolvlm-256m, it times steps of joint.
    """

    model: str = Settings.model
    """As for run. A named model that is not downloaded gets random weights at its true shapes."""
    revision: str | None = None
    """The model's branch, tag or commit on the hub."""
    longest_edge: int | None = None
    """As for run."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The type of the products, for both sides."""
    chunk: int | None = None
    """Candidates that a device evaluates at once. The default is run's."""
    repeats: int = 3
    """Timings of each side; the fastest counts."""
    peer: Literal["best", "eager", "none"] = "best"
    """best also tries torch.compile, which takes minutes."""
    populations: tuple[int, ...] = ()
    """Also sweep these populations."""
    devices: tuple[int, ...] = ()
    """Also sweep these numbers of devices, which share the population."""
    json: Path | None = None
    """Write the figures, versions and hardware to this file."""
    plot: Path | None = None
    """Plot the sweep to this .png, .svg or .pdf file."""


def command(given: Arguments) -> int:
    """Measure, print and store the figures."""
    _check(given)
    results = measure(given)
    display.print_results(results)
    if given.json:
        write_text(given.json, json.dumps(results, indent=2))
    if given.plot and results["sweep"]:
        display.plot_sweep(results, given.plot)
    return cli.FAILED if results["left_out"] else 0


def measure(given: Arguments) -> dict[str, Any]:
    """The figures, as --json stores them."""

    def settings(population: int) -> Settings:
        return Settings(recompute="box", population=population, precision=given.precision, chunk=given.chunk).checked()

    headline = (Settings.population, 1)
    sweep = [(size, count) for count in given.devices or [1] for size in given.populations or [Settings.population]]
    for population, _ in sweep:
        methods.build(settings(population))
    checkpoint, random = weights_at_hand(given.model, given.revision)
    check_longest_edge(given.longest_edge, [checkpoint])
    if checkpoint.family.tiled and (given.populations or given.devices or given.chunk):
        raise InputError(
            f"on {checkpoint.name} one trajectory is timed: leave out --populations, --devices and --chunk"
        )
    if random:
        inform(f"{given.model} is not downloaded: timing random weights at its true shapes")
    weights = ensure_converted(checkpoint, inform)
    model = {"model": checkpoint.name, "revision": checkpoint.revision, "random_weights": random}
    time_both, first = contest.time_all, settings(headline[0])
    if checkpoint.family.tiled:
        joint = Settings(method="joint", epsilon="8/255", population=1, longest_edge=given.longest_edge)
        time_both, first = contest.time_steps, dataclasses.replace(joint, precision=given.precision).checked()
    ours = time_both(checkpoint, weights, first, given.repeats, given.peer)
    timed, left_out = {headline: {key: ours[key] for key in ours if key not in ("peer", "speedup", "exact")}}, []
    for population, count in sorted(set(sweep) - {headline}):
        try:
            timed[population, count] = contest.time_ours(weights, settings(population), count, given.repeats)
        except (InputError, ChildError) as error:  # A sweep is meant to go as far as the hardware does.
            left_out.append(f"population {population} on {count} devices: {error}")
            inform(f"Left out: {left_out[-1]}")
    points = [timed[point] for point in sweep if point in timed] if given.populations or given.devices else []
    rest = {"exact": model | ours["exact"], "sweep": points, "left_out": left_out, "versions": versions()}
    return model | ours | rest


def _check(given: Arguments) -> None:
    if not 1 <= given.repeats <= _MAX_REPEATS:
        raise InputError(f"--repeats must be from 1 to {_MAX_REPEATS}, not {given.repeats}")
    if min(given.devices, default=1) < 1:
        raise InputError("--devices must be 1 or more")
    if given.plot and not (given.populations or given.devices):
        raise InputError("--plot draws a sweep: add --populations or --devices")
    if given.plot and given.plot.suffix not in (".png", ".svg", ".pdf"):
        raise InputError(f"--plot must name a .png, .svg or .pdf file, not {given.plot}")
    for path in filter(None, (given.json, given.plot)):
        require_new_file(path)


def require_new_file(path: Path) -> None:
    """Refuse a path that holds anything."""
    if path.exists() and (path.is_dir() or path.stat().st_size):
        raise InputError(f"{path} exists, and earlier results are never overwritten: choose another name")


if __name__ == "__main__":
    cli.main(Arguments, command)
