"""Reference models: the makers' own in transformers, loaded strictly and without running a checkpoint's code."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from transformers.utils import logging

from coevo_jax.errors import InputError
from coevo_jax.models.family import Family
from coevo_jax.models.pretrained import MERGE_RECIPE, image_settings_file, other_shards, weight_file
from coevo_jax.support.tensors import Tensors, adapter_names, read_tensors, reading, refuse

_CODE_KEYS = ("auto_map", "quantization_config")


@dataclasses.dataclass(frozen=True)
class Reference:
    """A transformers model (float32, on the CPU, frozen) with what prepares its input. Each family subclasses it.

    Judges answer with it, the ports are checked against it, and the benchmark's baseline searches it.
    """

    model: Any
    tokenizer: Any
    image_processor: Any

    @classmethod
    def load(cls, folder: Path) -> Self:
        """The model in `folder`, or an InputError."""
        raise NotImplementedError

    def image_features(self, pixels: torch.Tensor) -> torch.Tensor:
        """[batch, 3, size, size] in [0, 1] to [batch, tokens, width], the grid's tokens row by row."""
        raise NotImplementedError

    def text_vector(self, name: str) -> torch.Tensor:
        """The vector of a name."""
        raise NotImplementedError

    def probe(self, pixels: torch.Tensor, name: str, ids: list[int]) -> list[torch.Tensor]:
        """Outputs of the task heads for a batch of one image and a name, which `Encoder.probe` must reproduce."""
        return []

    def set_longest_edge(self, pixels: int) -> None:
        """For a tiled family: have the processor scale images to this, in place of the checkpoint's setting."""
        raise NotImplementedError

    def tensors(self) -> dict[str, np.ndarray]:
        """What the port is built from."""
        return {name: values.numpy() for name, values in self.model.state_dict().items()}

    def port_config(self) -> dict[str, Any]:
        """The model's configuration with its input's size and normalisation."""
        config = self.model.config.to_dict()
        towers = {key: config[key] for key in ("vision_config", "text_config")}
        return towers | {"size": self.size, "mean": self.mean, "std": self.std}

    @property
    def size(self) -> int:
        """The side of the model's square input."""
        return int(self.image_processor.size.height)

    @property
    def mean(self) -> tuple[float, ...]:
        """Subtracted from each channel of pixels in [0, 1]."""
        return tuple(self.image_processor.image_mean)

    @property
    def std(self) -> tuple[float, ...]:
        """What each channel is then divided by."""
        return tuple(self.image_processor.image_std)

    def normalised(self, pixels: torch.Tensor) -> torch.Tensor:
        """The model's input for a batch in [0, 1] that already has its size."""
        # Channel by channel, because a tensor of the constants would be copied to the device on every call.
        channels = zip(pixels.unbind(1), self.mean, self.std, strict=True)
        return torch.stack([(channel - mean) / std for channel, mean, std in channels], dim=3).permute(0, 3, 1, 2)

    def pixel_values(self, pixels: np.ndarray) -> Any:
        """The model's input for one uint8 image, made by its own processor, on the model's device."""
        return self.image_processor(Image.fromarray(pixels), return_tensors="pt").pixel_values.to(self.model.device)


def load_reference(family: Family, folder: Path) -> Reference:
    """Load every tensor of a checkpoint, or raise InputError."""
    with quiet():
        return family.load("reference").load(folder)  # type: ignore[no-any-return]


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Without transformers' bars and warnings: what it would warn about is an error here."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def architecture(config: dict[str, Any]) -> dict[str, Any]:
    """`config` without the entries by which transformers would fetch or import code, such as an attention kernel."""
    return {
        key: architecture(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not key.startswith("_") and not key.endswith("_implementation") and key not in _CODE_KEYS
    }


def read_weights(folder: Path) -> Tensors:
    """The checkpoint's tensors. They must hold no adapter, and shards that lie beside them must hold the same."""
    tensors = read_tensors(path := weight_file(folder))
    if adapted := adapter_names(tensors):
        raise InputError(
            f"{path} holds an adapter, such as LoRA, among its tensors ({adapted[-1]}), which must be merged first. "
            "The file does not say how to scale it. Build the PeftModel `model` and its `processor` as you did for "
            f"training, with these weights. Then run this, and give the new folder:\n{MERGE_RECIPE}"
        )
    for index in other_shards(folder):
        others = read_tensors(index)
        shared = tensors.keys() & others.keys()  # One of them may hold tied weights under more names.
        if not (shared and all(torch.equal(tensors[name].float(), others[name].float()) for name in shared)):
            raise InputError(
                f"{folder} holds two different sets of weights, {path.name} and the shards of {index.name}: "
                "move away the one that is not to be measured"
            )
    return tensors


def build(kind: Any, config: Any, tensors: Tensors, folder: Path) -> Any:
    """The frozen float32 model of class `kind`. Left to itself, transformers would fill gaps with random numbers."""
    with reading(folder / "config.json"):
        model, report = kind.from_pretrained(
            None,
            config=config,
            state_dict=tensors,
            dtype=torch.float32,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            use_kernels=False,  # Those would be fetched from the hub.
        )
    shapes = [f"{name} is {list(found)}, not {list(wanted)}" for name, found, wanted in report["mismatched_keys"]]
    unexpected = [name for name in report["unexpected_keys"] if not name.endswith(".num_batches_tracked")]  # Counters.
    refuse(weight_file(folder), missing=report["missing_keys"], unexpected=unexpected, mismatched=shapes)
    refuse(
        weight_file(folder),
        non_finite=[name for name, tensor in model.state_dict().items() if not tensor.sum().isfinite()],
    )
    return model.eval().requires_grad_(False)


def read_tokenizer(kind: Any, folder: Path) -> Any:
    """The tokenizer, by a named class: the Auto classes would look at the checkpoint's code."""
    with reading(f"the tokenizer in {folder}"):
        return kind.from_pretrained(folder, local_files_only=True)


def read_image_processor(kind: Any, folder: Path) -> Any:
    """The image processor, which must prepare images in the one way that the search differentiates."""
    path = image_settings_file(folder)
    with reading(path):
        processor = kind.from_pretrained(folder, local_files_only=True)
    side = processor.size.height
    stretches = processor.do_resize and side and side == processor.size.width and not processor.do_center_crop
    scales = processor.do_rescale and processor.do_normalize and abs(processor.rescale_factor * 255 - 1) < 1e-6
    if not (stretches and scales and processor.resample == Image.Resampling.BICUBIC):
        raise InputError(
            f"{path} must stretch images to a square (bicubic, no crop), divide them by 255 and normalise them, "
            "as the makers' file does"
        )
    return processor
