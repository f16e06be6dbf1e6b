"""Searching samples, one after another, on one device or on a group that shares the population."""

import dataclasses
import math
import time
from collections.abc import Callable, Generator, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from coevo_jax import methods
from coevo_jax.data.images import resize
from coevo_jax.data.samples import Sample
from coevo_jax.engine import devices, programs
from coevo_jax.engine.problem import Problem, cell_weights, make_problem
from coevo_jax.engine.protocols import PROTOCOLS, Edges, Frame, apply_change
from coevo_jax.errors import InputError, SearchError
from coevo_jax.models.encoder import Encoder
from coevo_jax.models.tokens import NameTokenizer
from coevo_jax.runs.records import SearchLog
from coevo_jax.search import Batching, State
from coevo_jax.settings import Settings


@dataclasses.dataclass(frozen=True)
class Job:
    """A sample made ready to search. `arguments` are those of `programs.evolve` after the state."""

    frame: Frame
    edges: Edges
    problem: Problem
    clean_fitness: float
    fitness_of: Callable[[np.ndarray], float]
    blank: State
    arguments: tuple[Any, ...]


class Searcher:
    """Holds the weights on its devices, and the programs compiled so far.

    Attributes:
        chunk: Candidates that a device evaluates at once: as in the settings, or 1 until `choose_chunk`.
        memory: The bytes that a program may need on each device.
        length: Turns in one call. A CPU reports after each; an accelerator would idle while the host did.
    """

    def __init__(self, model: Encoder, tokenizer: NameTokenizer, settings: Settings, group: Sequence[Any]) -> None:
        self.settings, self.method, self.tokenizer = settings, methods.build(settings), tokenizer
        self.protocol = PROTOCOLS[settings.protocol](float(settings.epsilon), model.std)
        self.steps = settings.steps if settings.epsilon else 0
        self.mesh = Mesh(np.array(group), ("population",))
        self.device = self.mesh.local_devices[0]
        self.model = self._place(model)
        self.chunk = settings.chunk or 1
        self.memory = devices.memory_limit(self.device)
        self.length = 1 if self.device.platform == "cpu" else 5
        self._programs: dict[Any, Any] = {}

    def prepare(self, sample: Sample, original: np.ndarray) -> Job:
        """Lay the sample out, measure the clean image and evolve the negatives."""
        model, strategy = self.model, self.method.strategy
        names = self.tokenizer([sample.source, sample.target])
        frame = self.protocol.frame(original, sample.box, model.size, model.grid)
        edges = frame.edges if self.method.region == "box" else (0, 0, frame.image.shape[1], frame.image.shape[0])
        problem = make_problem(frame, edges, self.protocol, model.size, model.grid)
        text_bits, image_bits = programs.sample_keys(self.settings.seed, sample.id)
        weights = cell_weights(frame, model.grid)
        clean = programs.encode(model, problem.clean, weights)
        loss, clean_fitness = programs.guide(model, self.method.loss, text_bits, names, clean, clean)

        def fitness_of(image: np.ndarray) -> float:
            feature = programs.encode(model, resize(image, model.size, model.size), weights)
            return float(programs.guide(model, self.method.loss, text_bits, names, clean, feature)[1])

        arguments = (model, self._place(problem), loss, *self._place((strategy, image_bits, np.int32(self.steps))))
        blank = programs.blank_state(image_bits, problem, strategy)
        return Job(frame, edges, problem, float(clean_fitness), fitness_of, blank, arguments)

    @property
    def wants_chunk(self) -> bool:
        """Whether `choose_chunk` is due. A CPU gains nothing from a batch."""
        return self.settings.chunk is None and self.device.platform != "cpu"

    def choose_chunk(self, job: Job) -> None:
        """Take the largest chunk with which `job` fits the device."""
        self.chunk = self._fitting(job, math.ceil(self.method.strategy.population / self.mesh.size))

    def program(self, job: Job) -> Any:
        """The compiled search for jobs of this one's shapes. One too large for `chunk` gets a smaller chunk."""
        return self._compiled(job, self._fitting(job, self.chunk))

    def _fitting(self, job: Job, most: int) -> int:
        chunk = devices.largest_chunk(most, self.memory, lambda size: self._compiled(job, size))
        if chunk is None:
            # Not a SearchError: a small device must not make the model look robust.
            raise InputError(
                f"a population of {self.method.strategy.population} on this region does not fit the device's "
                f"{self.memory / 1e9:.1f} GB: scale the image down, or use a larger device"
            )
        return chunk

    def _compiled(self, job: Job, chunk: int) -> Any:
        batching = Batching(chunk, self.mesh)
        shapes = (batching, np.shape(job.problem.patch), len(job.problem.cells))
        if shapes not in self._programs:
            state = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self._whole), job.blank)
            lowered = programs.evolve.lower(state, *job.arguments, batching=batching, length=self.length)
            self._programs[shapes] = lowered.compile()
        return self._programs[shapes]

    def turns(self, job: Job) -> Generator[tuple[State, Array]]:
        """Run the search, yielding its state and its newest best fitnesses after each call of the program."""
        program, state = self.program(job), self._place(job.blank)
        for _ in range(math.ceil((self.steps + 1) / self.length)):
            state, curve = program(state, *job.arguments)
            yield jax.block_until_ready((state, curve))

    def search(
        self, sample: Sample, original: np.ndarray, on_progress: Callable[[int, float], None] = lambda *_: None
    ) -> tuple[np.ndarray, SearchLog]:
        """The changed image and the search's log. `on_progress` gets the generations done and the best fitness."""
        began = time.perf_counter()
        job = self.prepare(sample, original)
        if not math.isfinite(job.clean_fitness):
            raise SearchError("the model's features of the clean image are not finite")
        self.program(job)
        on_progress(0, job.clean_fitness)
        curve: list[float] = []
        for state, newest in self.turns(job):  # noqa: B007
            curve += np.asarray(newest).tolist()
            on_progress(len(curve), curve[-1])
        curve = [*curve[: max(self.steps - 1, 0)], curve[-1]]  # The last generation includes its offspring.
        if self.steps and not state.responded:
            raise SearchError("every gradient was zero or not finite: the model does not respond to this region")
        changed = apply_change(self.protocol, job.frame.image, job.edges, np.asarray(state.best_delta))
        fitness = job.fitness_of(changed)
        if not np.isfinite([fitness, *curve]).all():
            raise SearchError("the fitness is not finite")
        passes = self.method.strategy.passes(self.steps) + 2  # The clean and the saved image are measured too.
        seconds = time.perf_counter() - began
        return changed, SearchLog(
            clean_fitness=job.clean_fitness, fitness=fitness, curve=curve, passes=passes, seconds=seconds
        )

    @property
    def _whole(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    def _place(self, tree: Any) -> Any:
        whole = self._whole
        if whole.is_fully_addressable:
            return jax.device_put(tree, whole)
        # Across hosts, `device_put` would send every array to every host just to compare them.
        return jax.tree.map(lambda x: jax.make_array_from_process_local_data(whole, np.asarray(x)), tree)
