"""What the search minimises."""

from collections.abc import Callable
from typing import Any

from jax import Array

from coevo_jax.search import checks
from coevo_jax.search.trees import pytree, static


class Objective:
    """The base of all objectives. A subclass is a `pytree`, so that weights in it are arguments, not constants.

    An objective may adapt as the search goes on, through a state of float arrays. Its fitness must not depend on
    that state: candidates of different generations are compared by it.
    """

    def init(self) -> Any:
        """The first state."""
        return ()

    def __call__(self, delta: Array, state: Any) -> tuple[Array, Array]:
        """For one candidate, the loss to descend and the fitness to rank by. Both are scalars."""
        raise NotImplementedError

    def fitness(self, delta: Array, state: Any) -> Array:
        """The fitness alone, for the selection. Where it needs a pass of its own, `__call__` may give NaN for it."""
        return self(delta, state)[1]

    def update(self, state: Any, gradient: Any) -> Any:
        """The next state, given the gradient of the population's mean loss with respect to this one."""
        return state

    def refresh(self, delta: Array, state: Any) -> tuple[Array, "Objective"]:
        """For `run_round`: the fitness of one candidate, and a cheaper objective that agrees with this one there."""
        raise NotImplementedError


@pytree
class Minimise(Objective):
    """A plain loss, `function(delta, *arguments)`, with its negative as the fitness (Eq. 12)."""

    function: Callable[..., Array] = static()
    arguments: tuple[Any, ...] = ()

    def __check_init__(self) -> None:
        checks.instance("Minimise.function", self.function, Callable, "a function")
        checks.instance("Minimise.arguments", self.arguments, tuple | list, "a tuple, such as (pixels,)")

    def __call__(self, delta: Array, state: Any) -> tuple[Array, Array]:
        loss = self.function(delta, *self.arguments)
        return checks.scalar(self, "the loss", loss), -loss
