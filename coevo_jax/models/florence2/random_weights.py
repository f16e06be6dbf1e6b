"""Florence-2 with random weights."""

import functools
import math
import re
from typing import Any, NamedTuple

import transformers

from coevo_jax.models.florence2.reference import ADDED_TOKENS
from coevo_jax.models.random_weights import BYTES, CheckpointParts, random_tensors


class Shape(NamedTuple):
    """`width` and `heads` are the first stage's; `words` counts BART's tokens, without the added ones."""

    side: int
    window: int
    width: int
    heads: int
    depths: tuple[int, ...]
    text_width: int
    text_heads: int
    text_layers: int
    positions: int
    words: int


BASE = Shape(768, 12, 128, 4, (1, 1, 9, 1), 768, 12, 6, 1024, 50265)
LARGE = Shape(768, 12, 256, 8, (1, 1, 9, 1), 1024, 16, 12, 4096, 50265)
SMALL = Shape(192, 6, 32, 1, (1, 1, 1, 1), 64, 2, 1, 256, 261)


def bart_tokenizer(words: int) -> Any:
    """A tokenizer of single bytes with BART's special tokens."""
    fillers = [f"word{number}" for number in range(words - len(BYTES) - 5)]
    vocabulary = ["<s>", "<pad>", "</s>", "<unk>", *BYTES, *fillers, "<mask>"]
    return transformers.BartTokenizer(vocab={token: index for index, token in enumerate(vocabulary)}, merges=[])


def make(shape: Shape) -> CheckpointParts:
    """Florence-2 in float16, in transformers' layout."""
    tokenizer = bart_tokenizer(shape.words)
    tokenizer.add_tokens(list(ADDED_TOKENS), special_tokens=True)
    text = {"model_type": "bart", "d_model": shape.text_width, "max_position_embeddings": shape.positions}
    for stack in ("encoder", "decoder"):
        text |= {
            f"{stack}_layers": shape.text_layers,
            f"{stack}_attention_heads": shape.text_heads,
            f"{stack}_ffn_dim": 4 * shape.text_width,
        }
    heads = [shape.heads << stage for stage in range(4)]
    vision = {
        "model_type": "florence_vision",
        "depths": list(shape.depths),
        "embed_dim": [shape.width << stage for stage in range(4)],
        "num_heads": heads,
        "num_groups": heads,
        "window_size": shape.window,
        "projection_dim": shape.text_width,
    }
    config = {
        "model_type": "florence2",
        "dtype": "float16",
        "image_token_id": len(tokenizer) - 1,
        "text_config": text | {"vocab_size": math.ceil(len(tokenizer) / 64) * 64},
        "vision_config": vision,
    }
    tensors = {}
    for name, tensor in random_tensors(transformers.Florence2ForConditionalGeneration, config):
        if stage := re.search(r"blocks\.(\d).*channel_attn\.qkv", name):
            # These logits sum over all tokens but are divided by the root of their number only.
            tensor[: 2 * len(tensor) // 3] *= 1.5 / math.sqrt(shape.side >> (2 + int(stage[1])))
        tensors[name] = tensor.half()
    tensors["model.language_model.shared.weight"][len(tokenizer) - 1 :] = 0
    images = {
        "image_processor_type": "CLIPImageProcessor",
        "size": {"height": shape.side, "width": shape.side},
        "image_mean": [0.485, 0.456, 0.406],
        "image_std": [0.229, 0.224, 0.225],
    }
    return CheckpointParts(config, images, tensors, tokenizer)


NAMED = {
    name: functools.partial(make, shape)
    for name, shape in {"florence2-base": BASE, "florence2-large": LARGE, "florence2-small": SMALL}.items()
}
