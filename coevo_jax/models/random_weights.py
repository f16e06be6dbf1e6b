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
from typing import Any

import torch
from safetensors.torch import save_file
from tokenizers.pre_tokenizers import ByteLevel

BYTES = sorted(ByteLevel.alphabet())


@dataclasses.dataclass
class CheckpointParts:
    """What a checkpoint's folder holds. A whole processor may stand for the tokenizer."""

    config: dict[str, Any]
    images: dict[str, Any]
    tensors: dict[str, Any]
    tokenizer: Any

    def save(self, folder: Path) -> Path:
        """Write the files and return their folder."""
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.json").write_text(json.dumps(self.config))
        images = {"resample": 3, "do_center_crop": False} | self.images
        (folder / "preprocessor_config.json").write_text(json.dumps(images))
        save_file(self.tensors, folder / "model.safetensors", metadata={"format": "pt"})
        self.tokenizer.save_pretrained(folder)
        return folder


def random_tensors(kind: Any, config: dict[str, Any]) -> Iterator[tuple[str, Any]]:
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
