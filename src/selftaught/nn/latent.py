"""A VAE's codes: the distribution that each input gets, and the one that new samples are drawn from."""

import math

import torch
from torch import Tensor, nn

from ..ops.linear import drawn

COMPONENTS = 32
LOG_TAU = math.log(2 * math.pi)


def draw(encoded: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """(rows, 2 · size) means and log variances, and (..., rows, size) noise → codes, and their log densities"""
    mean, log_variance = encoded.float().chunk(2, dim=-1)
    log_variance = log_variance.clamp(-16, 8)
    return mean + noise * (log_variance / 2).exp(), -(noise.square() + log_variance + LOG_TAU).sum(-1) / 2


class Prior(nn.Module):
    """A learned mixture of Gaussians. A single one would leave holes between the clusters of codes."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.means = drawn(COMPONENTS, size, deviation=0.3)
        self.log_variances, self.logits = (
            nn.Parameter(torch.zeros(COMPONENTS, size)),
            nn.Parameter(torch.zeros(COMPONENTS)),
        )

    def forward(self, codes: Tensor) -> Tensor:
        """(..., size) → (...) log densities"""
        with torch.autocast(codes.device.type, enabled=False):
            precisions = (-self.log_variances).exp()
            distances = codes.square() @ precisions.T - 2 * codes @ (self.means * precisions).T
            constants = (self.means.square() * precisions + self.log_variances + LOG_TAU).sum(1)
            return (self.logits.log_softmax(0) - (distances + constants) / 2).logsumexp(-1)

    def sample(self, noise: Tensor, chances: Tensor) -> Tensor:
        """From (rows, size) normal and (rows,) uniform numbers"""
        chosen = torch.searchsorted(self.logits.softmax(0).cumsum(0), chances).clamp(max=COMPONENTS - 1)
        return self.means[chosen] + noise * (self.log_variances[chosen] / 2).exp()
