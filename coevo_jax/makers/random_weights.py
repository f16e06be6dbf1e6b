"""Seeded random checkpoints in the files of the real ones, for the benchmark and the tests. Nothing is downloaded.

Every tensor is random, biases and norms too, so a port that swaps or drops one gives other numbers.
"""

import dataclasses
import json
import math
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from safetensors.torch import save_file
from tokenizers.pre_tokenizers import ByteLevel

from coevo_jax.makers.florence2 import ADDED_TOKENS

_BYTES = sorted(ByteLevel.alphabet())


class Florence2Shape(NamedTuple):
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


class OwlVitShape(NamedTuple):
    """Both towers have `layers` layers, heads of `head_size` and MLPs `mlp_ratio` times their width."""

    side: int
    patch: int
    width: int
    text_width: int
    layers: int
    head_size: int
    mlp_ratio: int
    positions: int


FLORENCE2_BASE = Florence2Shape(768, 12, 128, 4, (1, 1, 9, 1), 768, 12, 6, 1024, 50265)
FLORENCE2_LARGE = Florence2Shape(768, 12, 256, 8, (1, 1, 9, 1), 1024, 16, 12, 4096, 50265)
OWLVIT = OwlVitShape(768, 32, 768, 512, 12, 64, 4, 16)
SHAPES: dict[str, Florence2Shape | OwlVitShape] = {
    "florence2-base": FLORENCE2_BASE,
    "florence2-large": FLORENCE2_LARGE,
    "owlvit": OWLVIT,
    "small-florence2": Florence2Shape(192, 6, 32, 1, (1, 1, 1, 1), 64, 2, 1, 256, 261),
    "small-owlvit": OwlVitShape(192, 16, 64, 64, 2, 32, 4, 32),
}


@dataclasses.dataclass
class Parts:
    """What a checkpoint's folder holds."""

    config: dict[str, Any]
    images: dict[str, Any]
    tensors: dict[str, Any]
    tokenizer: Any

    def save(self, folder: Path) -> Path:
        """Write the files and return their folder."""
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.json").write_text(json.dumps(self.config))
        images = self.images | {"resample": 3, "do_center_crop": False}
        (folder / "preprocessor_config.json").write_text(json.dumps(images))
        save_file(self.tensors, folder / "model.safetensors", metadata={"format": "pt"})
        self.tokenizer.save_pretrained(folder)
        return folder


def bart_tokenizer(words: int) -> Any:
    """A tokenizer of single bytes with BART's special tokens."""
    fillers = [f"word{number}" for number in range(words - len(_BYTES) - 5)]
    vocabulary = ["<s>", "<pad>", "</s>", "<unk>", *_BYTES, *fillers, "<mask>"]
    return transformers.BartTokenizer(vocab={token: index for index, token in enumerate(vocabulary)}, merges=[])


def florence2(shape: Florence2Shape) -> Parts:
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
    for name, tensor in _random_tensors(transformers.Florence2ForConditionalGeneration, config):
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
    return Parts(config, images, tensors, tokenizer)


def owlvit(shape: OwlVitShape) -> Parts:
    """OWL-ViT in float32."""

    def tower(width: int) -> dict[str, int]:
        return {
            "hidden_size": width,
            "intermediate_size": shape.mlp_ratio * width,
            "num_hidden_layers": shape.layers,
            "num_attention_heads": width // shape.head_size,
        }

    vocabulary = [*_BYTES, *[f"{byte}</w>" for byte in _BYTES], "<|startoftext|>", "<|endoftext|>"]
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
    return Parts(config, images, dict(_random_tensors(transformers.OwlViTForObjectDetection, config)), tokenizer)


class Writer:
    """Writes a named model's shapes from a child process, which keeps PyTorch out of the parent."""

    def write(self, name: str, folder: str) -> None:
        """`name` is one of `SHAPES`."""
        shape = SHAPES[name]
        parts = owlvit(shape) if isinstance(shape, OwlVitShape) else florence2(shape)
        parts.save(Path(folder))


def _random_tensors(kind: Any, config: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each layer keeps its input's scale, and each residual branch adds a fraction of it."""
    with torch.device("meta"):
        model = kind(kind.config_class.from_dict(json.loads(json.dumps(config))))
    for name, blank in model.state_dict().items():
        if name.endswith(("embed_tokens.weight", "lm_head.weight")):
            continue
        noise = torch.randn(blank.shape, generator=torch.Generator().manual_seed(zlib.crc32(name.encode())))
        if name.endswith("bias"):
            yield name, 0.1 * noise
        elif "norm" in name:
            yield name, 1 + 0.1 * noise
        elif blank.ndim < 2 or re.search(r"(position|row|column|token)_embedding|pos_idx", name):
            yield name, 0.3 * noise
        else:
            gain = 0.3 if re.search(r"\.conv\d\.", name) else 0.5 if re.search(r"\.(fc2|proj|out_proj)\.", name) else 1
            yield name, noise.mul_(gain / math.sqrt(blank[0].numel()))
