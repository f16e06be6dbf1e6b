"""OFA in its own Python: the authors' model and beam search, from Alibaba's `modelscope` package."""

import functools
import importlib
import importlib.util
import json
import sys
import types
from pathlib import Path
from typing import Any

import torch
import transformers

from coevo_jax.bridges.pixels import unpack
from coevo_jax.errors import InputError
from coevo_jax.support.tensors import load_weights, reading

_PACKAGE = ("modelscope", "models", "multi_modal", "ofa")
_WORDS = 50265
# The first serves image generation, and its length differs between the authors' versions. The second serves training.
_UNUSED = ("decoder.image_position_idx", "num_batches_tracked")


class OfaLibrary:
    """The authors' classes. Building this shows that the environment works."""

    def __init__(self) -> None:
        if not transformers.__version__.startswith("4."):
            raise InputError(f"it has transformers {transformers.__version__}, and OFA needs a version 4, such as 4.57")
        spec = importlib.util.find_spec(_PACKAGE[0])
        if spec is None or spec.origin is None:
            raise InputError("it lacks the package modelscope")
        # The packages above OFA's own files import speech and vision libraries that the model does not use.
        for depth in range(1, len(_PACKAGE) + 1):
            _stand_in(".".join(_PACKAGE[:depth]), Path(spec.origin).parents[1].joinpath(*_PACKAGE[:depth]))
        _stand_in("fairseq")
        _stand_in("fairseq.modules").LayerNorm = torch.nn.LayerNorm
        self.config = _module("configuration_ofa").OFAConfig
        self.model = _module("modeling_ofa").OFAModel
        self.generator = _module("generate.sequence_generator").SequenceGenerator


class OfaModel:
    """Call `set_image` with an image, and then `generate` for each batch of prompts about it."""

    def __init__(self, config: dict[str, Any], weights: str) -> None:
        library, folder = OfaLibrary(), Path(weights).parent
        self._tokenizer = tokenizer = read_tokenizer(folder)
        with reading(folder / "config.json"):
            # The authors' code would unpickle whatever file `resnet_model_path` names.
            model = library.model(library.config(**config | {"resnet_model_path": None}))
        if model.config.vocab_size != len(tokenizer):
            raise InputError(f"{folder} has {model.config.vocab_size:,} tokens, not OFA's {len(tokenizer):,}")
        self._model = load_weights(model, Path(weights), _UNUSED)
        # Two savings that change no result: the ResNet runs once for all prompts, and only the last position,
        # which alone the beam search reads, is projected on the vocabulary.
        self._resnet, model.encoder.embed_images = model.encoder.embed_images, torch.nn.Identity()
        model.decoder.output_projection.register_forward_pre_hook(lambda _, inputs: inputs[0][:, -1:])
        self._generator = functools.cache(lambda decoding: library.generator(tokenizer, **json.loads(decoding)))

    @torch.no_grad()
    def set_image(self, shape: list[int], data: str) -> None:
        """Take an image that already has the task's resolution."""
        pixels = torch.from_numpy(unpack(shape, data)).to(self._model.device).permute(2, 0, 1)[None].contiguous()
        self._features = self._resnet((pixels / 255 - 0.5) / 0.5)

    def encode(self, text: str, ids: list[int]) -> list[int]:
        """A prompt: text, in which nothing is taken for a special token, and then ids."""
        words = self._tokenizer.convert_tokens_to_ids(self._tokenizer.tokenize(text, split_special_tokens=True))
        return [self._tokenizer.bos_token_id, *words, *ids, self._tokenizer.eos_token_id]

    def generate(self, prompts: list[tuple[str, list[int]]], decoding: dict[str, Any]) -> list[list[int]]:
        """Each prompt's best output. `decoding` holds arguments of the authors' `SequenceGenerator`."""
        rows = [torch.tensor(self.encode(*prompt), device=self._model.device) for prompt in prompts]
        batch = {
            "input_ids": torch.nn.utils.rnn.pad_sequence(rows, True, self._tokenizer.pad_token_id),
            "patch_images": self._features.expand(len(rows), -1, -1, -1),
            "patch_masks": torch.ones(len(rows), dtype=torch.bool, device=self._model.device),
        }
        outputs = self._generator(json.dumps(decoding)).generate([self._model], {"net_input": batch})
        return [beams[0]["tokens"].tolist() for beams in outputs]

    def decode(self, runs: list[list[int]]) -> list[str]:
        """The text of each run of word ids."""
        return [self._tokenizer.convert_tokens_to_string(self._tokenizer.convert_ids_to_tokens(run)) for run in runs]


def read_tokenizer(folder: Path) -> Any:
    """BART's words, then OFA's image codes and coordinate bins."""
    with reading(f"the tokenizer in {folder}"):
        tokenizer = transformers.BartTokenizer(folder / "vocab.json", folder / "merges.txt")
    if len(tokenizer) != _WORDS:
        raise InputError(f"{folder / 'vocab.json'} has {len(tokenizer):,} entries, not OFA's {_WORDS:,}")
    tokenizer.add_tokens([*(f"<code_{code}>" for code in range(8192)), *(f"<bin_{bin}>" for bin in range(1000))])
    return tokenizer


def _stand_in(name: str, *folders: Path) -> Any:
    package = sys.modules[name] = types.ModuleType(name)
    package.__path__ = list(map(str, folders))
    return package


def _module(name: str) -> Any:
    return importlib.import_module(".".join((*_PACKAGE, name)))
