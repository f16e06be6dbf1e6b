"""Loading a model by the type that its config.json names: strictly, and only with transformers' own code."""

import contextlib
import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

from coevo_jax.errors import InputError
from coevo_jax.models import reference
from coevo_jax.models.auto.chat import ChatJudge
from coevo_jax.models.auto.detectors import FixedLabelJudge, ZeroShotJudge
from coevo_jax.models.pretrained import read_config
from coevo_jax.support.tensors import judging_device

_KINDS: tuple[tuple[Any, Any], ...] = (
    (modeling_auto.MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING_NAMES, ZeroShotJudge),
    (modeling_auto.MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES, FixedLabelJudge),
    (modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES, ChatJudge),
)


def load_judge(source: str) -> Any:
    """The judge for the checkpoint in the folder `source`, or an InputError."""
    folder = Path(source)
    stored = read_config(folder)
    kind = stored.get("model_type")
    found = [(classes[kind], judge) for classes, judge in _KINDS if isinstance(kind, str) and kind in classes]
    if not found:
        raise InputError(
            f"{folder} is a model of type {kind!r}, which transformers {transformers.__version__} knows neither as a "
            "chat model nor as a detector. A checkpoint's own code is never run: wrap it as --judge MODULE:NAME"
        )
    name, judge = found[0]
    with reference.quiet(), explained(folder):
        model_class = getattr(transformers, name)
        config = model_class.config_class.from_dict(reference.architecture(stored))
        processor = read_processor(folder)
        model = reference.build(model_class, config, reference.read_weights(folder), folder).to(judging_device())
        encode_each_image_once(model)
        return ChatJudge(model, processor, folder) if judge is ChatJudge else judge(model, processor)


def read_processor(folder: Path) -> Any:
    """It resizes with Pillow wherever it can, so that the answers do not depend on whether torchvision is installed."""
    options = {"local_files_only": True, "trust_remote_code": False}
    processor = transformers.AutoProcessor.from_pretrained(folder, **options)
    images = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil", **options)
    if not hasattr(processor, "image_processor"):
        return images
    processor.image_processor = images
    return processor


@contextlib.contextmanager
def explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except ImportError as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"{folder} needs another library. Install coevo_jax with its extra [judges] ({cause})"
        ) from None
    except (OSError, ValueError) as error:
        raise InputError(f"transformers cannot load {folder}: {' '.join(str(error).split())[:300]}") from None


def encode_each_image_once(model: Any) -> None:
    """All questions about an image give the vision tower the same input, so it repeats its last result for that."""
    tower = model.get_encoder(modality="image")
    if tower in (model, model.base_model):  # It has none that transformers can name.
        return
    forward = tower.forward
    last: dict[str, Any] = {}

    def remembering(*positional: Any, **named: Any) -> Any:
        inputs = dict(enumerate(positional)) | named
        if not (
            last
            and inputs.keys() == last["inputs"].keys()
            and all(map(_same, inputs.values(), last["inputs"].values()))
        ):
            last.update(inputs=inputs, result=forward(*positional, **named))
        return copy.deepcopy(last["result"])  # Its callers write into it.

    tower.forward = remembering


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, torch.Tensor) and isinstance(other, torch.Tensor):
        return bool(torch.equal(one, other))
    return one is other
