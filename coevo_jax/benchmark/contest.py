"""Running each side of the benchmark in its own process, one after the other."""

import dataclasses
import itertools
from pathlib import Path
from typing import Any

from coevo_jax.checkpoints import Checkpoint
from coevo_jax.errors import CallError, ChildError, InputError
from coevo_jax.hosts import compute_environment
from coevo_jax.processes.parent import Child
from coevo_jax.progress import say
from coevo_jax.settings import Settings

_PHASES = ("gradient", "measure")


def time_ours(weights: Path, settings: Settings, devices: int, repeats: int) -> dict[str, Any]:
    """The figures of one population on a number of devices."""
    say(f"Timing JAX: population {settings.population}, devices {devices}")
    arguments = {"weights": str(weights), "settings": dataclasses.asdict(settings), "count": devices}
    with Child("coevo_jax.benchmark.ours:Timer", arguments, title="JAX", environment=compute_environment()) as timer:
        return dict(timer.call("measure", {"repeats": repeats}))


def time_peer(
    checkpoint: Checkpoint, settings: Settings, ours: dict[str, Any], repeats: int, *, compiling: bool
) -> dict[str, Any]:
    """Try each way to run the gradient and the selection in PyTorch, then time generations with the best of each."""
    arguments = {
        "source": checkpoint.source,
        "revision": checkpoint.revision,
        "settings": dataclasses.asdict(settings),
        "platform": ours["hardware"]["platform"],
        "precision": ours["precision"],
    }
    on_cpu = arguments["platform"] == "cpu"
    modes = ["eager", *([] if not compiling else ["default"] if on_cpu else ["default", "max-autotune"])]
    probes: list[dict[str, Any]] = []
    try:
        with Child(
            "coevo_jax.benchmark.peer:Peer", arguments, title="PyTorch", environment=compute_environment()
        ) as peer:
            for mode, phase in itertools.product(modes, _PHASES):
                probes += _probes(peer, phase, mode, settings.population, on_cpu)
            timed = [probe for probe in probes if probe["seconds_per_candidate"]]
            timed.sort(key=lambda probe: -probe["seconds_per_candidate"])
            best = {probe["phase"]: (probe["mode"], probe["batch"]) for probe in timed}
            if len(best) < len(_PHASES):
                return {"skipped": "no variant ran", "probes": probes}
            say("Timing PyTorch: whole generations")
            times = peer.call("generations", best | {"repeats": repeats})
    except (InputError, ChildError) as error:  # Our own figures are still worth having.
        return {"skipped": str(error), "probes": probes}
    variants = {phase: describe(*best[phase]) for phase in _PHASES}
    return {"seconds_per_generation": min(times), "timings": times, "best": variants, "probes": probes}


def describe(mode: str, batch: int) -> str:
    """A variant in words."""
    return f"{mode if mode == 'eager' else f'torch.compile ({mode})'}, {batch} at a time"


def _probes(peer: Child, phase: str, mode: str, population: int, on_cpu: bool) -> list[dict[str, Any]]:
    """One candidate at a time, then batches that divide the population. A CPU stops at the first that is no faster."""
    probes: list[dict[str, Any]] = []
    for batch in (size for size in range(1, population + 1) if population % size == 0):
        variant = {"phase": phase, "mode": mode, "batch": batch}
        try:
            time = peer.call("probe", variant | {"repeats": 2 if on_cpu else 5})
            outcome = f"{time:.3g} s a candidate" if time else "does not fit the memory"
        except CallError as error:
            time, outcome = None, f"failed: {str(error)[:300]}"
        say(f"Timing PyTorch: {phase}, {describe(mode, batch)}: {outcome}")
        probes.append(variant | {"seconds_per_candidate": time, "outcome": outcome})
        if not time or (on_cpu and batch > 1 and time >= probes[-2]["seconds_per_candidate"]):
            break
    return probes
