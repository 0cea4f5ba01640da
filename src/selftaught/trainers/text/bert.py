"""`train bert`"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import ClassVar

import numpy as np
import torch

from ...checkpoints.checkpoint import Checkpoint, Settings
from ...console import log
from ...data.table import Table
from ...data.text.corpus import Corpus, Document
from ...data.text.documents import Documents
from ...data.text.tokenizer import BERT_TOKENS
from ...errors import UserError
from ...models.bert import SCORING_TOKENS, Bert, scoring_batches
from ...nn import HeadConfig, Network, Transformer, TransformerConfig
from ...objectives import mlm, nsp
from ...ops import cross_entropy
from ...options import Options
from ...reports import Rows
from ...training.loop import Job
from ...training.record import Scores
from ..driver import Base
from ..session import Session
from .base import MIN_VALID_TARGETS, TextTrainer, mean_loss
from .embedding_init import svd_embedding_init
from .recipes import Recipe, heads_for, initialise_blocks, token_flops

WINDOW, MAX_ADAPTED_WINDOW = 128, 256
VIEW_RATE = 0.9  # the share of passages that the fast recipe cuts into two views for the contrastive loss
MAX_SHALLOW_LAYERS = 6
VALID_TOKENS = 8000  # of the held-out text, so that the checks along the way cost a few percent at most


def _full_mlm_loss(network: Network, batch: mlm.MaskedBatch) -> tuple[float, int]:
    logits = network.heads["lm_head"](network.body(batch.inputs)[batch.masked_positions])
    return float(cross_entropy(logits, batch.targets).sum()), len(batch.targets)


def _attention_windows(layers: int) -> tuple[int | None, ...]:
    """How far each layer looks to either side. None is everywhere: the last layer, and every third below it.

    A narrow window lets a shallow network learn its first phrases sooner. A deep one gets the time to use ModernBERT's.
    """
    if layers <= MAX_SHALLOW_LAYERS:
        return (*[4] * (layers - 1), None)
    return tuple(None if (layers - 1 - layer) % 3 == 0 else 64 for layer in range(layers))


class BertTrainer(TextTrainer[TransformerConfig]):
    recipes: ClassVar = {
        "fast": Recipe(2e-3, 1536, epochs=12, targets_per_token=0.4),  # the share of tokens masked
        "paper": Recipe(7e-4, 2048, epochs=12, targets_per_token=mlm.MLM_PROBABILITY),
        # A published model knows words that this corpus lacks, and a sampled softmax would let them drift.
        "adapt": Recipe(2e-4, 2048, epochs=3, targets_per_token=mlm.MLM_PROBABILITY, sampled_softmax=False),
    }

    def __init__(self, session: Session, options: Options, base: Base | None) -> None:
        if options.nsp is None:
            options = replace(options, nsp=options.recipe == "paper")
        super().__init__(session, options, base)

    def check_base(self) -> None:
        base = self.base
        is_tuned_encoder = base and base.settings.task and base.reads_text and "mask" in base.tokenizer.roles
        if not is_tuned_encoder:
            super().check_base()

    def documents(self, table: Table, like: Documents | None) -> Documents:
        return Documents(table, self.columns(table, like), bool(self.options.nsp), self.run_on)

    def special_tokens(self) -> dict[str, str]:
        return BERT_TOKENS

    def shape(self, vocab_size: int, layers: int, width: int, heads: int | None) -> TransformerConfig:
        heads = heads_for(width, heads, rotary=self.fast)
        config = partial(TransformerConfig, vocab_size, width, layers, heads, max_length=WINDOW)
        if not self.fast:
            return config(feed_forward=4 * width, segments=2, norm_eps=1e-12)
        return config(  # ModernBERT
            feed_forward=3 * width // 2, gated=True, bias=False, norm_first=True, norm_bias=False,
            positions="rotary", windows=_attention_windows(layers),
        )  # fmt: skip

    def complete_settings(self, settings: Settings) -> Settings:
        if "mask" not in self.tokenizer.roles:
            raise UserError(f"{self.base_name} has no mask token, so it cannot learn masked words.")
        return settings

    def tokenise(self, documents: Iterable[Document]) -> Corpus:
        window = min(self.settings.window, MAX_ADAPTED_WINDOW)
        cut = partial(nsp.cut_segments if self.options.nsp else mlm.cut_passages, window)
        return Corpus(documents, self.tokenizer, cut, self.session.run.folder)

    def check_corpus(self) -> None:
        if self.options.nsp and not self.corpus.continued.any():
            raise UserError(
                f"{self.session.table.name} has no document of two sentences or more, so there are no pairs for "
                "next-sentence prediction. Give running text, or add --no-nsp."
            )

    @torch.no_grad()
    def new_network(self, config: TransformerConfig) -> Network:
        network = Network(Transformer(config), self._head_configs(config))
        # NSP is about topic, and is learned several times sooner from embeddings of topic alone.
        syntax_share = 0 if self.options.nsp else 0.5
        vectors = svd_embedding_init(self.corpus, config.width, syntax_share, self.plan.pairs, self.session.seed)
        network.body.embeddings.tokens.weight.copy_(vectors * (0.1 if self.fast else 0.05))
        initialise_blocks(network.body, gain=0.5 if self.fast else 0.7, output_gain=0 if self.fast else 0.7)
        self._initialise_lm_head(network)
        return network

    def adapted_network(self, base: Network) -> Network:
        wanted = self._head_configs(base.body.config)
        network = Network(base.body, {name: base.head_configs.get(name, config) for name, config in wanted.items()})
        network.heads.update({name: head for name, head in base.heads.items() if name in wanted})
        if "next_sentence" in base.heads and not self.options.nsp:
            log.info("The base's next-sentence head is left behind, as it would go stale. --nsp trains it too.")
        if "lm_head" not in base.heads:
            log.warning(
                "The base has no masked-word head, so one is trained. Its sentence vectors may suffer: compare them."
            )
            self._initialise_lm_head(network)
        return network

    def _head_configs(self, config: TransformerConfig) -> dict[str, HeadConfig]:
        lm_head = HeadConfig(config.vocab_size, config.activation, norm=True, dense_bias=config.bias, tied=True)
        return {"lm_head": lm_head} | ({"next_sentence": HeadConfig(2, "tanh")} if self.options.nsp else {})

    def _initialise_lm_head(self, network: Network) -> None:
        """As the identity, with the unigram model as its bias."""
        head = network.heads["lm_head"]
        head.output.bias.data[: self.tokenizer.size] = torch.from_numpy(self.corpus.log_frequencies())
        # The identity would answer [MASK] with [MASK], and a sampled softmax would seldom correct it.
        head.output.bias.data[self.tokenizer.special_ids] = -50
        torch.nn.init.eye_(head.dense.weight)
        if self.fast:
            head.norm.weight.data *= 0.5

    def job(self, checkpoint: Checkpoint) -> Job:
        corpus = self.corpus
        spans_per_sequence = 1 + corpus.continued.mean() if self.options.nsp else 1
        sequence_tokens = len(corpus.tokens) / len(corpus) * spans_per_sequence + 2
        sampler = self.batch_sampler(len(corpus), self.plan.step_tokens / sequence_tokens)
        softmax = self.sampled_softmax(corpus.log_frequencies())
        view_rate = VIEW_RATE if self.fast and not self.options.nsp else 0
        collator = mlm.Collator(checkpoint, corpus, self.recipe.targets_per_token, view_rate, softmax)

        def collate(spans: np.ndarray, step: int) -> list[mlm.MaskedBatch]:
            return collator.batches(spans, self.session.pass_tokens, [self.session.seed, step])

        valid_spans = np.arange(min(len(self.held_out), int(VALID_TOKENS / sequence_tokens)))
        valid = mlm.Collator(checkpoint, self.held_out).batches(valid_spans, SCORING_TOKENS, [0])
        valid = [batch for batch in valid if len(batch.targets)]
        can_validate = sum(len(batch.targets) for batch in valid) >= MIN_VALID_TARGETS
        validate = partial(mean_loss, _full_mlm_loss, valid) if can_validate else None
        return self.build_job(checkpoint.network, sampler, collate, mlm.objective, validate)

    def closing_seconds(self, config: TransformerConfig) -> float:
        tokens = len(self.held_out.tokens) * (2 if self.options.nsp else 1)
        return 0.3 + tokens * (token_flops(config) + config.vocab_size * config.width / 2) / self.session.flops

    def scores(self, checkpoint: Checkpoint) -> Scores:
        targets = [batch.targets for batch in scoring_batches(checkpoint, self.held_out, SCORING_TOKENS)]
        losses = -self.corpus.log_frequencies()[np.concatenate(targets)]
        baseline = {"baseline": "word frequencies", "baseline_loss": float(losses.sum() / max(len(losses), 1))}
        return Bert(checkpoint, self.session.runtime, "").score(self.held_out) | baseline

    def figure(self, checkpoint: Checkpoint, documents: list[Document]) -> Rows:
        """The model's guesses at each document's longest subword."""
        model = Bert(checkpoint, self.session.runtime, "")
        texts, answers, guesses = [], [], []
        for lines in documents:
            text = " ".join(lines).replace(self.tokenizer.roles["mask"], "").replace("[MASK]", "")[:200]
            ((_, offsets),) = self.tokenizer.locate([text])
            start, end = max(offsets.tolist(), key=lambda span: span[1] - span[0])
            answer = text[start:end].lstrip()
            texts.append(f"{text[: end - len(answer)]}[MASK]{text[end:]}")
            answers.append(answer)
            guesses.append([f"{word} {probability:.0%}" for word, probability in model.fill(texts[-1], top_k=3)[0]])
        return Rows("Filled masks", {"text": texts, "hidden": answers, "guesses": guesses})
