"""Seeded training of the tiny Florence-2 for a fixed number of steps, on one thread. Nothing in it is adversarial.

Besides the answers' cross-entropy, the image tokens on a shape learn its kind and box through a head that is then
thrown away. A cosine loss also ties them to the input embedding of the shape's bare name. The paper's loss presumes
that tie of the real model; here it is trained in, so a successful search tests our code, not that presumption.
"""

import functools
import math
import sys
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

from tests.shapes import language, network, scenes
from tests.shapes.muon import Muon
from tests.shapes.scenes import KINDS, LATTICE

SCENES, BATCH = 16000, 32
SEEING_STEPS = 600  # The tower alone, which is cheaper, until there is something to speak of.
SPEAKING_STEPS = 1800
_PAD, _END = 1, 2
_GROUND = len(KINDS)


class Course:
    """All training scenes as tensors, and the losses on some of them."""

    def __init__(self, tokenizer):
        encode = functools.cache(tokenizer.encode)
        pixels, cells, lessons = [], [], []
        for number in range(SCENES):
            scene = scenes.draw(scenes.TRAINING, number)
            pixels.append(np.asarray(scene.image.resize((network.SIDE,) * 2, Image.Resampling.BICUBIC)))
            cells.append(_cells(scene.shapes))
            lessons.append([(encode(prompt), encode(answer)) for prompt, answer in language.lessons(scene)])
        self.pixels, self.cells = torch.from_numpy(np.stack(pixels)), torch.from_numpy(np.stack(cells))
        self.tasks = [tuple(map(_padded, zip(*task, strict=True))) for task in zip(*lessons, strict=True)]
        self.used = torch.cat([ids.unique() for task in self.tasks for ids in task]).unique()
        self.names = torch.tensor(tokenizer.convert_tokens_to_ids(KINDS))

    def features(self, model, rows):
        """The image tokens, with the colours shuffled and at times inverted."""
        pixels = self.pixels[rows][..., torch.randperm(3)] / 255
        pixels = (torch.randint(2, (len(rows), 1, 1, 1)) - pixels).abs()
        pixels = (pixels - torch.tensor(network.MEAN)) / torch.tensor(network.STD)
        return model.get_image_features(pixels.permute(0, 3, 1, 2)).pooler_output

    def seeing(self, model, head, features, rows):
        """The losses on single image tokens."""
        tokens, kinds, boxes = features[:, 1:], self.cells[rows, :, 0], self.cells[rows, :, 1:]
        logits, corners = head(tokens).split([_GROUND + 1, 4], dim=-1)
        shown = kinds != _GROUND
        names = model.get_input_embeddings().weight[self.names[kinds[shown]]].detach()
        return {
            "kind": functional.cross_entropy(logits.flatten(0, 1), kinds.flatten()),
            "box": functional.l1_loss(corners[shown], (boxes[shown] - LATTICE / 2) / 4),
            "name": 1 - functional.cosine_similarity(tokens[shown], names).mean(),
        }

    def speaking(self, model, features, rows):
        """The cross-entropy of each lesson's answers. One constant logit stands for all unused tokens."""
        bart, words = model.model.language_model, model.get_input_embeddings().weight
        table, unused = words[self.used], math.log(len(words) - len(self.used))
        losses = {}
        for task, lesson in zip(("ic", "od", "rc", "ol", "absent"), self.tasks, strict=True):
            prompts, answers = (torch.searchsorted(self.used, ids[rows]) for ids in lesson)
            previous = functional.pad(self._garbled(lesson[1][rows, :-1]), (1, 0), value=_END)
            inputs = torch.cat([features, functional.embedding(prompts, table)], dim=1)
            hidden = bart(inputs_embeds=inputs, decoder_input_ids=previous, use_cache=False).last_hidden_state
            logits = functional.pad(hidden @ table.T, (0, 1), value=unused)
            losses[task] = functional.cross_entropy(logits.flatten(0, 1), answers.flatten(), ignore_index=_PAD)
        return losses

    def _garbled(self, ids):
        """Swap a few tokens, so that a beam gone astray ends no sooner than the right one.

        Decoding stops once any three beams have ended, which would cut off the longer answers.
        """
        others = self.used[torch.randint(len(self.used), ids.shape)]
        return torch.where(torch.rand(ids.shape) < 0.1, others, ids)


def train(folder):
    """Write the trained checkpoint to `folder`. This seeds PyTorch and sets its threads for the whole process."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    tokenizer = language.tokenizer()
    course = Course(tokenizer)
    model, head = network.build(tokenizer, course.used), torch.nn.Linear(network.WIDTH, _GROUND + 5)

    def losses(rows, speak):
        features = course.features(model, rows)
        return course.seeing(model, head, features, rows) | (course.speaking(model, features, rows) if speak else {})

    seeing = torch.nn.ModuleList([model.model.vision_tower, model.model.multi_modal_projector, head])
    _descend(seeing, functools.partial(losses, speak=False), SEEING_STEPS)
    _descend(torch.nn.ModuleList([model, head]), functools.partial(losses, speak=True), SPEAKING_STEPS)
    network.save(model, tokenizer, folder)


def _descend(module, losses, steps):
    """Muon for the matrices and Adam for the rest, with a short warm-up and a long decay."""
    layers = [layer for name, layer in module.named_modules() if not name.endswith("lm_head")]
    dense = [layer for layer in layers if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d)]
    matrices = dict.fromkeys(layer.weight for layer in dense if layer.weight.shape[1] > 1)
    others = [weight for weight in module.parameters() if weight not in matrices]
    optimisers = Muon(matrices, lr=0.02), torch.optim.Adam(others, lr=0.004, betas=(0.9, 0.98), fused=True)
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min((step + 1) / 30, 1, 1.6 * (1 - step / steps)))
        for optimiser in optimisers
    ]
    start = time.process_time()
    for step in range(1, steps + 1):
        parts = losses(torch.randint(SCENES, (BATCH,)))
        module.zero_grad()
        sum(parts.values()).backward()
        for part in (*optimisers, *schedules):
            part.step()
        if step % 100 == 0:
            shown = " ".join(f"{name} {loss.item():.3f}" for name, loss in parts.items())
            print(f"step {step} of {steps}, {time.process_time() - start:.0f} s: {shown}", file=sys.stderr)


def _cells(shapes):
    """For each token, the kind and box of the shape that covers most of its cell, and at least a quarter."""
    cell = LATTICE // network.GRID
    covered = np.zeros((1 + len(shapes), LATTICE, LATTICE))
    covered[0] = 0.24
    for layer, (_, (left, top, right, bottom)) in zip(covered[1:], shapes, strict=True):
        layer[top:bottom, left:right] = 1
    owners = covered.reshape(-1, network.GRID, cell, network.GRID, cell).sum(axis=(2, 4)).argmax(axis=0)
    return np.array([(_GROUND, 0, 0, 0, 0), *((KINDS.index(kind), *steps) for kind, steps in shapes)])[owners.ravel()]


def _padded(rows):
    length = max(map(len, rows))
    return torch.tensor([row + [_PAD] * (length - len(row)) for row in rows])


if __name__ == "__main__":
    train(Path(sys.argv[1]))
