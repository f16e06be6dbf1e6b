"""Timing the very program that `run` uses, in a process of its own."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from coevo_jax import methods
from coevo_jax.benchmark.clock import peak_resident_bytes, seconds
from coevo_jax.benchmark.sample import SAMPLE, photograph
from coevo_jax.engine import devices, programs, scheduler
from coevo_jax.engine.executor import Executor, PreparedSample, Program
from coevo_jax.errors import InputError
from coevo_jax.models import ops, ports
from coevo_jax.search import Objective
from coevo_jax.settings import Settings
from coevo_jax.support.memory import host_limit


class Timer:
    """One population on a number of devices."""

    def __init__(self, weights: str, settings: dict[str, Any], count: int) -> None:
        jax.config.update("jax_enable_compilation_cache", False)  # The time to compile is one of the figures.
        if platforms := jax.config.values["jax_platforms"]:  # Operations are counted on the CPU.
            jax.config.update("jax_platforms", ",".join(dict.fromkeys([*platforms.split(","), "cpu"])))
        if count > jax.local_device_count():
            raise InputError(f"--devices {count}: JAX finds only {jax.local_device_count()}")
        devices.warn_of_trouble()
        given = Settings(**settings)
        self.precision = devices.precision(given.precision, jax.local_devices()[0])
        loaded = ports.load(Path(weights), self.precision, methods.build(given).loss.language, given.longest_edge)
        self.executor, self.prepared = set_up(loaded, given, count)
        (self.compiling,) = seconds(lambda: compiled(self.executor, self.prepared), 1)
        self._turns = time_turns(self.executor, self.prepared)

    def conditions(self) -> dict[str, str]:
        """What the baseline must match."""
        return {"platform": self.executor.device.platform, "precision": self.precision}

    def leaves_room(self) -> bool:
        """Whether a CPU can hold the other two sides as well. Each needs about half as much again as local passes."""
        needed = peak_resident_bytes() + devices.memory_needed(self.executor.program(self.prepared).compiled)
        return self.executor.device.platform == "cpu" and 4 * needed < host_limit()

    def time(self) -> float:
        """The seconds a generation in one more call of the compiled search."""
        return next(self._turns)

    def figures(self, times: list[float]) -> dict[str, Any]:
        """The fastest of `times`, with what it cost and achieved."""
        executor, prepared, strategy = self.executor, self.prepared, self.executor.method.strategy
        population, program = strategy.population, executor.program(prepared)
        return self._conditions_and_memory() | {
            "population": population,
            "devices": executor.mesh.size,
            "chunk": program.chunk,
            "timings": times,
            "seconds_per_generation": min(times),
            "candidates_per_second": population / min(times),
            "seconds_per_image": min(times) * strategy.passes(Settings.steps) / executor.method.cost.generation,
            "flops_per_second": _flops_per_generation(executor, prepared) / min(times),
            "matrix_flops_per_second": executor.mesh.size * self._matrix_rate(),
        }

    def _conditions_and_memory(self) -> dict[str, Any]:
        peak = (self.executor.device.memory_stats() or {}).get("peak_bytes_in_use") or peak_resident_bytes()
        return {
            "recompute": "all" if self.prepared.inputs.problem.area is None else "box",
            "precision": self.precision,
            "compile_seconds": self.compiling,
            "peak_memory_bytes": peak,
            "program_memory_bytes": devices.memory_needed(self.executor.program(self.prepared).compiled),
            "hardware": devices.hardware(),
        }

    def _matrix_rate(self) -> float:
        rows, inner, columns = (2304, 1024, 4096) if self.executor.device.platform == "cpu" else (8192,) * 3
        # Constant operands would let a GPU run cooler, and so faster, than it can on real ones.
        a, b = (jax.random.normal(jax.random.key(0), shape) for shape in ((rows, inner), (inner, columns)))
        a, b, dtype = a.astype(self.precision), b.astype(self.precision), jnp.dtype(self.precision)
        result = jnp.float32 if self.executor.device.platform == "cpu" else dtype  # As the device writes it.
        product = jax.jit(lambda a, b: ops.product("ni,io->no", dtype, a, b).astype(result))
        return 2 * rows * inner * columns / min(seconds(lambda: product(a, b).block_until_ready(), 12))


class StepTimer(Timer):
    """One trajectory, without a count of its operations: XLA counts a loop over tiles or layers only once."""

    def steps(self, repeats: int) -> dict[str, Any]:
        """The fastest of so many timings of a step."""
        times = [self.time() for _ in range(repeats)]
        figures = {"tokens": self.prepared.frame.tokens, "seconds_per_step": min(times), "timings": times}
        return self._conditions_and_memory() | figures


def set_up(loaded: Any, settings: Settings, count: int = 1, samples: int = 1) -> tuple[Executor, PreparedSample]:
    """An executor for a port and its tokenizer on `count` devices, and the benchmark's sample made ready for it."""
    port, tokenizer = loaded
    group = jax.local_devices()[:count]
    executor = Executor(port, tokenizer, settings, methods.build(settings), group, samples=samples)
    prepared = executor.prepare(SAMPLE, photograph())
    prepared = prepared.local or prepared
    if prepared.inputs.enough is not None:  # A threshold that is out of reach keeps every backward pass.
        inputs = dataclasses.replace(prepared.inputs, enough=executor.place(jnp.float32(jnp.inf)))
        prepared = dataclasses.replace(prepared, inputs=inputs)
    return executor, prepared


def compiled(executor: Executor, prepared: PreparedSample) -> Program:
    """The program that a run would take."""
    if executor.wants_chunk:
        executor.choose_chunk(prepared)
    return executor.program(prepared)


def time_turns(executor: Executor, prepared: PreparedSample) -> Iterator[float]:
    """The seconds a generation in one call after another of a sample's compiled search.

    One call before them loads the kernels and touches the memory, as the baseline's probes do for it.
    """
    program, state = compiled(executor, prepared), executor.place(prepared.blank)
    scheduler.answer(executor, [scheduler.Call(program, executor.place(prepared.blank), prepared.inputs)])

    def call() -> None:
        nonlocal state
        state = scheduler.answer(executor, [scheduler.Call(program, state, prepared.inputs)])[0].state

    while True:
        yield seconds(call, 1)[0] / program.length


def _flops_per_generation(executor: Executor, prepared: PreparedSample) -> float:
    """XLA's count for the gradients, measurements and refreshes as we compute them: what we spare is not credited."""

    def loss(delta: jax.Array, objective: Objective) -> jax.Array:
        return objective(delta, objective.init())[0]

    def refresh(delta: jax.Array, objective: Objective) -> tuple[jax.Array, Objective]:
        return objective.refresh(delta, objective.init())

    def count(function: Callable[..., Any]) -> float:
        with jax.default_device(jax.devices("cpu")[0]):  # Not every backend can count without compiling.
            cost: Any = jax.jit(function).lower(delta, objective).cost_analysis()
        return float(cost["flops"])

    arguments = (prepared.blank_delta, programs.OnSample(executor.model, prepared.inputs))
    delta, objective = jax.tree.map(lambda x: jax.ShapeDtypeStruct(jnp.shape(x), jnp.result_type(x)), arguments)
    refreshes = 0.0
    if prepared.inputs.problem.area is not None:
        refreshes = count(refresh) / executor.method.cost.round_length
        objective = jax.eval_shape(refresh, delta, objective)[1]
    return refreshes + executor.method.strategy.population * (count(jax.grad(loss)) + count(loss))
