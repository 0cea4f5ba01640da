"""`train bert`: from a table of text to a saved encoder."""

import copy
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from ..checkpoints.checkpoint import Checkpoint, Settings
from ..console import say
from ..data.columns import text_columns
from ..data.corpus import Corpus, Survey
from ..data.documents import Documents
from ..data.packing import Order
from ..data.tokenizer import BERT_TOKENS, train_tokenizer
from ..errors import UserError
from ..nn import Network, TransformerConfig
from ..ops.runtime import Runtime
from ..training.budget import Budget
from ..training.loop import Job, Phase
from ..training.optimiser import Group, Optimiser
from . import bert_recipes, masked_words
from .bert import Bert, scoring_batches
from .bert_recipes import ADAPTING, LADDER, RECIPES, SIZES, WINDOW, Recipe, flops_per_token
from .masked_words import PAPER_RATE, Masker
from .shortlist import Sampler
from .text import announce
from .training import Training

DEFAULT_EPOCHS, DEFAULT_MINUTES = 12, 10


@dataclass(frozen=True)
class Choices:
    size: str | None
    recipe: str
    nsp: bool
    vocab_size: int | None


def _tokens_seen(budget: Budget, survey: Survey, recipe: Recipe, flops: float, cost: float) -> float:
    if budget.minutes:
        return 60 * budget.minutes * flops / cost
    return budget.steps * recipe.step_tokens if budget.steps else (budget.epochs or 0) * survey.tokens


def _choose_shape(choices: Choices, budget: Budget, survey: Survey, flops: float) -> TransformerConfig:
    """The largest network that both the budget and the corpus can feed."""
    recipe = RECIPES[choices.recipe]
    vocab_size = choices.vocab_size or int(np.clip(2 ** round(math.log2(12 * survey.tokens**0.5)), 1024, 16_384))
    if choices.size:
        return bert_recipes.shape(choices.recipe, vocab_size, *SIZES[choices.size])
    shapes = [bert_recipes.shape(choices.recipe, vocab_size, *rung) for rung in LADDER]

    def is_fed(config: TransformerConfig) -> bool:
        seen = _tokens_seen(budget, survey, recipe, flops, flops_per_token(config, recipe.masking))
        return min(seen, 8 * survey.tokens) >= 3 * 8.5 * config.layers * config.width**2

    return next(filter(is_fed, reversed(shapes)), shapes[0])


def _plan(training: Training, survey: Survey, choices: Choices, base: Checkpoint | None) -> tuple[Any, dict[str, Any]]:
    """The shape and the choices that depend on this machine's speed. A resumed run keeps them."""
    budget, flops, recipe = training.budget, training.runtime.flops(), ADAPTING if base else RECIPES[choices.recipe]
    config = (
        base.network.body.config if base else _choose_shape(choices, budget or Budget(DEFAULT_MINUTES), survey, flops)
    )
    cost = flops_per_token(config, recipe.masking)
    if not budget:
        epochs = 3 if base else DEFAULT_EPOCHS
        budget = (
            Budget(epochs=epochs)
            if epochs * survey.tokens * cost < 60 * DEFAULT_MINUTES * flops
            else Budget(DEFAULT_MINUTES)
        )
    seen = _tokens_seen(budget, survey, recipe, flops, cost)
    return config, {
        "budget": budget.limits,
        # Tokenising what the budget cannot reach would only use the budget up.
        "share": min(max(3 * seen, 3e6) / survey.tokens, 1.0) if budget.minutes else 1.0,
        "step_tokens": recipe.step_tokens if budget.steps else int(np.clip(seen / 2000, recipe.step_tokens, 65_536)),
        "pairs": min(max(30 * seen, 2e6), 1e8),
    }


def _adapted(base: Checkpoint, next_sentence: bool, corpus: Corpus) -> Network:
    """A copy of the base, with the heads that training needs."""
    earlier, config = copy.deepcopy(base.network), base.network.body.config
    wanted = bert_recipes.head_configs(config, next_sentence)
    network = Network(earlier.body, {name: earlier.head_configs.get(name, one) for name, one in wanted.items()})
    network.heads.update({name: head for name, head in earlier.heads.items() if name in wanted})
    if "words" not in earlier.heads:
        say("The base has no masked-word head, so one is trained. Its sentence vectors may suffer: compare them.")
        network.heads["words"].output.bias.data[: len(corpus.counts)] = torch.from_numpy(corpus.log_frequencies())
    return network


