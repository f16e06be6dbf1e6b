"""Dataclasses that pass through `jit`, `vmap` and `scan`."""

import dataclasses
from typing import Any, dataclass_transform

import jax


def static(**options: Any) -> Any:
    """Mark a field as part of the program, not of its input: another value compiles another program."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree[T](cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass and a pytree. Changing a field that is not `static` compiles nothing."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True)(cls))


def take[T](tree: T, index: Any) -> T:
    """Index the leading axis of every array in a tree."""
    return jax.tree.map(lambda leaf: leaf[index], tree)
