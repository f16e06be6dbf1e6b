"""Florence-2 as transformers' native model, from its own layout or from Microsoft's."""

import re
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from tokenizers import AddedToken
from transformers import (
    BartTokenizer,
    CLIPImageProcessorPil,
    Florence2Config,
    Florence2ForConditionalGeneration,
    GenerationConfig,
)

from coevo_jax.errors import InputError
from coevo_jax.models import reference
from coevo_jax.models.pretrained import read_config
from coevo_jax.support.tensors import Tensors, reading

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
_PROMPT_TABLE = "model.language_model.shared.weight"
_ENCODER_TABLE = "model.language_model.encoder.embed_tokens.weight"
_TIED = ("decoder.embed_tokens.weight", "lm_head.weight")
_WORD_TABLES = ("shared.weight", "embed_tokens.weight", "lm_head.weight")


class Florence2Reference(reference.Reference):
    """Its features are the projected image tokens that the language model reads, without their leading mean."""

    @classmethod
    def load(cls, folder: Path) -> Self:
        """The model in `folder`. Both layouts of the same weights give the same model and the same answers."""
        processor = reference.read_image_processor(CLIPImageProcessorPil, folder)
        tokenizer = reference.read_tokenizer(BartTokenizer, folder)
        tokenizer.add_tokens([AddedToken(token, special=True, normalized=False) for token in ADDED_TOKENS], True)
        tensors = reference.read_weights(folder)
        microsoft = any(name.startswith("vision_tower.") for name in tensors)
        with reading(folder / "config.json"):
            settings = reference.architecture(read_config(folder))
            config = Florence2Config.from_dict(_native_config(settings) if microsoft else settings)
        if getattr(config.vision_config, "image_feature_source", _FEATURE_SOURCES) != _FEATURE_SOURCES:
            raise InputError(f"{folder / 'config.json'}: image_feature_source must be {_FEATURE_SOURCES}")
        rows, image_id = config.text_config.vocab_size, tokenizer.convert_tokens_to_ids(_IMAGE)
        if image_id != config.image_token_id or len(tokenizer) > rows:
            raise InputError(
                f"{folder}: the tokenizer is not this model's. It has {len(tokenizer)} tokens with {_IMAGE} at "
                f"{image_id}; the model has room for {rows} with {_IMAGE} at {config.image_token_id}"
            )
        if microsoft:
            tensors = _native_tensors(tensors, config, folder)
        if (prompts := tensors.get(_ENCODER_TABLE)) is not None:
            # A file may hold this table under either name. transformers would fill the gap from an untied lm_head.
            tensors.setdefault(_PROMPT_TABLE, prompts)
        model = reference.build(Florence2ForConditionalGeneration, config, tensors, folder)
        model.generation_config = _decoding(tokenizer)
        _suppress(model, [image_id, *range(len(tokenizer), rows)])
        return cls(model, tokenizer, processor)

    def image_features(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.model.get_image_features(self.normalised(pixels)).pooler_output[:, 1:]

    def text_vector(self, name: str) -> torch.Tensor:
        ids = self.tokenizer(name, add_special_tokens=False, return_tensors="pt").input_ids
        return self.model.get_input_embeddings()(ids.to(self.model.device))[0].mean(dim=0)

    def probe(self, pixels: torch.Tensor, name: str, ids: list[int]) -> list[torch.Tensor]:
        return [self.logits(pixels, ids, ids)]

    def logits(self, pixels: torch.Tensor, prompt: list[int], answer: list[int]) -> torch.Tensor:
        """After each token of `answer`, for a batch of one image. Untrained words are left out."""
        image = self.model.get_image_features(self.normalised(pixels)).pooler_output
        inputs = torch.cat([image, self.model.get_input_embeddings()(torch.tensor([prompt]))], dim=1)
        logits = self.model(inputs_embeds=inputs, decoder_input_ids=torch.tensor([answer]), use_cache=False).logits
        return logits[0, :, : self.model.config.image_token_id]

    def tensors(self) -> dict[str, np.ndarray]:
        """Word tables that repeat the prompts' are left out. So is the encoder's, which is given embeddings."""
        state = super().tensors()
        repeats = [name for name in state if name.endswith(_TIED) and np.array_equal(state[name], state[_PROMPT_TABLE])]
        return {name: values for name, values in state.items() if name not in (*repeats, _ENCODER_TABLE)}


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
