"""SmolVLM with random weights."""

import functools
from typing import NamedTuple

import torch
import transformers

from coevo_jax.models.random_weights import BYTES, CheckpointParts, random_tensors
from coevo_jax.tasks.chat import prompts

_END = "<end_of_utterance>"
_TEMPLATE = (
    "<|im_start|>User:{% for part in messages[0].content %}{{ part.text or '<image>' }}{% endfor %}"
    + _END
    + "\nAssistant:"
)
# Each of these words is one token, so that the prompts are as long as the real ones.
_WORDS = " ".join(["User Assistant", *prompts("{}", "").values(), "Yes No cat dog"])


class Tower(NamedTuple):
    """The sizes of a transformer, under their names in config.json."""

    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int


class Shape(NamedTuple):
    """`scale` patches a side make a token. The vocabulary is filled up to `words`."""

    side: int
    patch: int
    scale: int
    longest_edge: int
    vision: Tower
    text: Tower
    key_heads: int
    words: int


SMOLVLM_256M = Shape(512, 16, 4, 2048, Tower(768, 3072, 12, 12), Tower(576, 1536, 30, 9), 3, 49280)


def make(shape: Shape) -> CheckpointParts:
    """Idefics3 in float32."""
    tokenizer, tile = _tokenizer(), {"longest_edge": shape.side}
    images = transformers.Idefics3ImageProcessorPil(size={"longest_edge": shape.longest_edge}, max_image_size=tile)
    tokens = (shape.side // shape.patch // shape.scale) ** 2
    processor = transformers.Idefics3Processor(images, tokenizer, image_seq_len=tokens, chat_template=_TEMPLATE)
    words, end = max(shape.words, len(tokenizer)), tokenizer.convert_tokens_to_ids(_END)
    text = {"model_type": "llama", "num_key_value_heads": shape.key_heads, "max_position_embeddings": 8192}
    config = {
        "model_type": "idefics3",
        "image_token_id": processor.image_token_id,
        "scale_factor": shape.scale,
        "vision_config": shape.vision._asdict() | {"image_size": shape.side, "patch_size": shape.patch},
        "text_config": shape.text._asdict() | text | {"vocab_size": words, "eos_token_id": end, "pad_token_id": end},
    }
    tensors = dict(random_tensors(transformers.Idefics3ForConditionalGeneration, config))
    table, head = torch.randn(2, words, shape.text.hidden_size, generator=torch.Generator().manual_seed(0))
    tensors["model.text_model.embed_tokens.weight"] = 0.3 * table
    tensors["lm_head.weight"] = head / shape.text.hidden_size**0.5
    return CheckpointParts(config, images.to_dict(), tensors, processor)


def _tokenizer() -> transformers.GPT2Tokenizer:
    words = sorted({word.strip(".?") for word in _WORDS.split()} - {"{}"})
    spelled = [*(f"Ġ{word}" for word in words), *filter(str.istitle, words)]  # Ġ is a space.
    merges = list(dict.fromkeys((word[:end], word[end]) for word in spelled for end in range(1, len(word))))
    vocabulary = dict.fromkeys([*BYTES, *map("".join, merges)])
    tokenizer = transformers.GPT2Tokenizer(vocab={token: n for n, token in enumerate(vocabulary)}, merges=merges)
    places = [f"<row_{row}_col_{column}>" for row in range(1, 5) for column in range(1, 5)]
    tokenizer.add_tokens(["<|im_start|>", "<global-img>", *places], special_tokens=True)
    return tokenizer


NAMED = {"smolvlm-256m": functools.partial(make, SMOLVLM_256M)}
