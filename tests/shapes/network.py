"""The tiny Florence-2: its shape, its first weights and its checkpoint."""

import math

import torch
import transformers

from coevo_jax.models.random_weights import CheckpointParts
from tests.shapes.language import locations
from tests.shapes.scenes import LATTICE

SIDE, GRID, WIDTH = 64, 4, 64
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

_VISION = {
    "model_type": "florence_vision",
    "depths": [1, 1, 1],
    "embed_dim": [16, 32, 64],
    "num_heads": [1, 2, 4],
    "num_groups": [1, 2, 4],
    # Even kernels keep each token centred on its cell.
    "patch_size": [6, 4, 4],
    "patch_stride": [4, 2, 2],
    "patch_padding": [1, 1, 1],
    "patch_prenorm": [False, True, True],
    "window_size": 4,
    "mlp_ratio": 2.0,
    "drop_path_rate": 0.0,
    "projection_dim": WIDTH,
}
_TEXT = {
    "model_type": "bart",
    "d_model": WIDTH,
    "max_position_embeddings": 256,
    "dropout": 0.0,
    "encoder_layers": 1,
    "decoder_layers": 2,
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 2 * WIDTH,
    "decoder_ffn_dim": 2 * WIDTH,
}


def build(tokenizer, used):
    """An untrained model. Tokens other than the ids in `used` get short vectors, so their logits stay near zero."""
    config = transformers.Florence2Config.from_dict(_config(tokenizer))
    model = transformers.Florence2ForConditionalGeneration(config)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "embed_positions" in name or "_embeddings" in name:
                weight.normal_(std=0.1 if "language_model" in name else 0.5)
            elif weight.ndim > 1:
                branch = any(part in name for part in (".fc2.", ".proj.", ".out_proj.", ".conv1.", ".conv2."))
                weight.normal_(std=(0.3 if branch else 1) / math.sqrt(weight[0].numel()))
        # The first layer starts blind to flat colour, which says nothing about a shape.
        first = model.model.vision_tower.convs[0].conv.weight
        first -= first.mean(dim=(2, 3), keepdim=True)
        words = model.get_input_embeddings().weight.normal_(std=0.005)
        words[used] *= 30
        # Neighbouring locations start alike.
        steps = torch.arange(LATTICE + 1)
        waves = torch.cos(math.pi * (steps[:, None] + 0.5) * torch.arange(7) / len(steps))
        ids = tokenizer.encode(locations(steps.tolist()), add_special_tokens=False)
        words[ids] = 0.2 * words[ids] + 0.08 * waves @ torch.randn(7, WIDTH)
    return model


def save(model, tokenizer, folder):
    """Write the files of a real checkpoint: float16, with the tied word embeddings once."""
    tied = ("embed_tokens.weight", "lm_head.weight")
    tensors = {name: t.half().contiguous() for name, t in model.state_dict().items() if not name.endswith(tied)}
    images = {
        "image_processor_type": "CLIPImageProcessor",
        "size": {"height": SIDE, "width": SIDE},
        "image_mean": MEAN,
        "image_std": STD,
    }
    CheckpointParts(_config(tokenizer) | {"dtype": "float16"}, images, tensors, tokenizer).save(folder)


def _config(tokenizer):
    return {
        "model_type": "florence2",
        "image_token_id": len(tokenizer) - 1,
        "text_config": _TEXT | {"vocab_size": math.ceil(len(tokenizer) / 64) * 64},
        "vision_config": dict(_VISION),
    }
