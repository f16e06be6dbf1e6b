"""Local passes: computing only some of the tokens, and reading what the others contribute from a store.

A whole pass fills the store. A local pass of that same image gives the same result. Of another image it is an
approximation, in which the other tokens do not react to the change.
"""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Int

from coevo_jax.models import ops
from coevo_jax.search import pytree


@pytree
class Selection:
    """Some rows of an array, none twice. Forward and backward are then both gathers, which repeat exactly on a GPU.

    Attributes:
        index: For each row of the result, its row in the source. One past the source's end gives zeros.
        inverse: The same from the result back to the source.
    """

    index: Int[ArrayLike, " selected"]
    inverse: Int[ArrayLike, " source"]

    @classmethod
    def of(cls, index: np.ndarray, length: int) -> Self:
        """From a source of `length` rows."""
        index = index.ravel()
        inverse = np.full(length + 1, len(index), np.int32)
        inverse[index] = np.arange(len(index))
        return cls(index.astype(np.int32), inverse[:length])

    def __call__(self, x: Array) -> Array:
        """The selected rows. All axes of `x` but the last count as rows."""
        return _select(x.reshape(-1, x.shape[-1]), self.index, self.inverse)

    def back(self, x: Array) -> Array:
        """Selected rows in their places in the source, with zeros in the others."""
        return _select(x.reshape(-1, x.shape[-1]), self.inverse, self.index)


@jax.custom_vjp
def _select(x: Array, index: Any, inverse: Any) -> Array:
    return ops.rows(x, index)


_select.defvjp(
    lambda x, index, inverse: (ops.rows(x, index), inverse),
    lambda inverse, cotangent: (ops.rows(cotangent, inverse), None, None),
)


@pytree
class Area:
    """The tokens that a local pass computes. A family subclasses it for what its layers need to know of them."""

    tokens: Selection


class Scope:
    """Which tokens a pass computes, as a layer sees it while it is traced.

    `Scope()` is a whole pass. `Scope(area)` is a whole pass that also fills `store`. `Scope(area, store)` is a local
    pass, whose layers take and give one row for each of the area's tokens. It reads the store in the order of filling.
    """

    def __init__(self, area: Any = None, store: list[Any] | None = None) -> None:
        self.area, self.is_local = area, store is not None
        self.store = list(store or ())

    @property
    def active(self) -> Any:
        """The area in a local pass, and None in a whole one."""
        return self.area if self.is_local else None

    def within(self, area: Any) -> "Scope":
        """The same pass and store, for layers that work on another grid."""
        scope = Scope(area)
        scope.is_local, scope.store = self.is_local, self.store
        return scope

    def select(self, x: Array) -> Array:
        """Of a value for every token, what this pass computes with."""
        return self.area.tokens(x) if self.is_local else x  # type: ignore[no-any-return]

    def apply(self, layer: Callable[..., Array], *inputs: Any) -> Array:
        """`layer(*inputs, scope)`, so that layers of one shape are traced and lowered once."""
        result, store = _apply(layer, self.area, self.store.pop(0) if self.is_local else None, *inputs)
        if not self.is_local:
            self.store.append(store)
        return result  # type: ignore[no-any-return]

    def mix(
        self,
        function: Callable[[Array, Any, Any], Array],
        x: Array,
        bias: ArrayLike = 0,
        *,
        before: Callable[[Any], Selection] = lambda area: area.tokens,
        after: Callable[[Array, Any], Array] = lambda y, area: y,
    ) -> Array:
        """`function(x, active, bias)`, for a function that adds the bias to a sum of one term for each token.

        In a local pass the bias is the stored one, which holds the terms of the other tokens too.

        Args:
            before: Gives the selection of a whole pass's `x` that a local pass has.
            after: Gives the part of a whole pass's result that a local pass makes.
        """
        if self.is_local:
            return function(x, self.area, self.store.pop(0))
        y = function(x, None, bias)
        if self.area is not None:
            self.store.append(after(y, self.area) - function(before(self.area)(x), self.area, 0.0))
        return y

    def complete(self, x: Array) -> Array:
        """A row for every token, from the rows that this pass has computed."""
        return self.mix(lambda x, area, others: x if area is None else area.tokens.back(x) + others, x)

    def with_others(self, x: Array) -> Array:
        """As `complete`, where the order does not matter: this pass's rows come first."""
        if self.is_local:
            return jnp.concatenate([x, self.store.pop(0)])
        if self.area is not None:
            tokens = self.area.tokens
            self.store.append(ops.rows(x, jnp.argsort(tokens.inverse)[len(tokens.index) :]))
        return x


@jax.jit
def _apply(layer: Callable[..., Array], area: Any, store: list[Any] | None, *inputs: Any) -> tuple[Array, list[Any]]:
    scope = Scope(area, store)
    return layer(*inputs, scope), scope.store
