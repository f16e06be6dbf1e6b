"""The baseline: the same image-side search on transformers' model, written as a competent PyTorch user would.

The weights are frozen and channels-last, the selection runs without autograd, the perturbation covers only the box,
nothing waits for the host inside a generation, and the allocator is tuned as ours is.
"""

import importlib
import math
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import psutil
import torch
from torch import Tensor

from coevo_jax.benchmark.clock import peak_resident_bytes, seconds
from coevo_jax.benchmark.sample import SAMPLE, photograph
from coevo_jax.data.images import resize
from coevo_jax.engine.protocols import Pixels
from coevo_jax.errors import InputError
from coevo_jax.models.checkpoints import resolve
from coevo_jax.models.reference import load_reference
from coevo_jax.models.resizing import resize_matrix
from coevo_jax.settings import Settings

# "eager" or a mode of torch.compile; "sdpa" or "plain" attention; and how many candidates run at once.
Variant = tuple[str, str, int]


def torch_device(platform: str) -> str:
    """PyTorch's name for the kind of device that JAX has."""
    if platform == "tpu" or (platform == "gpu" and not torch.cuda.is_available()):
        raise InputError(f"this PyTorch cannot use the {platform.upper()}")
    torch.backends.cudnn.allow_tf32 = False  # Our float32 is true float32 too.
    return "cpu" if platform == "cpu" else "cuda"


