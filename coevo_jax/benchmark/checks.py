"""Checks that a device computes the search rightly. They run in a child process, on a named checkpoint."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from coevo_jax.benchmark.parity import parity
from coevo_jax.benchmark.sample import SAMPLE, photograph
from coevo_jax.checkpoints import resolve
from coevo_jax.data.samples import Sample
from coevo_jax.engine import devices, lanes
from coevo_jax.engine.pursuit import pursue
from coevo_jax.engine.searcher import Searcher
from coevo_jax.models import store
from coevo_jax.models.conversion import TOLERANCE
from coevo_jax.runs.records import SearchLog
from coevo_jax.settings import Settings

_SAME_SIGN = 0.95
_SAME_FITNESS = {"float32": 1e-3, "bfloat16": 2e-2}  # Two programs for the same sums may round differently.
_BATCH = 4


class Device:
    """Says which hardware JAX has."""

    def hardware(self) -> dict[str, Any]:
        """What it is, after a warning about anything that is wrong with it."""
        devices.warn_of_trouble()
        return devices.hardware()


class Checks:
    """Each check gives its figures, and whether it `passed`."""

    def __init__(self, source: str, weights: str) -> None:
        self._source, self._weights = source, Path(weights)
        self._precision = devices.precision("auto", jax.local_devices()[0])

    def parity(self) -> dict[str, Any]:
        """The port on this device against transformers on the CPU."""
        found = parity(resolve(self._source))
        exact = found["features"] < TOLERANCE and found["gradient"] < TOLERANCE
        return found | {"passed": exact and found["bfloat16_same_sign"] > _SAME_SIGN}

    def image(self) -> dict[str, Any]:
        """A short search as `run` would make it. Two processes that compile it themselves must give one image."""
        jax.config.update("jax_enable_compilation_cache", False)
        searcher = self._searcher(Settings(steps=2))
        if searcher.wants_chunk:
            searcher.choose_chunk(searcher.prepare(SAMPLE, photograph()))
        ((image, log),) = _search(searcher, [SAMPLE])
        return {"sha256": hashlib.sha256(image.tobytes()).hexdigest(), "gain": log.fitness - log.clean_fitness}

    def chunk(self) -> dict[str, Any]:
        """The chunk that is chosen runs, and gives the fitness that one candidate at a time does."""
        searcher = self._searcher(Settings(steps=1))
        ((_, alone),) = _search(searcher, [SAMPLE])
        job = searcher.prepare(SAMPLE, photograph())
        searcher.choose_chunk(job)
        ((_, together),) = _search(searcher, [SAMPLE])
        used, difference = searcher.program(job), abs(together.curve[0] - alone.curve[0])
        return {
            "chosen": searcher.chunk,
            "used": used.chunk,
            "program_memory_bytes": devices.memory_needed(used.compiled),
            "fitness_difference": difference,
            "passed": difference < _SAME_FITNESS[self._precision],
        }

    def batches(self) -> dict[str, Any]:
        """A sample of `joint` gets the same image in a full batch as in one that is otherwise empty."""
        searcher = self._searcher(Settings(method="joint", epsilon="8/255", steps=3, chunk=_BATCH), _BATCH)
        samples = [SAMPLE.model_copy(update={"target": name}) for name in ("dog", "cow", "car", "cup")]
        together, ((alone, log),) = _search(searcher, samples), _search(searcher, samples[-1:])
        same, gain = np.array_equal(together[-1][0], alone), log.fitness - log.clean_fitness
        lanes_used = searcher.program(searcher.prepare(SAMPLE, photograph())).lanes
        return {"samples_at_once": lanes_used, "same_image": same, "gain": gain, "passed": same and gain > 0}

    def _searcher(self, settings: Settings, samples: int = 1) -> Searcher:
        loaded = store.load(self._weights, self._precision, language=settings.method == "joint")
        return Searcher(*loaded, settings.checked(), jax.local_devices()[:1], samples=samples)


def _search(searcher: Searcher, samples: Sequence[Sample]) -> list[tuple[np.ndarray, SearchLog]]:
    results: dict[int, tuple[np.ndarray, SearchLog]] = {}

    def keep(place: int) -> lanes.Search[None]:
        results[place] = yield from pursue(searcher, samples[place], photograph())

    lanes.run_all(searcher, map(keep, range(len(samples))))
    return [results[place] for place in range(len(samples))]
