"""A method and a model on one device, or on a group that shares the population: its prepared samples and programs."""

import dataclasses
import functools
import math
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from coevo_jax import defences
from coevo_jax.data.images import load_image
from coevo_jax.data.samples import Sample
from coevo_jax.engine import devices, programs
from coevo_jax.engine.problem import cell_weights, make_local, make_problem
from coevo_jax.engine.programs import SearchInputs
from coevo_jax.engine.protocols import Edges, Frame, make_protocol
from coevo_jax.errors import InputError
from coevo_jax.methods import METHODS, Method
from coevo_jax.models.encoder import Encoder, Ids
from coevo_jax.models.own import OwnEncoder
from coevo_jax.objectives import Scene
from coevo_jax.objectives.passes import CHECK
from coevo_jax.search import Batching, checks
from coevo_jax.search.rounds import Rounds
from coevo_jax.settings import MAX_MARGIN, Settings

_LARGEST_BATCH = 8
_MOST_PROGRAMS = 32  # A tiled model needs one for nearly every sample, and each holds memory.


@dataclasses.dataclass(frozen=True)
class PreparedSample:
    """A sample made ready to search.

    Attributes:
        clean_fitness: None where the search's first pass is of the clean image anyway.
        fitness_of: Measures bytes, preprocessed as the model's own processor does it, in one pass.
        passes: Those spent so far. A random defence was drawn once for each.
        share: Of the tokens that its passes compute.
        local: The same sample for local passes, if it starts with those.
        why_whole: Why it does not, although the settings allow them.
    """

    frame: Frame
    edges: Edges
    inputs: SearchInputs
    blank: Any
    clean_fitness: float | None
    fitness_of: Callable[[np.ndarray], float]
    passes: int
    share: float = 1.0
    local: "PreparedSample | None" = None
    why_whole: str | None = None

    @property
    def blank_delta(self) -> np.ndarray:
        """No change of the region."""
        return np.zeros(np.shape(self.inputs.problem.patch), np.float32)


@dataclasses.dataclass(frozen=True)
class Program:
    """`length` turns of the search for samples of one set of shapes, `batch_size` at a time.

    `chunk` is the one that fitted.
    """

    compiled: Any
    chunk: int
    batch_size: int
    length: int