class Baseline:
    """Perturbations are [candidates, 3, height, width]."""

    def __init__(self, source: str, revision: str, settings: dict[str, Any], platform: str, precision: str) -> None:
        self.settings, self.device = Settings(**settings), torch_device(platform)
        checkpoint = resolve(source, revision)
        self.reference = load_reference(checkpoint.family, checkpoint.folder)
        target, negative = (self.reference.text_vector(name).to(self.device) for name in (SAMPLE.target, SAMPLE.source))
        # The text side runs once a sample, before the generations, so only the negatives' shape matters here.
        self.target, self.negatives = target, negative.repeat(self.settings.text_population, 1)
        self.reference.model.to(self.device, getattr(torch, precision), memory_format=torch.channels_last)
        torch.backends.cudnn.benchmark = True
        torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)  # Else channel attention goes through float32.
        # Each phase and variant is a compilation. Past its limit of 8, Dynamo would quietly run the rest eagerly.
        dynamo: Any = importlib.import_module("torch._dynamo.config")
        dynamo.recompile_limit, dynamo.fail_on_recompile_limit_hit = dynamo.accumulated_recompile_limit, True
        if precision == "bfloat16":
            importlib.import_module("torch._inductor.config").freezing = True  # type: ignore[attr-defined]
        # Inductor would turn plain attention back into SDPA, whose backward pass can be far slower.
        patterns: Any = importlib.import_module("torch._inductor.fx_passes.fuse_attention")
        mock.patch.object(patterns, "_sfdp_init", lambda *_: None).start()  # It raises if that private name has gone.
        self._lay_out()
        self._losses: dict[str, Callable[[Tensor], Tensor]] = {"eager": self.loss}
        self._resting_bytes = psutil.Process().memory_info().rss
        self._bytes_each: dict[tuple[str, str], int] = {}  # For a candidate, by phase and kind of attention.

    def _lay_out(self) -> None:
        def tensor(values: np.ndarray) -> Tensor:
            return torch.from_numpy(np.ascontiguousarray(values)).to(self.device)

        image, size = photograph(), self.reference.size
        protocol = Pixels(float(self.settings.epsilon), self.reference.std)
        self.clean = tensor(resize(image, size, size).transpose(2, 0, 1)) / 255
        with torch.no_grad():
            grid = math.isqrt(self.reference.image_features(self.clean[None]).shape[1])
        frame = protocol.frame(image, SAMPLE.box, size, lambda *_: [np.arange(grid**2).reshape(grid, grid)])
        left, top, right, bottom = frame.edges
        self.cells, self.epsilon = tensor(frame.cells), float(protocol.levels[0]) / 255
        self.rows = tensor(resize_matrix(image.shape[0], size, top, bottom))
        self.columns = tensor(resize_matrix(image.shape[1], size, left, right).T)
        patch = tensor(image[top:bottom, left:right].transpose(2, 0, 1)) / 255
        self.lower, self.upper = (-patch).clamp(min=-self.epsilon), (1 - patch).clamp(max=self.epsilon)

    def loss(self, delta: Tensor) -> Tensor:
        """Eq. 12 for each candidate."""
        pixels = (self.clean + self.rows @ (delta @ self.columns)).clamp(0, 1)
        tokens = self.reference.image_features(pixels)
        pooled = tokens[:, self.cells].float().mean(dim=1)
        away = torch.cosine_similarity(pooled[:, None], self.negatives, dim=-1).mean(dim=1)
        return 1 - torch.cosine_similarity(pooled, self.target, dim=-1) + self.settings.negative_weight * away

    def gradient(self, delta: Tensor, variant: Variant) -> tuple[Tensor, Tensor]:
        """Each candidate's loss and its gradient."""
        function, losses, gradients = self._loss_of(variant), [], []
        for chunk in delta.split(variant[2]):
            leaf = chunk.clone().requires_grad_()
            loss = function(leaf)
            losses.append(loss.detach().clone())  # A CUDA graph reuses its outputs.
            gradients.append(torch.autograd.grad(loss.sum(), leaf)[0].clone())
        return torch.cat(losses), torch.cat(gradients)

    @torch.no_grad()
    def measure(self, delta: Tensor, variant: Variant) -> Tensor:
        """Each candidate's loss."""
        function = self._loss_of(variant)
        return torch.cat([function(chunk.clone()).clone() for chunk in delta.split(variant[2])])

    def _loss_of(self, variant: Variant) -> Callable[[Tensor], Tensor]:
        mode, attention, _ = variant
        # `set_attn_implementation` would walk the whole model, twice a generation.
        self.reference.model.config.vision_config._attn_implementation = "sdpa" if attention == "sdpa" else "eager"
        if mode not in self._losses:
            self._losses[mode] = torch.compile(self.loss, dynamic=False, mode=mode)
        return self._losses[mode]

    def probe(self, phase: str, mode: str, attention: str, batch: int, repeats: int) -> float | None:
        """Seconds a candidate for one way to run `gradient` or `measure`, or None if it does not fit the memory."""
        room = psutil.Process().memory_info().rss - self._resting_bytes + psutil.virtual_memory().available
        if self.device == "cpu" and batch * self._bytes_each.get((phase, attention), 0) > 0.8 * room:
            return None  # The system would kill this process rather than raise.
        delta = self._noise(batch).clamp(self.lower, self.upper)
        try:
            times = self._time(lambda: getattr(self, phase)(delta, (mode, attention, batch)), repeats)
        except torch.OutOfMemoryError:
            torch.cuda.empty_cache()
            return None
        self._bytes_each.setdefault((phase, attention), (peak_resident_bytes() - self._resting_bytes) // batch)
        return min(times) / batch

    def generations(self, gradient: Variant, measure: Variant, repeats: int) -> list[float]:
        """The seconds of `repeats` whole generations."""
        self.delta = self._noise(self.settings.population).clamp(self.lower, self.upper)
        self.momentum, self.generation = torch.zeros_like(self.delta), 0
        self.best, self.best_loss = self.delta[0], torch.tensor(math.inf, device=self.device)
        return self._time(lambda: self._generation(gradient, measure), repeats)

    def _generation(self, for_gradient: Variant, for_measure: Variant) -> None:
        settings, size = self.settings, len(self.delta)
        loss, gradient = self.gradient(self.delta, for_gradient)
        self._keep_best(self.delta, loss)
        scale = gradient.abs().mean(dim=(1, 2, 3), keepdim=True) + settings.stabiliser
        momentum = settings.momentum * self.momentum + gradient / scale
        step = float(settings.step_size or 0) * (0.55 + 0.45 * math.cos(math.pi * self.generation / settings.steps))
        delta = (self.delta - step * momentum.sign()).clamp(self.lower, self.upper)
        loss = self.measure(delta, for_measure)
        self._keep_best(delta, loss)

        elites = loss.topk(max(2, size // 3), largest=False).indices
        n_children = (size - len(elites)) // 2
        parents = elites[torch.arange(size - len(elites) - n_children, device=self.device) % len(elites)]
        first = torch.randint(len(elites), (n_children,), device=self.device)
        second = (first + torch.randint(1, len(elites), (n_children,), device=self.device)) % len(elites)
        share = torch.rand(n_children, 1, 1, 1, device=self.device)
        self.delta, self.momentum = (
            torch.cat([genes[elites], genes[parents] + noise, genes[elites[second]].lerp(genes[elites[first]], share)])
            for genes, noise in ((delta, settings.mutation * self._noise(len(parents))), (momentum, 0))
        )
        self.delta = self.delta.clamp(self.lower, self.upper)
        self.generation += 1

    def _keep_best(self, delta: Tensor, loss: Tensor) -> None:
        lowest, index = loss.min(dim=0, keepdim=True)
        self.best = torch.where(lowest < self.best_loss, delta[index][0], self.best)
        self.best_loss = torch.minimum(lowest, self.best_loss)

    def _noise(self, count: int) -> Tensor:
        return torch.empty(count, *self.lower.shape, device=self.device).uniform_(-self.epsilon, self.epsilon)

    def _time(self, work: Callable[[], object], repeats: int) -> list[float]:
        def finished() -> None:
            work()
            if self.device == "cuda":
                torch.cuda.synchronize()

        return seconds(finished, repeats)
