"""Seeded random checkpoints, in the files and layouts of the real ones. Nothing is downloaded.

Every tensor is random, biases and norms too, so a port that swaps or drops one gives other numbers.
"""

import json
import math
import re
import zlib
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file
from tokenizers.pre_tokenizers import ByteLevel

BYTES = sorted(ByteLevel.alphabet())
SHAPES = {
    # Image side, window, first stage's width and heads, depths; text width, heads, layers, positions, BART's tokens.
    "tiny": (96, 4, 8, 2, [1, 1, 2, 1], 32, 2, 2, 256, 261),
    "base": (768, 12, 128, 4, [1, 1, 9, 1], 768, 12, 6, 1024, 50265),
    "large": (768, 12, 256, 8, [1, 1, 9, 1], 1024, 16, 12, 4096, 50265),
}
PAIRED = ["cap", "ncap", "dcap", "grounding", "seg", "sep", "region_cap", "region_to_desciption", "proposal", "poly"]
FLORENCE_TOKENS = [
    *["<od>", "</od>", "<ocr>", "</ocr>"],
    *[f"<loc_{number}>" for number in range(1000)],
    *[token for name in PAIRED for token in (f"<{name}>", f"</{name}>") if token != "</sep>"],
    "<and>",
]
TO_MICROSOFT = [
    (r"^model\.(multi_modal_projector\.)?", ""),
    (r"^language_model\.", "language_model.model."),
    (r"^image_projection\.weight", "image_projection"),
    (r"^image_position_embed", "image_pos_embed"),
    (r"(convs\.\d)\.conv", r"\1.proj"),
    (r"_block\.(conv\d)", r"_block.\1.fn.dw"),
    (r"_attn\.(qkv|proj)", r"_attn.fn.\1"),
    (r"spatial_block\.norm1", "spatial_block.window_attn.norm"),
    (r"channel_block\.norm1", "channel_block.channel_attn.norm"),
    (r"_block\.ffn", "_block.ffn.fn.net"),
    (r"_block\.norm2", "_block.ffn.norm"),
]


def florence2(folder, layout="native", shape="tiny") -> Path:
    """Florence-2 in float16. Both layouts hold the same weights; "base" and "large" are the true shapes."""
    side, window, width, heads, depths, text_width, text_heads, layers, positions, bart_tokens = SHAPES[shape]
    words = bart_tokens + len(FLORENCE_TOKENS)
    widths, groups = [width << stage for stage in range(4)], [heads << stage for stage in range(4)]
    text = {"d_model": text_width, "max_position_embeddings": positions, "scale_embedding": False}
    for stack in ("encoder", "decoder"):
        text |= {f"{stack}_layers": layers, f"{stack}_attention_heads": text_heads, f"{stack}_ffn_dim": 4 * text_width}
    vision = {
        "depths": depths,
        "dim_embed": widths,
        "num_heads": groups,
        "num_groups": groups,
        "window_size": window,
        "projection_dim": text_width,
        "patch_size": [7, 3, 3, 3],
        "patch_stride": [4, 2, 2, 2],
        "patch_padding": [3, 1, 1, 1],
        "patch_prenorm": [False, True, True, True],
        "image_pos_embed": {"type": "learned_abs_2d", "max_pos_embeddings": 50},
        "visual_temporal_embedding": {"type": "COSINE", "max_temporal_embeddings": 100},
        "image_feature_source": ["spatial_avg_pool", "temporal_avg_pool"],
    }
    config = {
        "model_type": "florence2",
        "dtype": "float16",
        "image_token_id": words,
        "text_config": text | {"model_type": "bart", "vocab_size": math.ceil((words + 1) / 64) * 64},
        "vision_config": vision | {"model_type": "florence_vision", "embed_dim": widths},
    }
    tensors = _florence_tensors(config, side)
    fillers = [f"word{number}" for number in range(bart_tokens - len(BYTES) - 5)]
    vocabulary = ["<s>", "<pad>", "</s>", "<unk>", *BYTES, *fillers, "<mask>"]
    tokenizer = transformers.BartTokenizer(vocab={token: index for index, token in enumerate(vocabulary)}, merges=[])
    if layout == "microsoft":
        tensors = _microsoft_tensors(tensors, words)
        config = {
            "model_type": "florence2",
            "torch_dtype": "float16",
            "auto_map": {"AutoModelForCausalLM": "modeling_florence2.Florence2ForConditionalGeneration"},
            "text_config": text | {"vocab_size": words, "num_beams": 3, "no_repeat_ngram_size": 3},
            "vision_config": vision | {"model_type": "davit"},
        }
    else:
        tokenizer.add_tokens([*FLORENCE_TOKENS, "<image>"], special_tokens=True)
    images = {
        "image_processor_type": "CLIPImageProcessor",
        "size": {"height": side, "width": side},
        "image_mean": [0.485, 0.456, 0.406],
        "image_std": [0.229, 0.224, 0.225],
    }
    return _save(folder, config, images, tensors, tokenizer)


