"""Spreading a population over memory and devices."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from coevo_jax.search import checks, ranges


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Batching:
    """How candidates are evaluated. It changes speed, memory and rounding, never the algorithm.

    Attributes:
        chunk: Candidates that one device evaluates at once; None for all of its share.
        mesh: Devices that share the population; None for the one that holds the arguments.
    """

    chunk: int | None = None
    mesh: Mesh | None = None

    def __post_init__(self) -> None:
        if self.chunk is not None:
            ranges.whole("Batching.chunk", self.chunk, 1)
        checks.instance("Batching.mesh", self.mesh, Mesh | None, "a Mesh or None")

    def map(self, function: Callable[[Any, Array], Any], shared: Any, candidates: Array) -> Any:
        """Stack `function(shared, candidate)` over the candidates."""
        if self.mesh is None or self.mesh.size == 1 or len(candidates) == 1:
            return self._map_locally(function, shared, candidates)
        size = len(candidates)
        filled = candidates[jnp.arange(size + -size % self.mesh.size) % size]
        split, whole = PartitionSpec(self.mesh.axis_names), PartitionSpec()
        results = jax.shard_map(
            lambda shared, share: self._map_locally(function, shared, share),
            mesh=self.mesh,
            in_specs=(whole, split),
            out_specs=split,
            check_vma=False,
        )(shared, filled)
        results = jax.lax.with_sharding_constraint(results, NamedSharding(self.mesh, whole))
        return jax.tree.map(lambda result: result[:size], results)

    def _map_locally(self, function: Callable[[Any, Array], Any], shared: Any, candidates: Array) -> Any:
        chunk = min(self.chunk or len(candidates), len(candidates))
        # Without a batch axis of length one, XLA's CPU backend sees plain matrix products.
        return jax.lax.map(lambda one: function(shared, one), candidates, batch_size=chunk if chunk > 1 else None)
