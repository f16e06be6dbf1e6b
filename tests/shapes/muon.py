"""Muon: momentum whose update is made orthogonal. PyTorch's own works in bfloat16, which is slow on most CPUs."""

import collections

import torch


class Muon(torch.optim.Optimizer):
    """For matrices and convolution kernels. Those of one shape are handled in one batch."""

    def __init__(self, weights, lr):
        by_shape = collections.defaultdict(list)
        for weight in weights:
            by_shape[weight.shape].append(weight)
        super().__init__([{"params": group} for group in by_shape.values()], {"lr": lr, "velocity": 0})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            gradients = torch.stack([weight.grad.flatten(1) for weight in group["params"]])
            group["velocity"] = 0.9 * group["velocity"] + gradients
            updates = _orthogonal(gradients + 0.9 * group["velocity"])
            for weight, update in zip(group["params"], updates, strict=True):
                weight.mul_(1 - 0.02 * group["lr"]).sub_(update.reshape(weight.shape), alpha=group["lr"])


def _orthogonal(x):
    """Five Newton-Schulz steps bring every singular value near 1."""
    if x.shape[1] > x.shape[2]:
        return _orthogonal(x.mT).mT
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    return x
