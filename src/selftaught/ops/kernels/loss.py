"""Cross-entropy that never stores the probabilities: the backward pass writes the gradient directly."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .launch import array, helper, kernel, parts_for, share
from .simd import exp, filled, lane, load, maximum, pointer

F32 = np.float32


@helper
def largest(values: Any, count: int) -> Any:
    tops, whole = filled(values[0], 16), count - count % 16
    for i in range(0, whole, 16):
        tops = maximum(tops, load(values + i, 16))
    top = values[0]
    for i in range(16):
        top = max(top, lane(tops, i))
    for i in range(whole, count):
        top = max(top, values[i])
    return top


@helper
def log_sum_exp(values: Any, count: int) -> Any:
    top, total = largest(values, count), F32(0)
    for i in range(count):
        total += exp(values[i] - top)
    return top + np.log(total)


@kernel
def losses(part: int, parts: int, logits: Any, targets: Any, smoothing: float, normalisers: Any, loss: Any) -> None:
    rows, classes = logits.shape
    start, stop = share(rows, part, parts)
    for row in range(start, stop):
        values, total = pointer(logits) + row * classes, F32(0)
        if smoothing:
            for i in range(classes):
                total += values[i]
        normalisers[row] = log_sum_exp(values, classes)
        loss[row] = normalisers[row] - (1 - smoothing) * values[targets[row]] - smoothing * total / classes


@kernel
def losses_backward(
    part: int, parts: int, logits: Any, targets: Any, smoothing: float, normalisers: Any, d_loss: Any, d_logits: Any
) -> None:
    rows, classes = logits.shape
    start, stop = share(rows, part, parts)
    for row in range(start, stop):
        values, output = pointer(logits) + row * classes, pointer(d_logits) + row * classes
        normaliser, given, floor = normalisers[row], d_loss[0, row], F32(smoothing / classes)
        for i in range(classes):
            output[i] = given * (exp(values[i] - normaliser) - floor)
        output[targets[row]] -= given * (1 - smoothing)


class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        wanted = targets.contiguous().numpy()
        if len(wanted) != len(logits) or ((wanted < 0) | (wanted >= logits.shape[1])).any():
            raise IndexError("Each row needs one target among its classes.")
        ctx.save_for_backward(logits)
        ctx.arguments = wanted, float(smoothing), np.empty(len(logits), dtype=F32)
        loss = torch.empty(len(logits))
        losses(parts_for(logits.numel()), array(logits), *ctx.arguments, loss.numpy())
        return loss

    @staticmethod
    def backward(ctx: Any, d_loss: Tensor) -> tuple[Tensor, None, None]:
        logits = array(*ctx.saved_tensors)
        d_logits = np.empty_like(logits)
        losses_backward(parts_for(logits.size), logits, *ctx.arguments, array(d_loss), d_logits)
        return torch.from_numpy(d_logits), None, None


@kernel
def rank(part: int, parts: int, logits: Any, best: Any, tokens: Any) -> None:
    """Fuses the log-softmax with the search. Most runs of 64 logits hold nothing for the list, and are skipped."""
    (rows, classes), last = logits.shape, best.shape[1] - 1
    start, stop = share(rows, part, parts)
    for row in range(start, stop):
        values, found = pointer(logits) + row * classes, pointer(best) + row * (last + 1)
        for first in range(0, classes, 64):
            count, better = min(64, classes - first), 0
            for i in range(count):
                better += values[first + i] > found[last]
            for token in range(first, first + count if better else first):
                place = last + 1
                while place and values[token] > found[place - 1]:
                    place -= 1
                    if place < last:
                        found[place + 1], tokens[row, place + 1] = found[place], tokens[row, place]
                    found[place], tokens[row, place] = values[token], token
        normaliser = log_sum_exp(values, classes)
        for place in range(last + 1):
            found[place] -= normaliser


def top_tokens(logits: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    best, tokens = np.full((len(logits), count), -np.inf, dtype=F32), np.zeros((len(logits), count), dtype=np.int64)
    rank(parts_for(logits.size), logits, best, tokens)
    return best, tokens
