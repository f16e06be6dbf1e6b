"""The makers' own PyTorch models, loaded strictly and without running a checkpoint's code."""

import dataclasses
from typing import Any

import numpy as np
from PIL import Image

from coevo_jax.checkpoints import Checkpoint


@dataclasses.dataclass(frozen=True)
class Original:
    """A transformers model (float32, on the CPU, frozen) with what prepares its input."""

    model: Any
    tokenizer: Any
    image_processor: Any

    @property
    def size(self) -> int:
        """The side of the square that images are stretched to."""
        return int(self.image_processor.size.height)

    @property
    def mean(self) -> tuple[float, ...]:
        """Subtracted from each channel of pixels in [0, 1]."""
        return tuple(self.image_processor.image_mean)

    @property
    def std(self) -> tuple[float, ...]:
        """What each channel is then divided by."""
        return tuple(self.image_processor.image_std)

    def pixel_values(self, pixels: np.ndarray) -> Any:
        """The model's input for one uint8 image, made by the makers' processor, on the model's device."""
        return self.image_processor(Image.fromarray(pixels), return_tensors="pt").pixel_values.to(self.model.device)


def load(checkpoint: Checkpoint) -> Original:
    """Load every tensor of `checkpoint`, or raise InputError."""
    from coevo_jax.makers import florence2, loading, owlvit

    with loading.quiet():
        return {"florence2": florence2.load, "owlvit": owlvit.load}[checkpoint.family](checkpoint.folder)
