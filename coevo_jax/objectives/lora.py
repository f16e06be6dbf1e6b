"""The paper's loss through low-rank adapters that are trained along with the perturbation (Table IV)."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import Array

from coevo_jax.errors import InputError
from coevo_jax.models.encoder import Encoder
from coevo_jax.models.layers import Attention, Linear, copied, parts
from coevo_jax.models.registry import FAMILIES
from coevo_jax.objectives.alignment import Alignment, Guidance
from coevo_jax.objectives.base import Look
from coevo_jax.search import pytree, ranges, static


@pytree
class Lora(Alignment):
    """Adapters on the query and value maps of the vision tower's attention among tokens, fresh for each sample.

    Gradients go through the adapted model, and Adam trains the adapters on the population's mean loss. Selection
    and the result rest on the unchanged model alone.

    Attributes:
        share: The adapters' share of the model's parameters, which sets their rank.
        rate: Adam's learning rate.
    """

    share: float = static(default=0.0081)
    rate: float = 1e-4

    def __check_init__(self) -> None:
        super().__check_init__()
        ranges.within(self, "share", most=1)
        ranges.within(self, "rate")

    def require(self, family: str) -> None:
        if family not in FAMILIES:
            raise InputError("adapters need one of the built-in models")

    def init(self, key: Array, model: Encoder, goal: Guidance) -> Any:
        shapes = [layer.kernel.shape for layer in adapted_layers(model)]
        rank = max(round(self.share * model.parameters / sum(map(sum, shapes))), 1)
        adapters = [
            (jax.random.normal(its_key, (inputs, rank)) / math.sqrt(inputs), jnp.zeros((rank, outputs)))
            for its_key, (inputs, outputs) in zip(jax.random.split(key, len(shapes)), shapes, strict=True)
        ]
        # A state is differentiated, so Adam's count must be a float too.
        return adapters, jax.tree.map(jnp.float32, optax.adam(self.rate).init(adapters))

    def evaluate(self, look: Look, model: Encoder, goal: Guidance, state: Any) -> tuple[Array, Array]:
        model = copied(model)
        for layer, adapter in zip(adapted_layers(model), state[0], strict=True):
            layer.adapter = nnx.data(adapter)
        return self(look(model), goal), jnp.full((), jnp.nan)  # With adapters, this pass gives no fitness.

    def update(self, state: Any, gradient: Any) -> Any:
        changes, moments = optax.adam(self.rate).update(gradient[0], state[1])
        return optax.apply_updates(state[0], changes), moments


def adapted_layers(model: Any) -> list[Linear]:
    """The layers that get an adapter."""
    return [layer for attention in parts(model.tower, Attention) for layer in (attention.q, attention.v)]
