"""Seconds a pass of each method, on the benchmark's photograph: `python -m coevo_jax.benchmark.methods`."""

import dataclasses
import itertools
import math
import statistics
from pathlib import Path

import jax

from coevo_jax import methods
from coevo_jax.benchmark.ours import set_up, time_turns
from coevo_jax.benchmark.sample import weights_at_hand
from coevo_jax.engine import devices
from coevo_jax.errors import InputError
from coevo_jax.hosts import compute_environment
from coevo_jax.models import ports
from coevo_jax.models.weight_cache import ensure_converted
from coevo_jax.settings import Settings
from coevo_jax.support import cli
from coevo_jax.support.parent import Child


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments:
    """Time the compiled search of every method that the model can run, by whole passes."""

    model: str = Settings.model
    """As for bench."""
    population: int = Settings.population
    """For the methods that have one."""
    passes: int = 54
    """At least so many of each method are timed."""
    methods: tuple[str, ...] = ()
    """Only these, beside coevo."""


def _settings(method: str, population: int) -> Settings:
    """Only the first steps are timed. `square` refuses a search as short as the default one."""
    return Settings(method=method, population=population, steps=1000, recompute="all").checked()


class MethodTimer:
    """One model, on one device, in a process like the search's."""

    def __init__(self, weights: str) -> None:
        port, tokenizer = ports.load(Path(weights), devices.precision("auto", jax.local_devices()[0]), language=True)
        self.loaded = jax.device_put(port), tokenizer

    def seconds_per_pass(self, method: str, population: int, passes: int) -> float:
        """The median over calls. The fastest would favour single trajectories, whose calls are short and many."""
        settings = _settings(method, population)
        executor, prepared = set_up(self.loaded, settings)
        each = executor.method.cost.generation
        calls = min(math.ceil(passes / each / executor.length), executor.steps // executor.length)
        return statistics.median(itertools.islice(time_turns(executor, prepared), calls)) / each


def command(given: Arguments) -> int:
    """Print a line for each method, `coevo` first."""
    if given.passes < 1:
        raise InputError(f"--passes must be 1 or more, not {given.passes}")
    names = ["coevo", *(given.methods or methods.METHODS)]
    built = {name: methods.build(_settings(name, given.population)) for name in names}
    checkpoint, random = weights_at_hand(given.model, None)
    arguments, taken = {"weights": str(ensure_converted(checkpoint))}, {}
    print(f"{checkpoint.name}{', random weights' if random else ''}: seconds a pass, and that over coevo's")
    with Child(
        "coevo_jax.benchmark.methods:MethodTimer", arguments, title="the timing", environment=compute_environment()
    ) as timer:
        for name, method in built.items():
            try:
                method.loss.require(checkpoint.family.name)
            except InputError:
                if given.methods:
                    raise
                continue
            timing = {"method": name, "population": given.population, "passes": given.passes}
            taken[name] = timer.call("seconds_per_pass", timing)
            print(f"{name:12} {taken[name]:8.3g} {taken[name] / taken['coevo']:5.2f}", flush=True)
    return 0


if __name__ == "__main__":
    cli.main(Arguments, command)
