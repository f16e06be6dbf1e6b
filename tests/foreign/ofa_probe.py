"""Runs under OFA's Python: writes tiny checkpoints, and asks the authors' code without the bridge's savings."""

import json
from pathlib import Path

import safetensors.torch
import torch
from transformers.models.bart.tokenization_bart import bytes_to_unicode

from coevo_jax.bridges import ofa_model
from coevo_jax.bridges.pixels import unpack
from coevo_jax.support.tensors import load_weights

LAYERS = {"layers": 2, "ffn_dim": 64, "attention_heads": 2}
CONFIG = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in LAYERS.items()}
CONFIG |= {"model_type": "ofa", "d_model": 32, "resnet_type": "resnet18", "init_std": 0.3}


class Probe:
    def __init__(self, folder):
        self.folder, self.library = Path(folder), ofa_model.OfaLibrary()
        torch.manual_seed(0)
        self.plain = self.library.model(self.library.config(**CONFIG)).eval()
        words = ["<s>", "<pad>", "</s>", "<unk>", *bytes_to_unicode().values()]
        words += [*(f"\u0120w{number}" for number in range(50264 - len(words))), "<mask>"]
        (self.folder / "vocab.json").write_text(json.dumps({word: id for id, word in enumerate(words)}))
        (self.folder / "merges.txt").write_text("#version: 0.2\n")
        # The authors' code would unpickle that file, and fail here.
        (self.folder / "config.json").write_text(json.dumps(CONFIG | {"resnet_model_path": "never-read.pt"}))
        # As in fairseq's checkpoints, where this buffer is one longer.
        tensors = self.plain.state_dict() | {"decoder.image_position_idx": torch.arange(1026)}
        torch.save(tensors, self.folder / "pytorch_model.bin")
        self.tokenizer = ofa_model.read_tokenizer(self.folder)

    def alone(self, image, text, ids, decoding):
        """One prompt, as in the authors' own example."""
        pixels = torch.from_numpy(unpack(**image)).permute(2, 0, 1)[None].contiguous().div(255).sub(0.5).div(0.5)
        prompt = torch.tensor([[0, *self.tokenizer(text, add_special_tokens=False).input_ids, *ids, 2]])
        batch = {"input_ids": prompt, "patch_images": pixels, "patch_masks": torch.tensor([True])}
        beams = self.library.generator(self.tokenizer, **decoding).generate([self.plain], {"net_input": batch})
        return beams[0][0]["tokens"].tolist()

    def load_with(self, fault, path):
        """Fill a small layer stack from a file with one fault."""
        model = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(3)))
        model[2].weight = model[0].weight
        tensors = {name: torch.ones_like(tensor) for name, tensor in model.state_dict().items()}
        tensors |= {
            "deeper": {"3.bias": torch.ones(2)},
            "shape": {"1.bias": torch.ones(3)},
            "nan": {"1.bias": torch.full([2], torch.nan)},
            "code": {"1.bias": Path("an object")},
            "other part": {"audio.weight": torch.ones(2)},
        }.get(fault, {})
        tensors.pop({"missing": "1.weight", "tied": "2.weight"}.get(fault), None)
        (safetensors.torch.save_file if path.endswith("safetensors") else torch.save)(tensors, path)
        return all(bool((tensor == 1).all()) for tensor in load_weights(model, Path(path)).parameters())
