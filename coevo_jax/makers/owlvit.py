"""OWL-ViT as transformers' detection model."""

from pathlib import Path

from transformers import CLIPTokenizer, OwlViTConfig, OwlViTForObjectDetection, OwlViTImageProcessorPil

from coevo_jax.bridges.tensors import reading
from coevo_jax.errors import InputError
from coevo_jax.makers import Original, loading
from coevo_jax.models.pretrained import image_settings_file, read_config


def load(folder: Path) -> Original:
    """The model in `folder`."""
    with reading(folder / "config.json"):
        config = OwlViTConfig.from_dict(loading.architecture(read_config(folder)))
    processor = loading.read_image_processor(OwlViTImageProcessorPil, folder)
    if processor.size.height != config.vision_config.image_size:
        raise InputError(
            f"{image_settings_file(folder)} makes images of {processor.size.height} px, "
            f"but config.json takes {config.vision_config.image_size} px"
        )
    tokenizer = loading.read_tokenizer(CLIPTokenizer, folder)
    if len(tokenizer) != config.text_config.vocab_size:
        raise InputError(
            f"{folder}: the tokenizer has {len(tokenizer)} tokens, but the model {config.text_config.vocab_size}"
        )
    model = loading.build(OwlViTForObjectDetection, config, loading.read_weights(folder), folder)
    return Original(model, tokenizer, processor)
