"""The two ways to pretrain a BERT from nothing: its shape, its first weights and its learning rate."""

from dataclasses import dataclass

import torch
from torch import nn

from ..data.corpus import Corpus
from ..nn import HeadConfig, Network, Transformer, TransformerConfig
from ..ops import Linear
from .masked_words import PAPER_RATE
from .shortlist import DRAWN
from .word_vectors import word_vectors

WINDOW = 128
SIZES = {"tiny": (2, 128), "small": (4, 256), "base": (12, 768)}  # layers and width
LADDER = [(2, 128), (3, 192), (4, 256), (6, 384), (8, 512), (12, 768)]


@dataclass(frozen=True)
class Recipe:
    masking: float
    rate: float  # at a width of 256; wider networks learn more slowly
    step_tokens: int
    halving: float = 0.0  # the share of passages cut in two and matched
    decay: float = 0.01


RECIPES = {"fast": Recipe(0.4, 1.5e-3, 1536, halving=0.9), "paper": Recipe(PAPER_RATE, 7e-4, 2048)}
ADAPTING = Recipe(PAPER_RATE, 2e-4, 2048)


def shape(recipe: str, vocab_size: int, layers: int, width: int) -> TransformerConfig:
    heads = width // (32 if width < 256 else 64)
    if recipe == "paper":
        return TransformerConfig(vocab_size, width, layers, heads, 4 * width, WINDOW, segments=2, norm_eps=1e-12)
    return TransformerConfig(
        vocab_size, width, layers, heads, 3 * width // 2, WINDOW,
        gated=True, bias=False, norm_first=True, norm_bias=False, positions="rotary",
        windows=(*[4] * (layers - 1), None),
    )  # fmt: skip


def flops_per_token(config: TransformerConfig, masking: float) -> float:
    """For a training step, with an allowance for all that is not a matrix product."""
    block = config.width * (4 * config.width + (2 + config.gated) * config.feed_forward + 400)
    return 6 * (config.layers * block + masking * min(config.vocab_size, 2 * DRAWN) * (config.width + 25))


def head_configs(config: TransformerConfig, next_sentence: bool) -> dict[str, HeadConfig]:
    heads = {"words": HeadConfig(config.vocab_size, config.activation, norm=True, dense_bias=config.bias, tied=True)}
    return heads | ({"next_sentence": HeadConfig(2, "tanh")} if next_sentence else {})


@torch.no_grad()
def new_network(config: TransformerConfig, next_sentence: bool, corpus: Corpus, pairs: float, seed: int) -> Network:
    """A network that starts out knowing how common each token is, and which tokens keep company."""
    network = Network(Transformer(config), head_configs(config, next_sentence))
    words, fast = network.heads["words"], config.norm_first
    # The next-sentence task is about topic, and is learned several times sooner from topic alone.
    vectors = word_vectors(corpus, config.width, 0 if next_sentence else 0.5, pairs, seed)
    network.body.embeddings.tokens.weight.copy_(vectors * (0.1 if fast else 0.05))
    words.output.bias.copy_(torch.from_numpy(corpus.log_frequencies()))
    nn.init.eye_(words.dense.weight)
    for name, module in network.body.blocks.named_modules():
        if isinstance(module, Linear):
            identity = fast and name.endswith("output")  # so that each block starts by changing nothing
            nn.init.normal_(module.weight, std=0 if identity else (0.5 if fast else 0.7) * config.width**-0.5)
    return network
