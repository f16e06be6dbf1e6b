"""Dataclasses that pass through `jit`, `vmap` and `scan`."""

import dataclasses
import functools
from typing import Any, dataclass_transform

import jax
import jax.numpy as jnp


def static(**options: Any) -> Any:
    """Mark a field as part of the program, not of its input: another value compiles another program."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree[T](cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass and a pytree. Changing a field that is not `static` compiles nothing.

    Its `__check_init__`, if it has one, runs when an instance is made. It does not run when JAX rebuilds one, since
    the leaves may then be anything: axes, shapes or gradients.
    """
    made: Any = dataclasses.dataclass(frozen=True)(cls)
    fill, fields = made.__init__, dataclasses.fields(made)
    fixed = [field.name for field in fields if field.metadata.get("static")]
    data = [field.name for field in fields if field.name not in fixed]

    @functools.wraps(fill)
    def init(self: Any, *values: Any, **named: Any) -> None:
        fill(self, *values, **named)
        if hasattr(self, "__check_init__"):
            self.__check_init__()

    def flatten(self: T) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        children = [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in data]
        return children, tuple(getattr(self, name) for name in fixed)

    def rebuild(settings: Any, children: Any) -> T:
        fill(self := object.__new__(cls), **dict(zip(fixed + data, (*settings, *children), strict=True)))
        return self

    made.__init__ = init
    jax.tree_util.register_pytree_with_keys(cls, flatten, rebuild)
    return cls


def choose[T](condition: Any, chosen: T, other: T) -> T:
    """`jnp.where` on every array of two trees."""
    return jax.tree.map(functools.partial(jnp.where, condition), chosen, other)


def take[T](tree: T, index: Any) -> T:
    """Index the leading axis of every array in a tree."""
    return jax.tree.map(lambda leaf: leaf[index], tree)
