"""AdamW with clipping, in one pass over the weights."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw  # the optimiser classes would import the compiler: 2 s


@dataclass
class Group:
    parameters: list[nn.Parameter]
    rate: float
    decay: float = 0.0


class Optimiser:
    def __init__(self, groups: list[Group], betas: tuple[float, float] = (0.9, 0.98), clip: float = 1.0) -> None:
        self.groups, self.betas, self.clip = groups, betas, clip
        self.parameters = [parameter for group in groups for parameter in group.parameters]
        self.moments = {
            parameter: (torch.zeros_like(parameter), torch.zeros_like(parameter), parameter.new_zeros(()))
            for parameter in self.parameters
        }

    def state(self) -> list[Tensor]:
        return [tensor for moments in self.moments.values() for tensor in moments]

    def clear(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def gradient_norm(self) -> float:
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        if gradients and gradients[0].is_cpu:  # BLAS is several times as fast as torch's own reduction
            return math.sqrt(sum(float(gradient.flatten().dot(gradient.flatten())) for gradient in gradients))
        return float(nn.utils.get_total_norm(gradients))

    @torch.no_grad()
    def step(self, count: float, norm: float, pace: float) -> None:
        """Takes the gradients as a sum over `count` targets, with this norm. `pace` scales every rate."""
        divisor = self.parameters[0].new_full((), max(count, norm / self.clip))
        for group in self.groups:
            live = [parameter for parameter in group.parameters if parameter.grad is not None]
            if live:
                first, second, steps = map(list, zip(*map(self.moments.__getitem__, live), strict=True))
                adamw(
                    list(live), [parameter.grad for parameter in live], first, second, [], steps,  # type: ignore[misc]
                    fused=True, grad_scale=divisor, amsgrad=False, maximize=False, eps=1e-8,
                    beta1=self.betas[0], beta2=self.betas[1], lr=group.rate * pace, weight_decay=group.decay,
                )  # fmt: skip
