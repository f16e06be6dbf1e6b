"""Florence-2 as transformers' native model, from its own layout or from Microsoft's."""

import re
from pathlib import Path
from typing import Any

import torch
from tokenizers import AddedToken
from transformers import (
    BartTokenizer,
    CLIPImageProcessorPil,
    Florence2Config,
    Florence2ForConditionalGeneration,
    GenerationConfig,
)

from coevo_jax.bridges.tensors import Tensors, reading
from coevo_jax.errors import InputError
from coevo_jax.makers import Original, loading
from coevo_jax.models.pretrained import read_config

_IMAGE = "<image>"
# Microsoft's processor appends these to BART's vocabulary in this order. The misspelling is theirs.
ADDED_TOKENS = (
    *("<od>", "</od>", "<ocr>", "</ocr>"),
    *(f"<loc_{number}>" for number in range(1000)),
    *("<cap>", "</cap>", "<ncap>", "</ncap>", "<dcap>", "</dcap>", "<grounding>", "</grounding>", "<seg>", "</seg>"),
    *("<sep>", "<region_cap>", "</region_cap>", "<region_to_desciption>", "</region_to_desciption>"),
    *("<proposal>", "</proposal>", "<poly>", "</poly>", "<and>", _IMAGE),
)
_VOCABULARY_MULTIPLE = 64
_FEATURE_SOURCES = ["spatial_avg_pool", "temporal_avg_pool"]
# Microsoft's tensor names to the native ones. Each rule applies in turn.
_RENAMES = (
    (r"(convs\.\d+)\.proj\.", r"\1.conv."),
    (r"(conv[12])\.fn\.dw\.", r"\1."),
    (r"(window|channel)_attn\.norm\.", "norm1."),
    (r"ffn\.norm\.", "norm2."),
    (r"\.fn\.(net\.)?", "."),
    (r"^image_projection$", "image_projection.weight"),
    (r"^image_pos_embed\.", "image_position_embed."),
    (r"^(?=image_|visual_temporal_embed\.)", "multi_modal_projector."),
    (r"^language_model\.model\.", "language_model."),
    (r"^(?=vision_tower\.|multi_modal_projector\.|language_model\.)", "model."),
    (r"^model\.language_model\.lm_head\.", "lm_head."),
)
PROMPT_TABLE = "model.language_model.shared.weight"
_WORD_TABLES = ("shared.weight", "embed_tokens.weight", "lm_head.weight")


def load(folder: Path) -> Original:
    """The model in `folder`. Both layouts of the same weights give the same model and the same answers."""
    processor = loading.read_image_processor(CLIPImageProcessorPil, folder)
    tokenizer = loading.read_tokenizer(BartTokenizer, folder)
    tokenizer.add_tokens([AddedToken(token, special=True, normalized=False) for token in ADDED_TOKENS], True)
    tensors = loading.read_weights(folder)
    microsoft = any(name.startswith("vision_tower.") for name in tensors)
    with reading(folder / "config.json"):
        settings = loading.architecture(read_config(folder))
        config = Florence2Config.from_dict(_native_config(settings) if microsoft else settings)
    if getattr(config.vision_config, "image_feature_source", _FEATURE_SOURCES) != _FEATURE_SOURCES:
        raise InputError(f"{folder / 'config.json'}: image_feature_source must be {_FEATURE_SOURCES}")
    rows, image_id = config.text_config.vocab_size, tokenizer.convert_tokens_to_ids(_IMAGE)
    if image_id != config.image_token_id or len(tokenizer) > rows:
        raise InputError(
            f"{folder}: the tokenizer is not this model's. It has {len(tokenizer)} tokens with {_IMAGE} at {image_id}; "
            f"the model has room for {rows} with {_IMAGE} at {config.image_token_id}"
        )
    if microsoft:
        tensors = _native_tensors(tensors, config, folder)
    if (prompts := tensors.get("model.language_model.encoder.embed_tokens.weight")) is not None:
        # A file may hold this table under either name. transformers would fill the gap from an untied lm_head.
        tensors.setdefault(PROMPT_TABLE, prompts)
    model = loading.build(Florence2ForConditionalGeneration, config, tensors, folder)
    model.generation_config = _decoding(tokenizer)
    _suppress(model, [image_id, *range(len(tokenizer), rows)])
    return Original(model, tokenizer, processor)


def _native_config(microsoft: dict[str, Any]) -> dict[str, Any]:
    text, vision = microsoft["text_config"], microsoft["vision_config"]
    words = text["vocab_size"]
    return {
        "image_token_id": words,
        "text_config": text
        | {"model_type": "bart", "vocab_size": (words // _VOCABULARY_MULTIPLE + 1) * _VOCABULARY_MULTIPLE},
        "vision_config": vision
        | {
            "model_type": "florence_vision",
            "embed_dim": vision["dim_embed"],
            "max_position_embeddings": vision["image_pos_embed"]["max_pos_embeddings"],
            "max_temporal_embeddings": vision["visual_temporal_embedding"]["max_temporal_embeddings"],
        },
    }


def _native_tensors(microsoft: Tensors, config: Any, folder: Path) -> Tensors:
    native = {}
    for name, tensor in microsoft.items():
        if name == "language_model.final_logits_bias":
            if tensor.any():
                raise InputError(f"{folder}: {name} is not zero, and transformers' Florence-2 has no place for it")
            continue
        if name == "image_projection":
            tensor = tensor.transpose(0, -1).contiguous()
        elif name.endswith(_WORD_TABLES) and tensor.shape[:-1] == (config.image_token_id,):
            tensor = torch.nn.functional.pad(tensor, (0, 0, 0, config.text_config.vocab_size - len(tensor)))
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        native[name] = tensor
    return native


def _decoding(tokenizer: Any) -> GenerationConfig:
    """The makers' decoding settings, which transformers drops from a configuration without a word."""
    return GenerationConfig(
        do_sample=False,
        num_beams=3,
        no_repeat_ngram_size=3,
        early_stopping=True,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
        decoder_start_token_id=tokenizer.eos_token_id,
        forced_bos_token_id=tokenizer.bos_token_id,
        forced_eos_token_id=tokenizer.eos_token_id,
    )


def _suppress(model: Any, ids: list[int]) -> None:
    """Take rows that were never trained out of the logits. `suppress_tokens` would leave them in the beams' softmax."""

    def mask(module: Any, inputs: Any, logits: torch.Tensor) -> None:
        logits[..., ids] = -torch.inf

    model.lm_head.register_forward_hook(mask)