def owlvit(folder) -> Path:
    """OWL-ViT at 64 px with 8 x 8 tokens. A few of its tokens score above 0.1, with boxes of many sizes."""
    vocabulary = [*BYTES, *[f"{byte}</w>" for byte in BYTES], "<|startoftext|>", "<|endoftext|>"]
    tower = {"num_hidden_layers": 2, "num_attention_heads": 2}
    text = {"hidden_size": 24, "intermediate_size": 48, "vocab_size": len(vocabulary), "max_position_embeddings": 32}
    config = {
        "model_type": "owlvit",
        "projection_dim": 24,
        "text_config": tower | text | {"bos_token_id": len(vocabulary) - 2, "eos_token_id": len(vocabulary) - 1},
        "vision_config": tower | {"hidden_size": 32, "intermediate_size": 64, "image_size": 64, "patch_size": 8},
    }
    tensors = dict(_random_tensors(transformers.OwlViTForObjectDetection, config))
    tensors["class_head.logit_shift.weight"] *= 0.1
    tensors["class_head.logit_shift.bias"].fill_(-0.6)
    tensors["class_head.logit_scale.bias"].fill_(7)
    tensors["box_head.dense2.bias"][2:] += 2
    vocab = {token: index for index, token in enumerate(vocabulary)}
    images = {
        "size": [64, 64],
        "image_mean": [0.48145466, 0.4578275, 0.40821073],
        "image_std": [0.26862954, 0.26130258, 0.27577711],
    }
    return _save(folder, config, images, tensors, transformers.CLIPTokenizer(vocab=vocab, merges=[], pad_token="!"))


def _random_tensors(kind, config):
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


def _florence_tensors(config, side):
    tensors = {}
    for name, tensor in _random_tensors(transformers.Florence2ForConditionalGeneration, config):
        if stage := re.search(r"blocks\.(\d).*channel_attn\.qkv", name):
            # These logits sum over all tokens but are divided by the root of their number only.
            tensor[: 2 * len(tensor) // 3] *= 1.5 / math.sqrt(side >> (2 + int(stage[1])))
        tensors[name] = tensor.half()
    words = tensors["model.language_model.shared.weight"]
    words[config["image_token_id"] :] = 0
    # Favour letters, and the end token more at each position: answers then mix text with locations, and are short.
    words[4 + BYTES.index("a") : 4 + BYTES.index("z")] *= 1.3
    positions = tensors["model.language_model.decoder.embed_positions.weight"]
    positions += (torch.arange(len(positions))[:, None] / 4 - 3).clamp(0, 8) * words[2]
    return tensors


def _microsoft_tensors(native, words):
    tensors = {"language_model.final_logits_bias": torch.zeros(1, words, dtype=torch.float16)}
    for name, tensor in native.items():
        for pattern, replacement in TO_MICROSOFT:
            name = re.sub(pattern, replacement, name)
        tensors[name] = tensor
    tensors["image_projection"] = tensors["image_projection"].T.contiguous()
    tensors["language_model.model.shared.weight"] = tensors["language_model.model.shared.weight"][:words]
    return tensors


def _save(folder, config, images, tensors, tokenizer):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(json.dumps(images | {"resample": 3, "do_center_crop": False}))
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    tokenizer.save_pretrained(folder)
    return folder
