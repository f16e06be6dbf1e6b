"""A method and a model on one device, or on a group that shares the population: its jobs and its programs."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from coevo_jax import methods
from coevo_jax.data.images import load_image, resize
from coevo_jax.data.samples import Sample
from coevo_jax.engine import devices, programs
from coevo_jax.engine.problem import cell_weights, make_problem
from coevo_jax.engine.programs import Task
from coevo_jax.engine.protocols import PROTOCOLS, Edges, Frame
from coevo_jax.errors import InputError
from coevo_jax.judges.thresholds import MAX_LENGTH
from coevo_jax.models.encoder import Encoder
from coevo_jax.models.own import OwnEncoder
from coevo_jax.objectives import Loss, Scene
from coevo_jax.search import Batching, State, checks
from coevo_jax.settings import Settings

_MOST_LANES = 8


@dataclasses.dataclass(frozen=True)
class Job:
    """A sample made ready to search.

    Attributes:
        clean_fitness: None where the search's first pass is of the clean image anyway.
        fitness_of: Measures bytes, resized as the makers' processor does it, in one pass.
        passes: Those spent so far.
    """

    frame: Frame
    edges: Edges
    task: Task
    blank: State
    clean_fitness: float | None
    fitness_of: Callable[[np.ndarray], float]
    passes: int


@dataclasses.dataclass(frozen=True)
class Program:
    """The compiled search for jobs of one set of shapes, `lanes` samples at a time. `chunk` is the one that fitted."""

    compiled: Any
    chunk: int
    lanes: int


class Searcher:
    """Holds the weights on its devices, and the programs compiled so far.

    Args:
        exact: The float32 port, which measures saved images, if `model` is none and the method stops early.
        samples: How many it is likely to get. Single trajectories that stop early share a batch.

    Attributes:
        chunk: Candidates that a device evaluates at once: as in the settings, or 1 until `choose_chunk`.
        memory: The bytes that a program may need on each device.
        length: Turns in one call. A CPU reports after each; an accelerator would idle while the host did.
    """

    def __init__(
        self,
        model: Encoder,
        tokenizer: Any,
        settings: Settings,
        group: Sequence[Any],
        *,
        exact: Encoder | None = None,
        samples: int = 1,
    ) -> None:
        self.settings, self.method, self.tokenizer = settings, methods.build(settings), tokenizer
        self.protocol = PROTOCOLS[settings.protocol](float(settings.epsilon), model.std)
        self.steps = self.method.steps(settings) if settings.epsilon else 0
        self.mesh = Mesh(np.array(group), ("population",))
        self.device = self.mesh.local_devices[0]
        self.model = self.place(model)
        self.exact = self.model if exact is None else self.place(exact)
        self.chunk = settings.chunk or 1
        self.memory = devices.memory_limit(self.device) - (0 if exact is None else devices.bytes_of(exact))
        self.length = 1 if self.device.platform == "cpu" or self.method.loss.stops else 5
        strategy = self.method.strategy
        self._spares = self.method.loss.stops and strategy.population == 1 and strategy.operator is None
        self._shares, self._samples = samples > 1 and self._spares, samples
        self._programs: dict[Any, Any] = {}
        self._text_vector = functools.lru_cache(maxsize=4096)(self._embed)

    def prepare(self, sample: Sample, original: np.ndarray) -> Job:
        """Lay the sample out, and make its goal."""
        model, loss, strategy = self.model, self.method.loss, self.method.strategy
        frame = self.protocol.frame(original, sample.box, model.size, model.grid)
        edges = frame.edges if self.method.region == "box" else (0, 0, frame.image.shape[1], frame.image.shape[0])
        problem = make_problem(frame, edges, self.protocol, model.size, model.grid, loss.box_only, loss.stops)
        passes = 0

        def run(program: Any, *arguments: Any) -> Any:
            nonlocal passes
            passes += 1
            return jax.tree.map(np.asarray, program(*arguments))

        def picture_vector(path: Path) -> Any:
            return run(programs.mean_token, model, resize(load_image(path), model.size, model.size))

        def say(prompt: list[int]) -> Any:
            start, end, words = map(self.tokenizer.special, ("<s>", "</s>", "<image>"))
            said = np.full(min(MAX_LENGTH, self.tokenizer.positions), end, np.int32)
            said[1] = start
            ids = run(programs.say, self.exact, problem.clean, np.array(prompt, np.int32), said, words)
            return self.tokenizer.decode(ids.tolist())

        height, width, _ = original.shape
        tools = self.tokenizer, self._text_vector, picture_vector, say
        scene = Scene(sample, width, height, model.family, model.grid**2, *tools)
        goal = loss.describe(scene)
        checks.arrays(loss.describe, "the goal", goal)
        bits = programs.sample_keys(self.settings.seed, sample.id)
        shared = (self.exact, loss, bits, goal, cell_weights(frame, model.grid))
        clean_fitness = None
        if strategy.noise or strategy.operator or type(loss).prepare is not Loss.prepare:
            blank = programs.blank_goal(*shared, problem.clean)
            goal, fitness = run(programs.inspect, *shared, problem.clean, blank, True)
            clean_fitness = float(fitness)

        def fitness_of(image: np.ndarray) -> float:
            return float(programs.inspect(*shared, resize(image, model.size, model.size), goal, False)[1])

        enough = np.float32(0) if self._spares else None
        task = self.place(Task(problem, loss, goal, strategy, bits, np.int32(self.steps), enough))
        return Job(frame, edges, task, programs.blank_state(model, task), clean_fitness, fitness_of, passes)

    def _embed(self, text: str, caption: bool = False) -> np.ndarray:
        if isinstance(self.model, OwnEncoder):
            return self.model.vector(text)
        return np.asarray(programs.embed(self.model, *self.tokenizer([text], captions=caption)))

    @property
    def wants_chunk(self) -> bool:
        """Whether `choose_chunk` is due. A CPU gains nothing from a batch."""
        return self.settings.chunk is None and self.device.platform != "cpu"

    def choose_chunk(self, job: Job) -> None:
        """Take the largest chunk with which `job` fits the device."""
        share = math.ceil(self.method.strategy.population / self.mesh.size)
        lanes = min(_MOST_LANES, 1 << (self._samples.bit_length() - 1))
        self.chunk = self._fitting(job, lanes if self._shares else share)

    def program(self, job: Job) -> Program:
        """The compiled search for jobs of this one's shapes. One too large for `chunk` gets a smaller chunk."""
        chunk = self._fitting(job, self.chunk)
        return Program(self._compiled(job, chunk), chunk, chunk if self._shares else 1)

    def avoid(self, program: Program) -> bool:
        """Use only smaller programs than this one, which ran out of memory. False if it has no smaller chunk."""
        if program.chunk == 1 or not self._whole.is_fully_addressable:  # Other hosts would not follow.
            return False
        self.memory = min(self.memory, devices.memory_needed(program.compiled) - 1)
        return True

    def _fitting(self, job: Job, most: int) -> int:
        chunk = devices.largest_chunk(most, self.memory, lambda size: self._compiled(job, size))
        if chunk is None:
            raise InputError(
                f"a population of {self.method.strategy.population} on this region does not fit the device's "
                f"{self.memory / 1e9:.1f} GB: scale the image down, or use a larger device"
            )
        return chunk

    def _compiled(self, job: Job, chunk: int) -> Any:
        leaves, structure = jax.tree.flatten(job.task)
        shapes = (chunk, structure, *((leaf.shape, leaf.dtype) for leaf in leaves))
        if shapes not in self._programs:
            lanes, batching = (chunk, Batching(1)) if self._shares else (1, Batching(chunk, self.mesh))
            state = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self._whole), job.blank)
            arguments = ([state] * lanes, self.model, [job.task] * lanes)
            lowered = programs.evolve.lower(*arguments, batching=batching, length=self.length)
            self._programs[shapes] = lowered.compile(devices.compiler_options(self.device))
        return self._programs[shapes]

    @property
    def _whole(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    def place(self, tree: Any) -> Any:
        """A copy on each of its devices."""
        whole = self._whole
        if whole.is_fully_addressable:
            return jax.device_put(tree, whole)
        # Across hosts, `device_put` would send every array to every host just to compare them.
        return jax.tree.map(lambda x: jax.make_array_from_process_local_data(whole, np.asarray(x)), tree)