class Executor:
    """Holds the weights on its devices, and the programs compiled so far.

    Args:
        exact: The float32 port, for a method that needs its checks in float32 when `model` is not that.
        samples: How many it is likely to get, for a method whose samples share a batch.
        defence: The one to search through. The settings and the method must be those of `methods.through`.

    Attributes:
        chunk: Candidates that a device evaluates at once: as in the settings, or 1 until `choose_chunk`.
        memory: The bytes that a program may need on each device.
        length: Turns of whole passes in one call. A CPU reports after each, while an accelerator would idle for that.
        draws: How often each pass is taken, under a random defence.
        margin: The fitness at which a search that stops on success does so. Some draws of a random defence say little
            about the judge's, so by default its search spends all its steps.
    """

    def __init__(
        self,
        model: Encoder,
        tokenizer: Any,
        settings: Settings,
        method: Method,
        group: Sequence[Any],
        *,
        exact: Encoder | None = None,
        samples: int = 1,
        defence: str | None = None,
    ) -> None:
        self.settings, self.method, self.tokenizer = settings, method, tokenizer
        self.protocol = make_protocol(settings, model.std)
        random_draws = defences.draws(defence)
        self.defence, self.draws = defence, random_draws or 1
        spends_all = random_draws and not settings.smallest_epsilon
        self.margin = float(np.float32(settings.margin or (MAX_MARGIN if spends_all else 0)))
        self.steps = method.steps(settings) if settings.epsilon else 0
        self.mesh = Mesh(np.array(group), ("population",))
        self.device = self.mesh.local_devices[0]
        self.model = self.place(model)
        self.weights, self._layers = jax.tree.flatten(self.model)
        self.exact = self.model if exact is None else self.place(exact)
        self.memory = devices.memory_limit(self.device) - (0 if exact is None else devices.bytes_of(exact))
        self.length = 1 if self.device.platform == "cpu" or method.needs.single_turns else 5
        self.recompute = method.recompute(settings) if self.steps else "all"
        self.chunk = settings.chunk or self._default_chunk()
        self._batches_samples = samples > 1 and method.needs.batch_samples and self.recompute == "all"
        self._samples = samples
        self._programs: dict[Any, Any] = {}
        self._text_vector = functools.lru_cache(maxsize=4096)(self._embed)

    def prepare(self, sample: Sample, original: np.ndarray) -> PreparedSample:
        """Lay the sample out, and make its goal."""
        model, loss, needs = self.model, self.method.loss, self.method.needs
        frame = self.protocol.frame(original, sample.box, model.size, model.grids)
        edges = frame.edges if self.method.region == "box" else (0, 0, frame.image.shape[1], frame.image.shape[0])
        passes = 0
        bits = programs.sample_keys(self.settings.seed, sample.id)
        seeds = np.random.default_rng(bits[3])

        def model_input(image: np.ndarray, defence: str | None = self.defence) -> np.ndarray:
            seen = defences.apply(defence, image, int(seeds.integers(2**32))) if defence else image
            return model.preprocessor.exact(seen, model.size)

        def picture_vector(path: Path) -> np.ndarray:
            nonlocal passes
            passes += CHECK
            return np.asarray(programs.mean_token(model, model_input(load_image(path), None)))

        def generate(prompt: list[int], firsts: Ids = None) -> str:
            nonlocal passes
            passes += CHECK
            return self.exact.generate(self.tokenizer, model_input(frame.image), prompt, firsts)

        height, width, _ = original.shape
        tools = self.tokenizer, self._text_vector, picture_vector, generate
        goal = loss.describe(Scene(sample, width, height, model.family, frame.tokens, *tools, frame.grids))
        checks.arrays(loss.describe, "the goal", goal)
        shared = (self.exact, loss, bits, goal, cell_weights(frame))
        parts = self.protocol, model, self.method, self.defence, self.draws
        problem = make_problem(frame, edges, *parts, bisected=self.settings.smallest_epsilon)
        enough = np.float32(0) if needs.skip_last_gradient and self.draws == 1 else None

        def inputs_for(goal: Any) -> SearchInputs:
            strategy, steps = self.method.strategy, np.int32(self.steps)
            return self.place(SearchInputs(problem, loss, goal, strategy, bits, steps, enough))

        clean_fitness = None
        if needs.clean_pass:
            clean, passes = model_input(frame.image), passes + CHECK
            unprepared = programs.blank_goal(*shared, clean)
            if self.settings.method not in METHODS and not self._programs:
                self._trace(inputs_for(unprepared))
            goal, fitness = jax.device_get(programs.inspect(*shared, clean, unprepared, True))
            clean_fitness = float(fitness)

        def fitness_of(image: np.ndarray) -> float:
            drawn = (programs.inspect(*shared, model_input(image), goal, False)[1] for _ in range(self.draws))
            return statistics.fmean(map(float, drawn))

        inputs = inputs_for(goal)
        blank = programs.blank_state(model, inputs)
        return self._with_local(PreparedSample(frame, edges, inputs, blank, clean_fitness, fitness_of, passes))

    def _trace(self, inputs: SearchInputs) -> None:
        """Trace the search on shapes alone, so that a slip in a user's method shows before the model is compiled."""
        arguments = [programs.blank_state(self.model, inputs)], self.weights, [inputs]
        programs.evolve.trace(*arguments, layers=self._layers, batching=Batching(1), length=1)

    def _with_local(self, whole: PreparedSample) -> PreparedSample:
        if self.recompute == "all":
            return whole
        if not self.model.has_local_passes:
            return dataclasses.replace(whole, why_whole="the model has no local passes")
        problem, share = make_local(whole.inputs.problem, whole.frame, self.model, self.method)
        if share == 1:
            return dataclasses.replace(whole, why_whole="the box is too large to gain from local passes")
        enough = np.float32(0) if self.method.needs.stop_on_success else None
        inputs = self.place(dataclasses.replace(whole.inputs, problem=problem, enough=enough))
        local = dataclasses.replace(whole, inputs=inputs, blank=programs.blank_state(self.model, inputs), share=share)
        return dataclasses.replace(whole, local=local)

    def step_gains(self, carried: Rounds, inputs: SearchInputs, generation: int) -> tuple[float, float]:
        """As `programs.step_gains`, after a round on these inputs. It takes all cells, so buckets share it."""
        problem, weights = inputs.problem, np.zeros(inputs.problem.tokens, np.float32)
        weights[np.asarray(problem.cells)] = problem.weights
        problem = dataclasses.replace(
            problem, cells=np.arange(len(weights), dtype=np.int32), weights=weights, area=None
        )
        arguments = self.place((dataclasses.replace(inputs, problem=problem), carried, np.float32(generation)))
        local, whole = programs.step_gains(self.model, *arguments)
        return float(local), float(whole)

    def _embed(self, text: str, caption: bool = False) -> np.ndarray:
        if isinstance(self.model, OwnEncoder):
            return self.model.vector(text)
        return np.asarray(programs.embed(self.model, *self.tokenizer([text], captions=caption)))

    @property
    def _share(self) -> int:
        """The candidates of each device."""
        return math.ceil(self.method.strategy.population / self.mesh.size)

    def _default_chunk(self) -> int:
        most = 1 if self.recompute == "all" else self.model.local_chunk
        return max(chunk for chunk in range(1, most + 1) if self._share % chunk == 0)

    @property
    def wants_chunk(self) -> bool:
        """Whether `choose_chunk` is due. On a CPU a large batch gains nothing, and multiplies the memory."""
        return self.settings.chunk is None and self.device.platform != "cpu"

    def choose_chunk(self, prepared: PreparedSample) -> None:
        """Take the largest chunk with which `prepared` fits the device."""
        batch_size = min(_LARGEST_BATCH, 1 << (self._samples.bit_length() - 1))
        self.chunk = self._fitting(prepared.local or prepared, batch_size if self._batches_samples else self._share)

    def program(self, prepared: PreparedSample) -> Program:
        """The compiled search for samples of this one's shapes. One too large for `chunk` gets a smaller chunk."""
        # A chunk that is meant for a CPU's local passes does not speed up the whole ones that take over from them.
        falls_back = self.recompute != "all" and prepared.inputs.problem.area is None
        chunk = self._fitting(prepared, 1 if falls_back and self.chunk <= self.model.local_chunk else self.chunk)
        batch_size = chunk if self._batches_samples else 1
        return Program(self._compiled(prepared, chunk), chunk, batch_size, self._length(prepared))

    def _length(self, prepared: PreparedSample) -> int:
        return self.length if prepared.inputs.problem.area is None else self.method.cost.round_length

    def avoid(self, program: Program) -> bool:
        """Use only smaller programs than this one, which ran out of memory. False if it has no smaller chunk."""
        if program.chunk == 1 or not self._whole.is_fully_addressable:  # All hosts must run the same program.
            return False
        self.memory = min(self.memory, devices.memory_needed(program.compiled) - 1)
        return True

    def _fitting(self, prepared: PreparedSample, most: int) -> int:
        chunk = devices.largest_chunk(most, self.memory, lambda size: self._compiled(prepared, size))
        if chunk is None:
            raise InputError(
                f"a population of {self.method.strategy.population} on this region does not fit the device's "
                f"{self.memory / 1e9:.1f} GB: scale the image down, or use a larger device"
            )
        return chunk

    def _compiled(self, prepared: PreparedSample, chunk: int) -> Any:
        leaves, structure = jax.tree.flatten(prepared.inputs)
        shapes = (chunk, structure, *((leaf.shape, leaf.dtype) for leaf in leaves))
        if shapes not in self._programs:
            if len(self._programs) == _MOST_PROGRAMS:
                self._programs.clear()
                jax.clear_caches()
            batch_size, batching = (chunk, Batching(1)) if self._batches_samples else (1, Batching(chunk, self.mesh))
            state = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self._whole), prepared.blank)
            arguments = ([state] * batch_size, self.weights, [prepared.inputs] * batch_size)
            length = self._length(prepared)
            lowered = programs.evolve.lower(*arguments, layers=self._layers, batching=batching, length=length)
            self._programs[shapes] = lowered.compile(devices.compiler_options(self.device))
        return self._programs[shapes]

    @property
    def _whole(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    def place[T](self, tree: T) -> T:
        """A copy on each of its devices."""
        whole = self._whole
        if whole.is_fully_addressable:
            return jax.device_put(tree, whole)
        # Across hosts, `device_put` would send every array to every host just to compare them.
        return jax.tree.map(lambda x: jax.make_array_from_process_local_data(whole, np.asarray(x)), tree)
