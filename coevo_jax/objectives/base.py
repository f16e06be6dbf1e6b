"""What a method's loss is given, and what it must provide."""

from collections.abc import Callable
from typing import Any, ClassVar

from jax import Array

from coevo_jax.models.encoder import Encoder
from coevo_jax.models.goal import View
from coevo_jax.models.scene import Scene
from coevo_jax.search import checks, pytree
from coevo_jax.search.text import Vector

Look = Callable[[Encoder], View]


@pytree
class Names:
    """The vectors of a sample's two names."""

    source: Vector
    target: Vector


class Loss:
    """The base of all losses. A subclass is a `pytree` whose fields are its settings, and needs only `__call__`.

    A sample's goal is any pytree of arrays. Samples whose goals have the same shapes share a compiled program.

    Attributes:
        box_only: Whether it reads only the object's tokens. The last layer is then spared the others.
        stops: Whether a fitness above 0 means success, at which the search of a sample ends.
        language: Whether it reads the model's language model, which is otherwise not loaded.
        any_goal: Whether it also serves a sample whose `goal` is not a target.
    """

    box_only: ClassVar[bool] = False
    stops: ClassVar[bool] = False
    language: ClassVar[bool] = False
    any_goal: ClassVar[bool] = False

    @property
    def extra_passes(self) -> int:
        """The passes that `describe` may take, for which `--passes` leaves room."""
        return 0

    def require(self, family: str) -> None:
        """Raise an InputError if a model of this family cannot serve."""

    def describe(self, scene: Scene) -> Any:
        """The sample's goal. This is plain Python, run once a sample."""
        return Names(*scene.vectors([scene.sample.source, scene.sample.target]))

    def prepare(self, key: Array, goal: Any, clean: View) -> Any:
        """The goal, refined with the clean image. This is compiled, and run once a sample."""
        return goal

    def __call__(self, view: View, goal: Any) -> Array:
        """One candidate's loss."""
        raise NotImplementedError

    def fitness(self, view: View, goal: Any) -> Array:
        """The score that ranks candidates. Higher is better."""
        return -checks.scalar(self, "the loss", self(view, goal))

    def init(self, key: Array, model: Encoder, goal: Any) -> Any:
        """The first state, a pytree of float arrays, of a loss that adapts as the search goes on."""
        return ()

    def evaluate(self, look: Look, model: Encoder, goal: Any, state: Any) -> tuple[Array, Array]:
        """The loss under `state`, and the fitness. `look(model)` makes the pass; call it once."""
        view = look(model)
        # What the loss and the fitness share is traced twice, and the compiler merges it.
        return checks.scalar(self, "the loss", self(view, goal)), self.fitness(view, goal)

    def update(self, state: Any, gradient: Any) -> Any:
        """The next state, given the gradient of the population's mean loss with respect to this one."""
        return state
