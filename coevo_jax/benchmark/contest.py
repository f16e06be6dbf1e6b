"""Running each side of the benchmark in its own process, never both at once."""

import contextlib
import dataclasses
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

_PHASES = ("measure", "gradient")  # The one that needs less memory comes first, since only the peak can be read.
_CLEARLY = 1.3  # More than a shared machine drifts between two probes.


def time_ours(weights: Path, settings: Settings, devices: int, repeats: int) -> dict[str, Any]:
    """The figures of one population on a number of devices."""
    with _timer(weights, settings, devices) as timer:
        return _figures(timer, [], repeats)


def time_all(checkpoint: Checkpoint, weights: Path, settings: Settings, repeats: int, peer: str) -> dict[str, Any]:
    """The figures of generations on one device, as in `_side_by_side`.

    If all three fit a CPU's memory they take turns, since a shared machine's speed drifts. Otherwise, and on a GPU,
    whose memory JAX holds, each ends before the next starts.
    """
    with contextlib.ExitStack() as running:
        waiting: dict[Child, list[float]] = {}
        ours: list[dict[str, Any]] = []
        take_turns = False
        for mode in ("box", "all"):
            timer = running.enter_context(_timer(weights, dataclasses.replace(settings, recompute=mode), 1))
            conditions = timer.call("conditions", {})
            if mode == "box":
                take_turns = timer.call("leaves_room", {})
            if take_turns:
                waiting[timer] = []
            else:
                ours.append(_figures(timer, [], repeats))
                timer.close()

        def our_turn() -> None:
            for timer, times in waiting.items():
                times.append(timer.call("time", {}))

        theirs: dict[str, Any] = {"skipped": "--peer none"}
        if peer != "none":
            theirs = _time_baseline(checkpoint, settings, conditions, repeats, peer == "best", our_turn)
        ours += [_figures(timer, times, repeats) for timer, times in waiting.items()]
    return _side_by_side([one | {"took_turns": take_turns} for one in ours], theirs, "seconds_per_generation")


def time_steps(checkpoint: Checkpoint, weights: Path, settings: Settings, repeats: int, peer: str) -> dict[str, Any]:
    """The same for steps of `joint` on a model that takes tiles. Each side ends before the next: they are large."""
    ours = []
    for mode in ("box", "all"):
        with _timer(weights, dataclasses.replace(settings, recompute=mode), 1, "StepTimer") as timer:
            ours.append(timer.call("steps", {"repeats": repeats}))
            conditions = timer.call("conditions", {})
    theirs: dict[str, Any] = {"skipped": "--peer none"}
    if peer != "none":
        inform("Timing PyTorch")
        try:
            with _baseline("chat_baseline:ChatBaseline", checkpoint, settings, conditions) as baseline:
                theirs = baseline.call("steps", {"repeats": repeats})
        except (InputError, ChildError) as error:  # Our own figures are still worth having.
            theirs = {"skipped": str(error)}
    return _side_by_side(ours, theirs, "seconds_per_step")


def _side_by_side(ours: list[dict[str, Any]], theirs: dict[str, Any], key: str) -> dict[str, Any]:
    """Ours by local passes, with those by whole ones as `exact`. Both have the baseline's as `peer`."""
    for figures in ours:
        figures |= {"peer": theirs, "speedup": theirs[key] / figures[key] if key in theirs else None}
    return ours[0] | {"exact": ours[1]}


def _baseline(target: str, checkpoint: Checkpoint, settings: Settings, conditions: dict[str, str]) -> Child:
    arguments = {"source": checkpoint.source, "revision": checkpoint.revision, "settings": dataclasses.asdict(settings)}
    return Child(f"{__package__}.{target}", arguments | conditions, title="PyTorch", environment=compute_environment())


def _timer(weights: Path, settings: Settings, devices: int, kind: str = "Timer") -> Child:
    inform(f"Timing JAX: --recompute {settings.recompute}, population {settings.population}, devices {devices}")
    arguments = {"weights": str(weights), "settings": dataclasses.asdict(settings), "count": devices}
    return Child(f"{__package__}.ours:{kind}", arguments, title="JAX", environment=compute_environment())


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
    on_cpu = conditions["platform"] == "cpu"
    modes = [] if not compiling else ["default"] if on_cpu else ["default", "max-autotune"]
    probes: list[dict[str, Any]] = []
    try:
        with _baseline("baseline:Baseline", checkpoint, settings, conditions) as baseline:
            for phase in _PHASES:
                eager = _probes(baseline, phase, settings.population, on_cpu)
                probes += eager + _compiled_probes(baseline, eager, modes, on_cpu)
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


def _probes(baseline: Child, phase: str, population: int, on_cpu: bool) -> list[dict[str, Any]]:
    """Each kind of attention on one candidate, then the faster kind on batches that divide the population, eagerly.

    A CPU stops at a batch that is clearly slower. On a GPU one candidate says little, so both kinds go on.
    """
    probes = [_probe(baseline, phase, "eager", attention, 1, on_cpu) for attention in ("sdpa", "plain")]
    for last in sorted(probes, key=_seconds)[: 1 if on_cpu else 2]:
        for batch in (size for size in range(2, population + 1) if population % size == 0):
            if not last["seconds_per_candidate"]:
                break
            probes.append(_probe(baseline, phase, "eager", last["attention"], batch, on_cpu))
            if on_cpu and _seconds(probes[-1]) > _CLEARLY * _seconds(last):
                break
            last = probes[-1]
    return probes


def _compiled_probes(
    baseline: Child, eager: list[dict[str, Any]], modes: list[str], on_cpu: bool
) -> list[dict[str, Any]]:
    """Each compiles for minutes, so a kind of attention gets only its fastest eager batch, and on a CPU one too."""
    fastest = {probe["attention"]: probe["batch"] for probe in sorted(eager, key=_seconds, reverse=True)}
    variants = sorted({*fastest.items(), *((attention, 1) for attention in fastest if on_cpu)})
    return [_probe(baseline, eager[0]["phase"], mode, *variant, on_cpu) for mode in modes for variant in variants]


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
