"""OWL-ViT with random weights."""

import functools
from typing import NamedTuple

import transformers

from coevo_jax.models.random_weights import BYTES, CheckpointParts, random_tensors


class Shape(NamedTuple):
    """Both towers have `layers` layers, heads of `head_size` and MLPs `mlp_ratio` times their width."""

    side: int
    patch: int
    width: int
    text_width: int
    layers: int
    head_size: int
    mlp_ratio: int
    positions: int


BASE = Shape(768, 32, 768, 512, 12, 64, 4, 16)
SMALL = Shape(192, 16, 64, 64, 2, 32, 4, 32)


def make(shape: Shape) -> CheckpointParts:
    """OWL-ViT in float32."""

    def tower(width: int) -> dict[str, int]:
        return {
            "hidden_size": width,
            "intermediate_size": shape.mlp_ratio * width,
            "num_hidden_layers": shape.layers,
            "num_attention_heads": width // shape.head_size,
        }

    vocabulary = [*BYTES, *[f"{byte}</w>" for byte in BYTES], "<|startoftext|>", "<|endoftext|>"]
    words = {"vocab_size": len(vocabulary), "bos_token_id": len(vocabulary) - 2, "eos_token_id": len(vocabulary) - 1}
    config = {
        "model_type": "owlvit",
        "projection_dim": shape.text_width,
        "text_config": tower(shape.text_width) | words | {"max_position_embeddings": shape.positions},
        "vision_config": tower(shape.width) | {"image_size": shape.side, "patch_size": shape.patch},
    }
    images = {
        "size": [shape.side, shape.side],
        "image_mean": [0.48145466, 0.4578275, 0.40821073],
        "image_std": [0.26862954, 0.26130258, 0.27577711],
    }
    vocab = {token: index for index, token in enumerate(vocabulary)}
    tokenizer = transformers.CLIPTokenizer(vocab=vocab, merges=[], pad_token="!")
    return CheckpointParts(
        config, images, dict(random_tensors(transformers.OwlViTForObjectDetection, config)), tokenizer
    )


NAMED = {"owlvit": functools.partial(make, BASE), "owlvit-small": functools.partial(make, SMALL)}
