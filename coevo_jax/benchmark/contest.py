"""Running each side of the benchmark in its own process, never both at once."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from coevo_jax.errors import CallError, ChildError, InputError
from coevo_jax.hosts import compute_environment
from coevo_jax.models.checkpoints import Checkpoint
from coevo_jax.settings import Settings
from coevo_jax.support.parent import Child
from coevo_jax.support.progress import inform

_PHASES = ("gradient", "measure")
_CLEARLY = 1.3  # More than a shared machine drifts between two probes.


def time_ours(weights: Path, settings: Settings, devices: int, repeats: int) -> dict[str, Any]:
    """The figures of one population on a number of devices."""
    with _timer(weights, settings, devices) as timer:
        return _figures(timer, [], repeats)


def time_both(
    checkpoint: Checkpoint, weights: Path, settings: Settings, repeats: int, *, compiling: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Our figures on one device, and the baseline's.

    On a CPU the sides take turns, since a shared machine's speed drifts. JAX holds a GPU's memory, so it goes first.
    """
    with _timer(weights, settings, 1) as timer:
        conditions, times = timer.call("conditions", {}), []
        baseline = functools.partial(_time_baseline, checkpoint, settings, conditions, repeats, compiling)
        if conditions["platform"] == "cpu":
            theirs = baseline(lambda: times.append(timer.call("time", {})))
            return _figures(timer, times, repeats), theirs
        ours = _figures(timer, [], repeats)
    return ours, baseline(lambda: None)


def _timer(weights: Path, settings: Settings, devices: int) -> Child:
    inform(f"Timing JAX: population {settings.population}, devices {devices}")
    arguments = {"weights": str(weights), "settings": dataclasses.asdict(settings), "count": devices}
    return Child("coevo_jax.benchmark.ours:Timer", arguments, title="JAX", environment=compute_environment())


def _figures(timer: Child, times: list[float], repeats: int) -> dict[str, Any]:
    missing = [timer.call("time", {}) for _ in range(repeats - len(times))]
    return dict(timer.call("figures", {"times": times + missing}))


def _time_baseline(
    checkpoint: Checkpoint,
    settings: Settings,
    conditions: dict[str, str],
    repeats: int,
    compiling: bool,
    our_turn: Callable[[], None],
) -> dict[str, Any]:
    """Try each way to run the gradient and the selection in PyTorch, then time generations with the best of each."""
    source = {"source": checkpoint.source, "revision": checkpoint.revision}
    arguments = source | conditions | {"settings": dataclasses.asdict(settings)}
    on_cpu = conditions["platform"] == "cpu"
    modes = ["eager", *([] if not compiling else ["default"] if on_cpu else ["default", "max-autotune"])]
    probes: list[dict[str, Any]] = []
    try:
        with Child(
            "coevo_jax.benchmark.baseline:Baseline", arguments, title="PyTorch", environment=compute_environment()
        ) as baseline:
            for mode, phase in itertools.product(modes, _PHASES):
                probes += _probes(baseline, phase, mode, settings.population, on_cpu)
            timed = sorted((probe for probe in probes if probe["seconds_per_candidate"]), key=_seconds, reverse=True)
            best = {probe["phase"]: (probe["mode"], probe["attention"], probe["batch"]) for probe in timed}
            if len(best) < len(_PHASES):
                return {"skipped": "no variant ran", "probes": probes}
            inform("Timing whole generations")
            times = []
            for _ in range(repeats):
                our_turn()
                times += baseline.call("generations", best | {"repeats": 1})
    except (InputError, ChildError) as error:  # Our own figures are still worth having.
        return {"skipped": str(error), "probes": probes}
    variants = {phase: describe(*best[phase]) for phase in _PHASES}
    return {"seconds_per_generation": min(times), "timings": times, "best": variants, "probes": probes}


def describe(mode: str, attention: str, batch: int) -> str:
    """A variant in words."""
    return f"{mode if mode == 'eager' else f'torch.compile ({mode})'}, {attention} attention, {batch} at a time"


def _probes(baseline: Child, phase: str, mode: str, population: int, on_cpu: bool) -> list[dict[str, Any]]:
    """Each kind of attention on one candidate, then the faster kind on batches that divide the population.

    A CPU stops at a batch that is clearly slower. On a GPU one candidate says little, so both kinds go on.
    """
    probes = [_probe(baseline, phase, mode, attention, 1, on_cpu) for attention in ("sdpa", "plain")]
    for last in sorted(probes, key=_seconds)[: 1 if on_cpu else 2]:
        for batch in (size for size in range(2, population + 1) if population % size == 0):
            if not last["seconds_per_candidate"]:
                break
            probes.append(_probe(baseline, phase, mode, last["attention"], batch, on_cpu))
            if on_cpu and _seconds(probes[-1]) > _CLEARLY * _seconds(last):
                break
            last = probes[-1]
    return probes


def _probe(baseline: Child, phase: str, mode: str, attention: str, batch: int, on_cpu: bool) -> dict[str, Any]:
    variant = {"phase": phase, "mode": mode, "attention": attention, "batch": batch}
    repeats = 5 if not on_cpu else 3 if batch == 1 else 2
    try:
        time = baseline.call("probe", variant | {"repeats": repeats})
        outcome = f"{time:.3g} s a candidate" if time else "does not fit the memory"
    except CallError as error:
        time, outcome = None, f"failed: {str(error)[:300]}"
    inform(f"Timing PyTorch: {phase}, {describe(mode, attention, batch)}: {outcome}")
    return variant | {"seconds_per_candidate": time, "outcome": outcome}


def _seconds(probe: dict[str, Any]) -> float:
    return float(probe["seconds_per_candidate"] or math.inf)
