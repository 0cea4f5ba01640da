"""The contrastive loss: two views of one passage must pick each other out of the batch (van den Oord et al. 2018).

It teaches the mean of a text's vectors to say what the text is about, which masked language modelling does not.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..data.text.corpus import Corpus
from ..data.text.tokenizer import Ids

TEMPERATURE = 1 / 7
SUPERVISED_TEMPERATURE = 0.1
MIN_PASSAGE_TOKENS = 4


def split_views(
    corpus: Corpus, spans: np.ndarray, rate: float, generator: np.random.Generator
) -> tuple[list[Ids], list[int]]:
    """Cuts a share `rate` of the passages near the middle → the views, two by two, and the spans left whole"""
    is_chosen = generator.random(len(spans)) < rate
    cut_points = generator.uniform(0.25, 0.75, len(spans))
    views, whole = [], []
    for span, chosen, cut_point in zip(spans, is_chosen, cut_points, strict=True):
        ids = corpus[span] if chosen else []
        if len(ids) >= MIN_PASSAGE_TOKENS:
            middle = round(cut_point * len(ids))
            views += [ids[:middle], ids[middle:]]
        else:
            whole.append(span)
    return views, whole


def info_nce(vectors: Tensor, inverse_temperature: float = 1 / TEMPERATURE) -> Tensor:
    """(2 · pairs, width), in the order a₁, b₁, a₂, b₂, … → the mean loss, from a to b and from b to a

    loss_i = −log [exp(cos(a_i, b_i) / τ) / Σ_j exp(cos(a_i, b_j) / τ)]
    """
    a, b = functional.normalize(vectors.float(), dim=1).unflatten(0, (-1, 2)).unbind(1)
    logits = inverse_temperature * a @ b.T  # (pairs, pairs): the diagonal is positive, and the rest are negatives
    positives = torch.arange(len(a), device=vectors.device)
    return (functional.cross_entropy(logits, positives) + functional.cross_entropy(logits.T, positives)) / 2


def supervised_contrastive(vectors: Tensor, classes: np.ndarray) -> tuple[Tensor, float]:
    """(rows, width) → the sum over the rows that have another of their class, and their number (Khosla et al. 2020)

    loss_i = −mean over the other rows p of its class of log [exp(cos(z_i, z_p) / τ) / Σ_{j ≠ i} exp(cos(z_i, z_j) / τ)]
    """
    unit = functional.normalize(vectors.float(), dim=1)
    is_self = np.eye(len(classes), dtype=bool)
    positives = (classes[:, None] == classes) & ~is_self
    logits = (unit @ unit.T / SUPERVISED_TEMPERATURE).masked_fill(torch.as_tensor(is_self, device=unit.device), -1e4)
    targets = torch.as_tensor(positives / positives.sum(1, keepdims=True).clip(1)).to(logits)
    return functional.cross_entropy(logits, targets, reduction="sum"), float(positives.any(1).sum())
