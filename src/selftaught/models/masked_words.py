"""BERT's two tasks: restoring masked subwords, and telling a next sentence from a random one."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..checkpoints.checkpoint import Checkpoint
from ..data.corpus import Corpus, Cutter, Document
from ..data.documents import sentences
from ..data.packing import cut, fill
from ..data.tokenizer import Ids, Tokenizer
from ..nn import Batch, Network, pool
from ..ops import cross_entropy
from .metrics import interval

PAPER_RATE = 0.15
IS_NEXT, IS_RANDOM, UNPAIRED = 0, 1, -1


def passage_cutter(window: int) -> Cutter:
    def passages(tokenizer: Tokenizer, documents: list[Document]) -> list[list[Ids]]:
        room = window - tokenizer.overhead(1)
        return [cut(ids, room) for ids in tokenizer.encode([" ".join(lines) for lines in documents])]

    return passages


def sentence_cutter(window: int) -> Cutter:
    """Spans of one sentence or a few, any two of which fit in a window."""

    def spans(tokenizer: Tokenizer, documents: list[Document]) -> list[list[Ids]]:
        room = (window - tokenizer.overhead(2)) // 2
        split = [[sentence for line in lines for sentence in sentences(line)] for lines in documents]
        encoded = iter(tokenizer.encode(list(chain.from_iterable(split))))
        return [
            _joined([piece for ids in islice(encoded, len(one)) for piece in cut(ids, room)], room) for one in split
        ]

    return spans


def _joined(pieces: list[Ids], room: int) -> list[Ids]:
    """Joins about every other sentence to the one before, so that the model meets both short and long."""
    spans: list[Ids] = []
    for piece in pieces:
        if len(spans) > 1 and sum(piece) % 2 and len(spans[-1]) + len(piece) <= room:
            spans[-1] = spans[-1] + piece
        else:
            spans.append(piece)
    return spans


def random_partner(corpus: Corpus, span: int, generator: np.random.Generator) -> int | None:
    """A span that does not follow this one, neither here nor wherever the same words come again."""
    own, successor = corpus[span], corpus[span + 1]
    for attempt, other in enumerate(generator.integers(len(corpus), size=20)):
        # A true successor never opens a document; a random one should not give itself away by doing so.
        if (attempt < 10 and not corpus.continued[other - 1]) or corpus[other] in (own, successor):
            continue
        if corpus[other - 1] != own:
            return int(other)
    return None


@dataclass
class MaskedBatch:
    inputs: Batch
    places: np.ndarray  # (targets,) where the chosen tokens are
    targets: np.ndarray  # (targets,) what stood there
    follows: np.ndarray  # (sequences,) IS_NEXT, IS_RANDOM or UNPAIRED


class Masker:
    def __init__(self, checkpoint: Checkpoint, corpus: Corpus, rate: float) -> None:
        self.tokenizer, self.corpus, self.rate = checkpoint.tokenizer, corpus, rate
        self.paired = "next_sentence" in checkpoint.network.heads
        self.segmented = checkpoint.network.body.config.segments > 1
        self.ordinary = np.ones(self.tokenizer.size, dtype=bool)
        self.ordinary[self.tokenizer.special_ids] = False
        self.replacements = np.flatnonzero(self.ordinary)

    def batches(self, spans: Sequence[int] | np.ndarray, budget: int, seed: Sequence[int]) -> list[MaskedBatch]:
        generator = np.random.default_rng(seed)
        examples = [self._example(span, generator) for span in spans]
        return [self._masked(examples[part], generator) for part in fill([len(one[0]) for one in examples], budget)]

    def _example(self, span: int, generator: np.random.Generator) -> tuple[Ids, Ids, int]:
        if not (self.paired and self.corpus.continued[span]):
            return *self.tokenizer.framed(self.corpus[span]), UNPAIRED
        other = random_partner(self.corpus, span, generator) if generator.random() < 0.5 else None
        second, follows = (span + 1, IS_NEXT) if other is None else (other, IS_RANDOM)
        return *self.tokenizer.framed(self.corpus[span], self.corpus[second]), follows

    def _masked(self, examples: list[tuple[Ids, Ids, int]], generator: np.random.Generator) -> MaskedBatch:
        ids, segments, follows = zip(*examples, strict=True)
        inputs = Batch.of(ids, segments if self.segmented else None)
        # The rate applies to the batch, not to each line, where it could round to nothing.
        candidates = np.flatnonzero(self.ordinary[inputs.ids])
        places = np.sort(generator.permutation(candidates)[: max(round(self.rate * len(candidates)), 1)])
        targets, fate = inputs.ids[places], generator.random(len(places))
        swapped = np.where(fate < 0.9, generator.choice(self.replacements, len(places)), targets)
        inputs.ids[places] = np.where(fate < 0.8, self.tokenizer.id_of("mask") or 0, swapped)
        return MaskedBatch(inputs, places, targets, np.array(follows))


def pair_pooling(network: Network) -> str:
    """The original BERT judges a pair from [CLS]; without segment embeddings, the mean learns sooner."""
    return "first" if network.body.config.segments else "mean"


def next_sentence_vectors(network: Network, hidden: Tensor, batch: MaskedBatch) -> tuple[Tensor, np.ndarray]:
    paired = np.flatnonzero(batch.follows != UNPAIRED)
    vectors = pool(hidden, batch.inputs.layout, pair_pooling(network))
    return vectors[torch.as_tensor(paired, device=hidden.device)], batch.follows[paired]


def objective(network: Network, batch: MaskedBatch) -> tuple[Tensor, float]:
    hidden, count = network.body(batch.inputs), len(batch.targets)
    if not count:
        return hidden.sum() * 0, 0
    places = torch.as_tensor(batch.places, device=hidden.device)
    loss = cross_entropy(network.heads["words"](hidden.index_select(0, places)), batch.targets).sum()
    if "topic" in network.heads:
        # Each sequence's mean vector must also predict all of its masked words: one softmax a sequence.
        logits = network.heads["topic"](pool(hidden, batch.inputs.layout, "mean")).float()
        owners = torch.as_tensor(batch.inputs.layout.owners[batch.places], device=hidden.device)
        loss = loss - logits.log_softmax(1)[owners, torch.as_tensor(batch.targets, device=hidden.device)].sum()
    if (batch.follows != UNPAIRED).any():
        vectors, follows = next_sentence_vectors(network, hidden, batch)
        loss = loss + cross_entropy(network.heads["next_sentence"](vectors), follows).mean() * count
    return loss, count


class Scores:
    """Running totals over held-out batches."""

    def __init__(self) -> None:
        self.loss = 0.0
        self.targets = self.right = self.pairs = self.right_pairs = 0

    def add_words(self, logits: Tensor, targets: np.ndarray) -> None:
        self.loss += float(cross_entropy(logits, targets).sum())
        self.targets += len(targets)
        self.right += int((logits.argmax(1).cpu().numpy() == targets).sum())

    def add_pairs(self, logits: Tensor, follows: np.ndarray) -> None:
        self.pairs += len(follows)
        self.right_pairs += int((logits.argmax(1).cpu().numpy() == follows).sum())

    def summary(self) -> dict[str, Any]:
        count = max(self.targets, 1)
        scores = {"loss": self.loss / count, "accuracy": self.right / count, "masked_tokens": self.targets}
        if not self.pairs:
            return scores
        return scores | {
            "next_sentence_accuracy": self.right_pairs / self.pairs,
            "next_sentence_interval": interval(self.right_pairs, self.pairs),
            "pairs": self.pairs,
        }
