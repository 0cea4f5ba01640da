"""Dropout whose mask is a hash of each element's place, so it is neither drawn one by one nor stored."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .launch import array, kernel, parts_for, share
from .simd import pointer

F32, U32 = np.float32, np.uint32


@kernel
def drop(part: int, parts: int, hidden: Any, rate: float, key: int, kept: Any) -> None:
    start, stop = share(hidden.size, part, parts)
    values, output, scale, threshold = pointer(hidden), pointer(kept), F32(1 / (1 - rate)), U32(rate * 2**32)
    for i in range(start, stop):
        mixed = U32(U32(i + key) * U32(0x9E3779B1))
        mixed = U32(U32(mixed ^ mixed >> U32(15)) * U32(0x85EBCA6B))
        mixed = U32(U32(mixed ^ mixed >> U32(13)) * U32(0xC2B2AE35))
        output[i] = values[i] * (scale if mixed >= threshold else F32(0))


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, rate: float) -> Tensor:
        ctx.rate, ctx.key = rate, int(torch.randint(2**32, ()))
        return _Dropout.backward(ctx, hidden)[0]

    @staticmethod
    def backward(ctx: Any, given: Tensor) -> tuple[Tensor, None]:
        kept = torch.empty(given.shape)
        drop(parts_for(given.numel()), array(given), ctx.rate, ctx.key, array(kept))
        return kept, None


def trainable_dropout(dropout: nn.Dropout, hidden: Tensor) -> Tensor:
    return _Dropout.apply(hidden, float(dropout.p)) if dropout.training and dropout.p else hidden
