"""Random checkpoints for the tests, in both of Florence-2's layouts."""

import re
from pathlib import Path

import torch

from coevo_jax.models.checkpoints import resolve
from coevo_jax.models.florence2 import random_weights as random_florence2
from coevo_jax.models.owlvit import random_weights as random_owlvit
from coevo_jax.models.reference import load_reference
from coevo_jax.models.smolvlm import random_weights as random_smolvlm

SHAPES = {
    # Its late stages are no multiple of the window, so they are padded.
    "tiny": random_florence2.Shape(96, 4, 8, 2, (1, 1, 2, 1), 32, 2, 2, 256, 261),
    "base": random_florence2.BASE,
    "large": random_florence2.LARGE,
}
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
    """Both layouts hold the same weights; "base" and "large" are the true shapes."""
    parts = random_florence2.make(SHAPES[shape])
    # Favour letters, and the end token more at each position: answers then mix text with locations, and are short.
    table = parts.tensors["model.language_model.shared.weight"]
    table[slice(*parts.tokenizer.convert_tokens_to_ids(["a", "z"]))] *= 1.3
    positions = parts.tensors["model.language_model.decoder.embed_positions.weight"]
    positions += (torch.arange(len(positions))[:, None] / 4 - 3).clamp(0, 8) * table[2]
    if layout == "microsoft":
        words = parts.config["image_token_id"]
        parts.tensors = _microsoft_tensors(parts.tensors, words)
        parts.config = _microsoft_config(parts.config, words)
        parts.tokenizer = random_florence2.bart_tokenizer(SHAPES[shape].words)
    return parts.save(Path(folder))


def owlvit(folder) -> Path:
    """OWL-ViT at 64 px with 8 x 8 tokens. A few of its tokens score above 0.1, with boxes of many sizes."""
    parts = random_owlvit.make(random_owlvit.Shape(64, 8, 32, 24, 2, 8, 2, 32))
    parts.tensors["class_head.logit_shift.weight"] *= 0.1
    parts.tensors["class_head.logit_shift.bias"].fill_(-0.6)
    parts.tensors["class_head.logit_scale.bias"].fill_(7)
    parts.tensors["box_head.dense2.bias"][2:] += 2
    return parts.save(Path(folder))


def smolvlm(folder, longest_edge=96) -> Path:
    """Idefics3 with tiles of 32 px and 4 x 4 tokens. It says little but the words that the rules look for."""
    towers = random_smolvlm.Tower(24, 48, 2, 2), random_smolvlm.Tower(32, 48, 2, 4)
    parts = random_smolvlm.make(random_smolvlm.Shape(32, 4, 2, longest_edge, *towers, 2, 0))
    words = ["Ġcat", "Ġdog", "ĠYes", "ĠNo", "Ġthe", "Ġimage", "<end_of_utterance>"]
    parts.tensors["lm_head.weight"][parts.tokenizer.tokenizer.convert_tokens_to_ids(words)] *= 8
    return parts.save(Path(folder))


def reference(model):
    checkpoint = resolve(str(model))
    return load_reference(checkpoint.family, checkpoint.folder)


def _microsoft_config(native, words):
    text, vision = dict(native["text_config"]), dict(native["vision_config"])
    del text["model_type"]
    vision |= {
        "model_type": "davit",
        "dim_embed": vision.pop("embed_dim"),
        "patch_size": [7, 3, 3, 3],
        "patch_stride": [4, 2, 2, 2],
        "patch_padding": [3, 1, 1, 1],
        "patch_prenorm": [False, True, True, True],
        "image_pos_embed": {"type": "learned_abs_2d", "max_pos_embeddings": 50},
        "visual_temporal_embedding": {"type": "COSINE", "max_temporal_embeddings": 100},
        "image_feature_source": ["spatial_avg_pool", "temporal_avg_pool"],
    }
    return {
        "model_type": "florence2",
        "torch_dtype": "float16",
        "auto_map": {"AutoModelForCausalLM": "modeling_florence2.Florence2ForConditionalGeneration"},
        "text_config": text | {"vocab_size": words, "num_beams": 3, "no_repeat_ngram_size": 3},
        "vision_config": vision,
    }


def _microsoft_tensors(native, words):
    tensors = {"language_model.final_logits_bias": torch.zeros(1, words, dtype=torch.float16)}
    for name, tensor in native.items():
        for pattern, replacement in TO_MICROSOFT:
            name = re.sub(pattern, replacement, name)
        tensors[name] = tensor
    tensors["image_projection"] = tensors["image_projection"].T.contiguous()
    tensors["language_model.model.shared.weight"] = tensors["language_model.model.shared.weight"][:words]
    return tensors
