"""Timing the very program that `run` uses, in a process of its own."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from coevo_jax.benchmark.clock import peak_resident_bytes, seconds
from coevo_jax.benchmark.sample import SAMPLE, photograph
from coevo_jax.engine import devices, lanes, programs
from coevo_jax.engine.searcher import Job, Searcher
from coevo_jax.errors import InputError
from coevo_jax.models import ops, store
from coevo_jax.settings import Settings


class Timer:
    """One population on a number of devices."""

    def __init__(self, weights: str, settings: dict[str, Any], count: int) -> None:
        jax.config.update("jax_enable_compilation_cache", False)  # The time to compile is one of the figures.
        if platforms := jax.config.values["jax_platforms"]:  # Operations are counted on the CPU.
            jax.config.update("jax_platforms", ",".join(dict.fromkeys([*platforms.split(","), "cpu"])))
        if count > jax.local_device_count():
            raise InputError(f"--devices {count}: JAX finds only {jax.local_device_count()}")
        devices.warn_of_trouble()
        given, group = Settings(**settings), jax.local_devices()[:count]
        self.precision = devices.precision(given.precision, group[0])
        self.searcher = Searcher(*store.load(Path(weights), self.precision), given, group)
        self.job = self.searcher.prepare(SAMPLE, photograph())
        (self.compiling,) = seconds(self._build, 1)
        self._turns = time_turns(self.searcher, self.job, warm=True)

    def _build(self) -> None:
        if self.searcher.wants_chunk:
            self.searcher.choose_chunk(self.job)
        self.searcher.program(self.job)

    def conditions(self) -> dict[str, str]:
        """What the peer must match."""
        return {"platform": self.searcher.device.platform, "precision": self.precision}

    def time(self) -> float:
        """The seconds a generation in one more call of the compiled search."""
        return next(self._turns)

    def figures(self, times: list[float]) -> dict[str, Any]:
        """The fastest of `times`, with what it cost and achieved."""
        searcher, job, population = self.searcher, self.job, self.searcher.method.strategy.population
        peak = (searcher.device.memory_stats() or {}).get("peak_bytes_in_use") or peak_resident_bytes()
        passes = searcher.method.strategy.passes
        return {
            "population": population,
            "devices": searcher.mesh.size,
            "precision": self.precision,
            "chunk": searcher.program(job).chunk,
            "compile_seconds": self.compiling,
            "timings": times,
            "seconds_per_generation": min(times),
            "candidates_per_second": population / min(times),
            "seconds_per_image": min(times) * passes(Settings.steps) / (passes(1) - passes(0)),
            "flops_per_second": population * _flops_per_candidate(searcher, job) / min(times),
            "matrix_flops_per_second": searcher.mesh.size * self._matrix_rate(),
            "peak_memory_bytes": peak,
            "program_memory_bytes": devices.memory_needed(searcher.program(job).compiled),
            "hardware": devices.hardware(),
        }

    def _matrix_rate(self) -> float:
        rows, inner, columns = (2304, 1024, 4096) if self.searcher.device.platform == "cpu" else (8192,) * 3
        # Constant operands would let a GPU run cooler, and so faster, than it can on real ones.
        a, b = (jax.random.normal(jax.random.key(0), shape) for shape in ((rows, inner), (inner, columns)))
        a, b, dtype = a.astype(self.precision), b.astype(self.precision), jnp.dtype(self.precision)
        result = jnp.float32 if self.searcher.device.platform == "cpu" else dtype  # As the device writes it.
        product = jax.jit(lambda a, b: ops.product("ni,io->no", dtype, a, b).astype(result))
        return 2 * rows * inner * columns / min(seconds(lambda: product(a, b).block_until_ready(), 12))


def time_turns(searcher: Searcher, job: Job, warm: bool) -> Iterator[float]:
    """The seconds a generation in one call after another of a job's compiled search.

    To `warm` is to spend a call on loading the kernels and touching the memory, as the peer's probes do for it.
    """
    program, state = searcher.program(job), searcher.place(job.blank)
    if warm:
        lanes.answer(searcher, [lanes.Call(program, searcher.place(job.blank), job.task)])

    def call() -> None:
        nonlocal state
        state = lanes.answer(searcher, [lanes.Call(program, state, job.task)])[0].state

    while True:
        yield seconds(call, 1)[0] / searcher.length


def _flops_per_candidate(searcher: Searcher, job: Job) -> float:
    """XLA's count for one gradient and one measurement, as we compute them: what algebra saves is not credited."""

    def loss(delta: jax.Array, objective: programs.OnSample) -> jax.Array:
        return objective(delta, ())[0]

    arguments = (job.blank.best_delta, programs.OnSample(searcher.model, job.task))
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(jnp.shape(x), jnp.result_type(x)), arguments)
    with jax.default_device(jax.devices("cpu")[0]):  # Not every backend can count without compiling.
        passes = (jax.jit(function).lower(*shapes) for function in (jax.grad(loss), loss))
        costs: list[Any] = [lowered.cost_analysis() for lowered in passes]
    return float(sum(cost["flops"] for cost in costs))
