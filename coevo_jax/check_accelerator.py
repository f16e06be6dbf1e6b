"""Check a device before trusting it with a long run: `scripts/check-accelerator`."""

import dataclasses
import functools
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from coevo_jax import bench
from coevo_jax.benchmark import display
from coevo_jax.benchmark.sample import random_checkpoint
from coevo_jax.errors import ChildError, InputError
from coevo_jax.hosts import compute_environment
from coevo_jax.models.checkpoints import Checkpoint
from coevo_jax.models.weight_cache import ensure_converted
from coevo_jax.runs.records import versions
from coevo_jax.support import cli
from coevo_jax.support.accelerators import has_gpu
from coevo_jax.support.files import write_text
from coevo_jax.support.parent import Child
from coevo_jax.support.progress import inform

# The model for the checks that need `joint`, which is quick to compile on OWL-ViT, and the one for all others.
_MODELS = {"small": ("owlvit-small", "florence2-small"), "full": ("owlvit", "florence2-base")}
_SAME_FITNESS = {"float32": 1e-4, "bfloat16": 1e-2}  # Two programs for the same sums may round differently.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments:
    """Check parity, repeatability, the chunk and batches of samples, and time the search beside PyTorch.

    All weights are random, and nothing is downloaded.
    """

    json: Path = Path("results/accelerator.json")
    """The file for all figures. It is written again after each check, so a job that is cut off keeps them."""
    size: Literal["auto", "small", "full"] = "auto"
    """full takes the shapes of Florence-2-base and OWL-ViT, small far smaller ones. auto is small on a CPU."""
    peer: Literal["best", "eager", "none"] = "eager"
    """best also tries torch.compile, which takes many minutes. Only its speed-up is one to quote."""


def command(given: Arguments) -> int:
    """Run every check, whatever became of the others, and return the exit status."""
    bench.require_new_file(given.json)
    with Child("coevo_jax.benchmark.checks:Device", {}, title="JAX") as device:
        hardware = device.call("hardware")
    if given.size == "auto" and hardware["platform"] == "cpu" and has_gpu():
        raise InputError("JAX does not use this machine's GPU. Mend that, or check the CPU with --size small")
    size = given.size if given.size != "auto" else "small" if hardware["platform"] == "cpu" else "full"
    detector, florence = map(random_checkpoint, ("owlvit", "florence2"), _MODELS[size])
    results: dict[str, Any] = {"size": size, "hardware": hardware, "versions": versions(), "passed": False}
    first_image = functools.cache(lambda model: _ask(model, "image", chunk=None))
    checks: dict[str, tuple[Checkpoint, Callable[[Checkpoint], dict[str, Any]]]] = {
        "parity": (florence, _parity),
        "repeatability": (florence, lambda model: _repeatability(first_image(model), _ask(model, "image", chunk=None))),
        "chunk": (florence, lambda model: _chunk(first_image(model), _ask(model, "image", chunk=1))),
        "batches": (detector, lambda model: _ask(model, "batches")),
        "bench": (florence, lambda model: _bench(model, given.peer)),
    }
    for name, (model, check) in checks.items():
        inform(f"Checking {name} on {model.name}, with random weights")
        began = time.perf_counter()
        try:
            found = check(model)
        except (InputError, ChildError) as error:
            found = {"passed": False, "error": str(error)}
        results[name] = found | {"model": model.name, "seconds": time.perf_counter() - began}
        results["passed"] = all(results.get(one, {}).get("passed") for one in checks)
        write_text(given.json, json.dumps(results, indent=2))
        print(f"{name}: {'passed' if found['passed'] else 'FAILED'} {found.get('error', '')}".strip(), flush=True)
    print(f"Wrote {given.json}")
    return 0 if results["passed"] else cli.FAILED


def _ask(model: Checkpoint, check: str, **arguments: Any) -> dict[str, Any]:
    """Each check has a process of its own, so that one that crashes or fills the device spoils no other."""
    weights, target = {"weights": str(ensure_converted(model, inform))}, "coevo_jax.benchmark.checks:Checks"
    with Child(target, weights, title="the check", environment=compute_environment()) as child:
        return dict(child.call(check, arguments))


def _parity(model: Checkpoint) -> dict[str, Any]:
    with Child("coevo_jax.benchmark.parity:Parity", {}, title="the check") as child:
        return dict(child.call("check", {"source": model.source}))


def _repeatability(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    same = first["sha256"] == second["sha256"]
    return {"same_image": same, "gains": [first["gain"], second["gain"]], "passed": same and first["gain"] > 0}


def _chunk(largest: dict[str, Any], single: dict[str, Any]) -> dict[str, Any]:
    difference = abs(largest["first_fitness"] - single["first_fitness"])
    found = {key: largest[key] for key in ("chosen", "used", "program_memory_bytes")}
    return found | {"fitness_difference": difference, "passed": difference < _SAME_FITNESS[largest["precision"]]}


def _bench(model: Checkpoint, peer: Literal["best", "eager", "none"]) -> dict[str, Any]:
    results = bench.measure(bench.Arguments(model=model.source, peer=peer))
    results["random_weights"] = True
    display.print_results(results)
    has_peer = peer != "none" and results["hardware"]["platform"] != "tpu"
    return results | {"passed": results["speedup"] is not None or not has_peer}


if __name__ == "__main__":
    cli.main(Arguments, command)
