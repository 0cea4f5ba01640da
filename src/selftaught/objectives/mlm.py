"""Masked language modelling, and BERT's whole loss (Devlin et al. 2019).

MLM = −mean over the chosen positions i of log P(x_i | the corrupted text)
loss = MLM + NSP in the paper, and MLM + InfoNCE in the fast recipe
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..checkpoints.checkpoint import Checkpoint
from ..data.batching import cut, fill
from ..data.text.corpus import Corpus, Document
from ..data.text.tokenizer import Ids, Tokenizer
from ..nn import Batch, Network, pool
from .contrastive import info_nce, split_views
from .nsp import UNPAIRED, nsp_loss, sample_pair
from .sampled_softmax import Candidates, SampledSoftmax, vocabulary_loss

MLM_PROBABILITY = 0.15  # that a token is chosen to be predicted
# The 80/10/10 rule: a chosen token becomes [MASK], becomes a random token, or else stays as it is.
MASK_PROBABILITY, RANDOM_PROBABILITY = 0.8, 0.1
FULL_WEIGHT_VIEWS = 64  # in a batch, for the contrastive loss


@dataclass
class MaskedBatch:
    inputs: Batch  # corrupted
    masked_positions: np.ndarray  # (targets,)
    targets: np.ndarray  # (targets,) the tokens that stood there
    nsp_labels: np.ndarray  # (sequences,)
    candidates: Candidates | None = None
    views: int = 0  # how many of the first sequences are views for the contrastive loss


def objective(network: Network, batch: MaskedBatch) -> tuple[Tensor, float]:
    """The loss times the number of targets, which the loop divides by, and that number."""
    hidden = network.body(batch.inputs)  # (tokens, width)
    layout = batch.inputs.layout
    count = len(batch.targets)
    if not count:
        return hidden.sum() * 0, 0
    loss = mlm_loss(network, hidden, batch)
    if batch.views:
        weight = min(batch.views / FULL_WEIGHT_VIEWS, 1)  # with few negatives its gradient is noisy, and slows MLM
        loss = loss + weight * count * info_nce(pool(hidden, layout, "mean")[: batch.views])
    if (batch.nsp_labels != UNPAIRED).any():
        loss = loss + count * nsp_loss(network, hidden, layout, batch.nsp_labels)
    return loss, count


def mlm_loss(network: Network, hidden: Tensor, batch: MaskedBatch) -> Tensor:
    """Summed over the chosen positions, which are the only ones that the head runs on."""
    head = network.heads["lm_head"]
    masked = hidden.index_select(0, torch.as_tensor(batch.masked_positions, device=hidden.device))  # (targets, width)
    return vocabulary_loss(head.output, head.features(masked), batch.targets, batch.candidates)


@dataclass
class Collator:
    """Makes masked batches of a corpus: of pairs, if the model has a next-sentence head."""

    checkpoint: Checkpoint
    corpus: Corpus
    mlm_probability: float = MLM_PROBABILITY
    view_rate: float = 0.0  # the share of passages that are cut into two views
    sampled_softmax: SampledSoftmax | None = None

    def mask_tokens(self, ids: np.ndarray, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Corrupts (tokens,) in place → the chosen positions, and the tokens that stood there"""
        maskable = np.flatnonzero(self._is_ordinary[ids])
        count = max(round(self.mlm_probability * len(maskable)), 1)  # of the batch: in a short line it could round to 0
        positions = np.sort(generator.permutation(maskable)[:count])
        targets = ids[positions]
        draws = generator.random(len(positions))
        random_tokens = generator.choice(np.flatnonzero(self._is_ordinary), len(positions))
        ids[positions] = np.select(
            [draws < MASK_PROBABILITY, draws < MASK_PROBABILITY + RANDOM_PROBABILITY],
            [self.checkpoint.tokenizer.id_of("mask") or 0, random_tokens],
            default=targets,
        )
        return positions, targets

    def batches(self, spans: np.ndarray, max_tokens: int, seed: Sequence[int]) -> list[MaskedBatch]:
        generator = np.random.default_rng(seed)
        lengths = self.corpus.starts[spans + 1] - self.corpus.starts[spans]
        framed_lengths = (2 * lengths if self._has_nsp else lengths) + 3  # with [CLS] and two [SEP]
        return [self._batch(spans[part], generator) for part in fill(framed_lengths, max_tokens)]

    def _batch(self, spans: np.ndarray, generator: np.random.Generator) -> MaskedBatch:
        views, whole = split_views(self.corpus, spans, self.view_rate, generator)
        examples = [([view], UNPAIRED) for view in views]
        if self._has_nsp:
            examples += [sample_pair(self.corpus, span, generator) for span in whole]
        else:
            examples += [([self.corpus[span]], UNPAIRED) for span in whole]
        inputs = bert_inputs(self.checkpoint, [texts for texts, _ in examples])
        nsp_labels = np.array([label for _, label in examples])
        positions, targets = self.mask_tokens(inputs.ids, generator)
        candidates = self.sampled_softmax(targets, generator) if self.sampled_softmax else None
        return MaskedBatch(inputs, positions, targets, nsp_labels, candidates, len(views))

    @property
    def _has_nsp(self) -> bool:
        return "next_sentence" in self.checkpoint.network.heads

    @cached_property
    def _is_ordinary(self) -> np.ndarray:
        """(vocabulary,) false for the special tokens"""
        return ~np.isin(np.arange(self.checkpoint.tokenizer.size), self.checkpoint.tokenizer.special_ids)


def bert_inputs(checkpoint: Checkpoint, examples: list[list[Ids]]) -> Batch:
    """Each example, of one text or two, as [CLS] A [SEP] or [CLS] A [SEP] B [SEP]."""
    ids, segments = zip(*(checkpoint.tokenizer.with_special_tokens(*texts) for texts in examples), strict=True)
    return Batch.of(ids, segments if checkpoint.network.body.config.segments > 1 else None)


def cut_passages(window: int, tokenizer: Tokenizer, documents: list[Document]) -> list[list[Ids]]:
    """Each document as spans that fit in a window."""
    max_length = window - tokenizer.num_special_tokens(1)
    return [cut(ids, max_length) for ids in tokenizer.encode([" ".join(lines) for lines in documents])]
