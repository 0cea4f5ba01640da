"""A pretrained encoder and its verbs."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar

import numpy as np
import torch

from ..checkpoints.checkpoint import Checkpoint
from ..data.table import Table
from ..data.text.corpus import Corpus
from ..data.text.documents import Documents
from ..errors import UserError
from ..metrics.scores import wilson_interval
from ..nn import Batch
from ..objectives import mlm, nsp
from ..ops import cross_entropy
from ..options import documented
from ..training.record import Scores
from .inputs.text import GPU_BATCH
from .language_model import LanguageModel

SCORING_TOKENS = 2048  # in a batch, on a CPU
SCORING_SPANS = 4096  # masked at a time
MAX_SCORING_WINDOW = 512
NO_MLM_HEAD = "it has no head for masked words"


def scoring_batches(checkpoint: Checkpoint, corpus: Corpus, max_tokens: int) -> Iterator[mlm.MaskedBatch]:
    """The same masks every time, so that scores can be compared."""
    collator = mlm.Collator(checkpoint, corpus)
    for start in range(0, len(corpus), SCORING_SPANS):
        yield from collator.batches(np.arange(start, min(start + SCORING_SPANS, len(corpus))), max_tokens, [start])


class Bert(LanguageModel[Corpus]):
    noun = "a pretrained encoder"
    required_heads: ClassVar = {
        "fill": ("lm_head", NO_MLM_HEAD),
        "evaluate": ("lm_head", NO_MLM_HEAD),
        "follows": ("next_sentence", "it has no head for next-sentence prediction (--nsp)"),
    }

    @documented
    def fill(self, text: str, top_k: int = 5) -> list[list[tuple[str, float]]]:
        """For each [MASK] in the text, the likeliest subwords with their probabilities."""
        self._require("fill")
        if top_k < 1:
            raise UserError(f"--top-k must be at least 1, not {top_k}.")
        tokenizer = self.tokenizer
        (ids,) = tokenizer.encode([text.replace("[MASK]", tokenizer.roles["mask"])])
        mask = tokenizer.id_of("mask")
        if mask not in ids:
            raise UserError("The text has no [MASK]. Write [MASK] in place of each word to guess.")
        self._note_unknown(ids)
        max_length = self.checkpoint.settings.window - tokenizer.num_special_tokens(1)
        predictions = []
        for position in np.flatnonzero(np.array(ids) == mask).tolist():
            start = max(min(position - max_length // 2, len(ids) - max_length), 0)  # of the window around it
            batch = Batch.of([tokenizer.with_special_tokens(ids[start : start + max_length])[0]])
            row = np.flatnonzero(batch.ids == mask)[ids[start:position].count(mask)]
            probabilities = self.head_logits("lm_head", self._hidden(batch)[row : row + 1])[0].softmax(0)
            probabilities[tokenizer.special_ids] = 0
            values, best = probabilities[: tokenizer.size].topk(min(top_k, tokenizer.size))
            words = [tokenizer.piece(token).lstrip("▁").strip() for token in best.tolist()]
            predictions.append(list(zip(words, values.tolist(), strict=True)))
        return predictions

    @documented
    def follows(self, first: str, second: str) -> float:
        """The probability that `second` comes right after `first`. Long texts are judged where they meet."""
        self._require("follows")
        before, after = self.tokenizer.encode([first, second])
        self._note_unknown(before + after)
        max_length = self.checkpoint.settings.window - self.tokenizer.num_special_tokens(2)
        before = before[-max(max_length // 2, max_length - len(after)) :]
        batch = mlm.bert_inputs(self.checkpoint, [[before, after[: max_length - len(before)]]])
        vectors = nsp.pair_vectors(self._network, self._hidden(batch), batch.layout)
        return float(self.head_logits("next_sentence", vectors).softmax(1)[0, nsp.IS_NEXT])

    def score(self, corpus: Corpus) -> Scores:
        loss = 0.0
        masked = correct = pairs = correct_pairs = 0
        max_tokens = SCORING_TOKENS if self.runtime.on_cpu else GPU_BATCH // 4
        for batch in scoring_batches(self.checkpoint, corpus, max_tokens):
            hidden = self._hidden(batch.inputs)
            logits = self.head_logits("lm_head", hidden[batch.masked_positions])
            loss += float(cross_entropy(logits, batch.targets).sum())
            masked += len(batch.targets)
            correct += int((logits.argmax(1).numpy() == batch.targets).sum())
            paired = np.flatnonzero(batch.nsp_labels != nsp.UNPAIRED)
            if len(paired):
                logits = self.head_logits(
                    "next_sentence", nsp.pair_vectors(self._network, hidden, batch.inputs.layout)[paired]
                )
                pairs += len(paired)
                correct_pairs += int((logits.argmax(1).numpy() == batch.nsp_labels[paired]).sum())
        scores: Scores = {"loss": loss / max(masked, 1), "accuracy": correct / max(masked, 1), "masked_tokens": masked}
        if pairs:
            scores["next_sentence_accuracy"] = correct_pairs / pairs
            scores["next_sentence_interval"] = wilson_interval(correct_pairs, pairs)
            scores["pairs"] = pairs
        return scores

    def _corpus(self, table: Table, columns: list[str]) -> Corpus:
        has_nsp = "next_sentence" in self._network.heads
        window = min(self.checkpoint.settings.window, MAX_SCORING_WINDOW)
        cut = partial(nsp.cut_segments if has_nsp else mlm.cut_passages, window)
        return Corpus(Documents(table, columns, has_nsp), self.tokenizer, cut)

    def _hidden(self, batch: Batch) -> torch.Tensor:
        return torch.as_tensor(self.runtime.map(self._prepared(self._network.body), [batch])[0])

    def _require(self, verb: str) -> None:
        super()._require(verb)
        if verb != "follows" and "mask" not in self.tokenizer.roles:
            raise self._unsuitable(verb, NO_MLM_HEAD)
