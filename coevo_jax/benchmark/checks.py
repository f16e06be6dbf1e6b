"""Checks that a device computes the search rightly. They run in a child process."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from coevo_jax.benchmark.ours import set_up
from coevo_jax.benchmark.sample import SAMPLE, photograph
from coevo_jax.data.samples import Sample
from coevo_jax.engine import devices, scheduler
from coevo_jax.engine.executor import Executor
from coevo_jax.engine.sample_search import search_sample
from coevo_jax.models import ports
from coevo_jax.runs.records import SearchLog
from coevo_jax.settings import Settings

_BATCH = 4


class Device:
    """Says which hardware JAX has."""

    def hardware(self) -> dict[str, Any]:
        """What it is, after a warning about anything that is wrong with it."""
        devices.warn_of_trouble()
        return devices.hardware()


class Checks:
    """Searches on converted weights."""

    def __init__(self, weights: str) -> None:
        jax.config.update("jax_enable_compilation_cache", False)
        self._precision = devices.precision("auto", jax.local_devices()[0])
        self._loaded = ports.load(Path(weights), self._precision)

    def image(self, chunk: int | None) -> dict[str, Any]:
        """Two generations of the paper's search by local passes, by default with the largest chunk that should fit."""
        executor, prepared = set_up(self._loaded, Settings(steps=2, chunk=chunk, recompute="box").checked())
        if chunk is None:
            executor.choose_chunk(prepared)
        ((image, log),) = _search(executor, [SAMPLE])
        return {
            "sha256": hashlib.sha256(image.tobytes()).hexdigest(),
            "gain": log.fitness - log.clean_fitness,
            "first_fitness": log.curve[0],
            "precision": self._precision,
            "chosen": executor.chunk,
            "used": executor.program(prepared).chunk,
            "program_memory_bytes": devices.memory_needed(executor.program(prepared).compiled),
        }

    def batches(self) -> dict[str, Any]:
        """A sample of `joint` gets the same image in a full batch as in one that is otherwise empty."""
        settings = Settings(method="joint", epsilon="8/255", steps=3, chunk=_BATCH).checked()
        executor, prepared = set_up(self._loaded, settings, samples=_BATCH)
        samples = [SAMPLE.model_copy(update={"target": name}) for name in ("dog", "cow", "car", "cup")]
        together, ((alone, log),) = _search(executor, samples), _search(executor, samples[-1:])
        same, gain = np.array_equal(together[-1][0], alone), log.fitness - log.clean_fitness
        batch_size = executor.program(prepared).batch_size
        return {"samples_at_once": batch_size, "same_image": same, "gain": gain, "passed": same and gain > 0}


def _search(executor: Executor, samples: Sequence[Sample]) -> list[tuple[np.ndarray, SearchLog]]:
    results: dict[int, tuple[np.ndarray, SearchLog]] = {}

    def keep(place: int) -> scheduler.Search[None]:
        results[place] = yield from search_sample(executor, samples[place], photograph())

    scheduler.run_all(executor, map(keep, range(len(samples))))
    return [results[place] for place in range(len(samples))]
