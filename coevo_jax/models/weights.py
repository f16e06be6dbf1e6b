"""A checkpoint's tensors on their way into a port: looking them up by name and folding constants into them."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

Floats = np.ndarray[Any, np.dtype[np.float32]]


@dataclasses.dataclass(frozen=True)
class Affine:
    """The map x @ kernel + bias."""

    kernel: Floats
    bias: Floats

    def after(self, norm: "Weights") -> "Affine":
        """This map with the scale and shift of the layer norm before it folded in."""
        return Affine(norm["weight"][:, None] * self.kernel, norm["bias"] @ self.kernel + self.bias)

    def times(self, factor: float) -> "Affine":
        """This map with its result scaled."""
        return Affine(self.kernel * factor, self.bias * factor)

    def split(self, parts: int) -> list["Affine"]:
        """One map for each equal part of the result."""
        return list(map(Affine, np.split(self.kernel, parts, axis=1), np.split(self.bias, parts)))

    def terms(self, parts: int) -> list["Affine"]:
        """One map for each equal part of the input. Their results add up to this one's."""
        biases = [self.bias, *[np.zeros_like(self.bias)] * (parts - 1)]
        return list(map(Affine, np.split(self.kernel, parts), biases))


@dataclasses.dataclass(frozen=True)
class Weights:
    """The tensors below one name, as in `weights / "vision_tower" / "convs.0"`, and how the port computes with them.

    Attributes:
        tensors: Under the names and in the layouts of transformers.
        dtype: The type of the products' operands.
        on_cpu: Whether to shape the matrices for a processor's cache.
        twins: Whether each linear layer holds its matrix twice, for `ops.twin_product`.
        mlp_parts: Whether an MLP is a sum of narrow ones, whose operands stay in the cache.
    """

    tensors: Mapping[str, np.ndarray]
    dtype: Any = np.float32
    on_cpu: bool = False
    prefix: str = ""
    twins: bool = False
    mlp_parts: bool = False

    def __truediv__(self, name: str) -> "Weights":
        return dataclasses.replace(self, prefix=f"{self.prefix}{name}.")

    def __getitem__(self, name: str) -> Floats:
        return np.asarray(self.tensors[self.prefix + name], np.float32)

    @property
    def is_float32_on_cpu(self) -> bool:
        """The case whose product kernels the towers are tuned for."""
        return self.on_cpu and np.dtype(self.dtype) == np.float32

    def for_tower(self, mlp_parts: bool = True) -> "Weights":
        """A vision tower takes nearly all of a search's time, so in float32 a CPU shapes its matrices for speed."""
        tuned = self.is_float32_on_cpu
        return dataclasses.replace(self, twins=tuned, mlp_parts=tuned and mlp_parts)

    def get(self, name: str) -> Floats | None:
        """A tensor that only some checkpoints have."""
        return self[name] if self.prefix + name in self.tensors else None

    def count(self) -> int:
        """The numbers in all of the model's tensors."""
        return sum(tensor.size for tensor in self.tensors.values())

    def bias(self) -> Floats:
        """This layer's bias, or zeros where it has none."""
        return self["bias"] if f"{self.prefix}bias" in self.tensors else np.zeros(len(self["weight"]), np.float32)

    def affine(self) -> Affine:
        """This linear layer."""
        return Affine(self["weight"].T, self.bias())
