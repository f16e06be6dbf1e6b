"""A port against transformers on the same weights: its features, and their gradient with respect to the pixels."""

from typing import Any

import jax
import numpy as np
import torch

from coevo_jax import demo
from coevo_jax.data.images import load_image, resize
from coevo_jax.models import converter, ports
from coevo_jax.models.checkpoints import Checkpoint, resolve
from coevo_jax.models.converter import relative_error
from coevo_jax.models.reference import load_reference

_SAME_SIGN = 0.95
_COPIES, _JITTER = 5, 1e-6


@jax.jit
def _features_and_gradient(port: Any, pixels: jax.Array, direction: jax.Array) -> tuple[jax.Array, jax.Array]:
    features, backward = jax.vjp(port, pixels)
    return features, backward(direction)[0]


def parity(checkpoint: Checkpoint) -> dict[str, float]:
    """Relative errors on JAX's default device: float32 against transformers on the CPU, and bfloat16 against that.

    The gradient is that of a random linear function of all image tokens. On real weights a few patches hold most of
    bfloat16's error, which doubles or halves with any change of rounding. So its figures are medians over copies of
    the photograph that differ by far less than a grey level.
    """
    reference = load_reference(checkpoint.family, checkpoint.folder)
    pixels = resize(load_image(demo.PHOTOGRAPH), reference.size, reference.size).astype(np.float32) / 255
    leaf = torch.from_numpy(pixels).requires_grad_()
    features = reference.image_features(leaf.permute(2, 0, 1)[None])[0]
    direction = torch.randn(features.shape, generator=torch.Generator().manual_seed(0))
    (gradient,) = torch.autograd.grad(features, leaf, direction)

    noise = np.random.default_rng(0).normal(0, _JITTER, (_COPIES - 1, *pixels.shape)).astype(np.float32)

    def ours(precision: str) -> list[Any]:
        port = ports.build(checkpoint.family, reference.port_config(), reference.tensors(), precision)
        copies = (pixels, *(pixels + noise))
        return [jax.device_get(_features_and_gradient(port, copy, direction.numpy())) for copy in copies]

    exact, rough = ours("float32"), ours("bfloat16")
    pairs = [(one[1], other[1]) for one, other in zip(rough, exact, strict=True)]
    return {
        "features": relative_error(exact[0][0], features.detach()),
        "gradient": relative_error(exact[0][1], gradient),
        "bfloat16_gradient": float(np.median([relative_error(*pair) for pair in pairs])),
        "bfloat16_same_sign": float(np.median([np.mean(np.sign(a) == np.sign(b)) for a, b in pairs])),
    }


class Parity:
    """The same as a check, in a child process."""

    def check(self, source: str) -> dict[str, Any]:
        """The errors, and whether they `passed`."""
        found = parity(resolve(source))
        exact = found["features"] < converter.TOLERANCE and found["gradient"] < converter.TOLERANCE
        return found | {"passed": exact and found["bfloat16_same_sign"] > _SAME_SIGN}
