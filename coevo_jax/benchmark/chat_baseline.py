"""The baseline for a chat model that takes tiles: transformers' forward and backward pass for the judge's prompts.

The weights are frozen, the tower runs once for all prompts, and only the answers get logits. It neither resizes the
image nor decodes an answer, both of which our step does.
"""

from typing import Any

import psutil
import torch
from PIL import Image
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers.modeling_outputs import BaseModelOutputWithPooling

from coevo_jax.benchmark.baseline import torch_device
from coevo_jax.benchmark.clock import seconds
from coevo_jax.benchmark.sample import SAMPLE, photograph
from coevo_jax.models.auto.chat import as_inputs
from coevo_jax.models.checkpoints import resolve
from coevo_jax.models.reference import load_reference
from coevo_jax.tasks.chat import DESCRIPTIONS, prompts

_DESCRIPTION = 32  # Tokens. Our step always computes 128.


class ChatBaseline:
    """It either keeps the tower's activations for the backward pass, or computes them again tile by tile."""

    def __init__(self, source: str, revision: str, settings: dict[str, Any], platform: str, precision: str) -> None:
        self.device, found = torch_device(platform), resolve(source, revision)
        reference: Any = load_reference(found.family, found.folder)
        if longest_edge := settings["longest_edge"]:
            reference.set_longest_edge(longest_edge)
        self.model = reference.model.to(self.device, getattr(torch, precision))
        self.exchanges = []
        for key, prompt in prompts(SAMPLE.source, SAMPLE.target).items():
            length = _DESCRIPTION if key in DESCRIPTIONS else 1
            inputs = as_inputs(reference.processor, Image.fromarray(photograph()), prompt).to(self.device)
            answer = inputs.input_ids[0, -1].repeat(length)  # Which words it has does not change the time.
            self.exchanges.append((torch.cat([inputs.input_ids[0], answer[:-1]]), answer))
        self.tiles = inputs.pixel_values[0]

    def gradient(self, keep: bool) -> Tensor:
        """That of the answers' cross-entropy, for the tiles."""
        tiles = self.tiles.clone().requires_grad_()
        pieces = (
            [self._tokens(tiles)]
            if keep
            else [checkpoint(self._tokens, one, use_reentrant=False) for one in tiles.split(1)]
        )
        tokens = torch.cat(pieces)
        read = tokens.detach().requires_grad_()
        for ids, answer in self.exchanges:
            image = {"image": BaseModelOutputWithPooling(pooler_output=[read])}
            output = self.model(ids[None], mm_encoder_outputs=image, logits_to_keep=len(answer), use_cache=False)
            torch.nn.functional.cross_entropy(output.logits[0].float(), answer).backward()
        tokens.backward(read.grad)
        if self.device == "cuda":
            torch.cuda.synchronize()
        return tiles.grad

    def _tokens(self, tiles: Tensor) -> Tensor:
        return self.model.get_image_features(tiles[None]).pooler_output[0]

    def steps(self, repeats: int) -> dict[str, Any]:
        """The timings of each way that fits the memory, after a step that is not timed, and the fastest."""
        timings = {}
        for name, keep in (("recomputed", False), ("kept", True)):
            try:
                if not keep or self._can_keep():
                    timings[name] = seconds(lambda keep=keep: self.gradient(keep), 1 + repeats)[1:]  # type: ignore[misc]
            except torch.OutOfMemoryError:
                torch.cuda.empty_cache()
        if not timings:
            return {"skipped": "it does not fit the memory"}
        best = min(timings, key=lambda name: min(timings[name]))
        return {"seconds_per_step": min(timings[best]), "best": f"activations {best}", "timings": timings}

    def _can_keep(self) -> bool:
        """On a CPU, the system would kill this process rather than raise."""
        held: dict[int, int] = {}

        def note(tensor: Tensor) -> Tensor:
            held[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes() * tensor.requires_grad
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            self._tokens(self.tiles[:1].clone().requires_grad_())
        return self.device != "cpu" or len(self.tiles) * sum(held.values()) < 0.8 * psutil.virtual_memory().available