def _job(training: Training, checkpoint: Checkpoint, recipe: Recipe, corpus: Corpus, held_out: Corpus) -> Job:
    network, runtime = checkpoint.network.requires_grad_(), training.runtime
    # A published model knows words that this corpus lacks; a shortlist by frequency would let them drift.
    sampler = None if recipe is ADAPTING else Sampler(corpus.log_frequencies())
    tuned, masker = runtime.for_training(network), Masker(checkpoint, corpus, recipe.masking, recipe.halving, sampler)
    length = len(corpus.tokens) / len(corpus) * (1 + masker.paired * corpus.continued.mean())
    length += checkpoint.tokenizer.overhead(1)
    order = Order(len(corpus), max(round(checkpoint.record["plan"]["step_tokens"] / length), 1), training.seed)
    rate = recipe.rate * min(256 / network.body.config.width, 1.5)
    matrices, vectors = ([one for one in network.parameters() if (one.dim() > 1) == wanted] for wanted in (True, False))
    optimiser = Optimiser([Group(matrices, rate, recipe.decay), Group(vectors, rate)])

    # Checks along the way see a part of the held-out text, small enough to cost a few percent at most.
    checked = Masker(checkpoint, held_out, PAPER_RATE).batches(range(min(len(held_out), int(8000 / length))), 2048, [0])

    def validate() -> float:
        scores = masked_words.Scores()
        for batch in checked:
            if len(batch.places):
                scores.add_words(tuned.heads["words"](tuned.body(batch.inputs)[batch.places]), batch.targets)
        return scores.summary()["loss"]

    scoring = len(held_out.tokens) * (1 + masker.paired) * flops_per_token(network.body.config, PAPER_RATE) / 3
    return Job(
        network,
        [Phase(partial(masked_words.objective, tuned), optimiser)],
        lambda step: masker.batches(order.at(step), training.pass_tokens, [training.seed, step]),
        order.steps_per_epoch,
        training.seed,
        validate if sum(len(batch.places) for batch in checked) >= 200 else None,  # fewer cannot pick the best
        closing_seconds=0.7 + scoring / runtime.flops(),
    )


def train_bert(training: Training, choices: Choices, base: Checkpoint | None, base_name: str | None) -> Checkpoint:
    table, saved, seed = training.table, training.run.saved, training.seed
    columns = text_columns(table, training.text, ignore=training.ignore) if len(table) else table.columns
    documents = Documents(table, columns, choices.nsp)
    survey = scored = Survey.of(documents, seed, hold_out=training.valid is None)
    announce(table, text=columns)
    say(f"  {documents.describe()}")
    if training.valid is not None:
        valid_columns = text_columns(training.valid, ignore=(), prefer=columns)
        scored = Survey.of(Documents(training.valid, valid_columns, choices.nsp), seed, hold_out=False)
        announce(training.valid, text=valid_columns)
    request = training.request(data=survey.digest + scored.digest, model=base_name, **vars(choices))
    if saved and training.run.state is None:
        return saved

    if saved:
        tokenizer, window, plan = saved.tokenizer, saved.settings.window, saved.record["plan"]
    else:
        config, plan = _plan(training, survey, choices, base)
        sample = [" ".join(lines) for lines in survey.sample]
        tokenizer = base.tokenizer if base else train_tokenizer(sample, config.vocab_size, BERT_TOKENS)
        window = base.settings.window if base else WINDOW
    if "mask" not in tokenizer.roles:
        raise UserError(f"{base_name} has no mask token, so it cannot learn masked words. Choose another --from.")
    cut = (masked_words.sentence_cutter if choices.nsp else masked_words.passage_cutter)(min(window, 256))
    corpus = Corpus(survey.training(plan["share"]), tokenizer, cut, training.run.folder)
    held_out = Corpus(survey.held_out if scored is survey else scored.documents, tokenizer, cut, training.run.folder)
    if not len(corpus):
        raise UserError(f"{table.name} holds no text that the tokenizer keeps. Check the file and --text.")
    if choices.nsp and not corpus.continued.any():
        raise UserError(
            f"{table.name} has no document of two sentences or more, so there are no pairs for next-sentence "
            "prediction. Give running text, or add --no-nsp."
        )

    if saved:
        checkpoint = saved
    else:
        if base:
            network, settings = (
                _adapted(base, choices.nsp, corpus),
                replace(base.settings, labels=(), label_column=None),
            )
        else:
            config, settings = replace(config, vocab_size=tokenizer.size), Settings(window)
            network = bert_recipes.new_network(config, choices.nsp, corpus, plan["pairs"], seed)
        checkpoint = Checkpoint(
            "bert", network, tokenizer, settings, {"base": base_name, "request": request, "plan": plan}
        )
    config = checkpoint.network.body.config
    part = f" (a random {plan['share']:.1%} of the text, more than the time allows for)" if plan["share"] < 1 else ""
    say(
        f"{'Resuming' if saved else 'Training'} {config.layers} layers × {config.width} with {tokenizer.size:,} "
        f"subwords on {len(corpus.tokens):,} tokens{part} for {Budget(**plan['budget'])}"
    )
    training.fit(
        checkpoint, _job(training, checkpoint, ADAPTING if base else RECIPES[choices.recipe], corpus, held_out)
    )
    training.finish(checkpoint, _held_out_scores(checkpoint, training.runtime, corpus, held_out))
    return checkpoint


def _held_out_scores(
    checkpoint: Checkpoint, runtime: Runtime, corpus: Corpus, held_out: Corpus
) -> dict[str, Any] | None:
    if not len(held_out):
        return None
    targets = np.concatenate(
        [batch.targets for batch in scoring_batches(Masker(checkpoint, held_out, PAPER_RATE), 2048)]
    )
    baseline = {"baseline": "word frequencies", "baseline_loss": float(-corpus.log_frequencies()[targets].mean())}
    return Bert(checkpoint, runtime, "").score(held_out) | baseline if len(targets) else None
