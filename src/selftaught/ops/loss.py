"""The loss over a vocabulary."""

from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

RUNTIME: ContextVar[Any] = ContextVar("runtime")  # a loss is in no network, so the active runtime says how it runs


def cross_entropy(logits: Tensor, targets: np.ndarray, smoothing: float = 0.0) -> Tensor:
    """(rows, classes) and (rows,) → each row's loss in nats"""
    wanted = torch.as_tensor(targets, dtype=torch.int64, device=logits.device)
    if (
        logits.is_cpu
        and logits.requires_grad
        and logits.dtype == torch.float32
        and getattr(RUNTIME.get(None), "kernels", True)
    ):
        from .kernels.loss import CrossEntropy

        return CrossEntropy.apply(logits, wanted, smoothing)
    return functional.cross_entropy(logits.float(), wanted, reduction="none", label_smoothing=smoothing)
