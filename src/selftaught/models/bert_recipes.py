"""The two ways to pretrain a BERT from nothing: its shape, its first weights and its learning rate."""

from dataclasses import dataclass

import torch
from torch import nn

from ..data.corpus import Corpus
from ..nn import HeadConfig, Network, Transformer, TransformerConfig
from ..ops import Linear
from .masked_words import PAPER_RATE
from .word_vectors import word_vectors

WINDOW = 128
SIZES = {"tiny": (2, 128), "small": (4, 256), "base": (12, 768)}  # layers and width
LADDER = [(2, 128), (3, 192), (4, 256), (6, 384), (8, 512), (12, 768)]


@dataclass(frozen=True)
class Recipe:
    masking: float
    rate: float  # at a width of 256; wider networks learn more slowly
    step_tokens: int
    decay: float = 0.01


RECIPES = {"fast": Recipe(0.4, 2e-3, 1024), "paper": Recipe(PAPER_RATE, 1e-3, 2048)}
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
    return 6 * (config.layers * block + masking * config.vocab_size * (config.width + 25))


def head_configs(config: TransformerConfig, next_sentence: bool) -> dict[str, HeadConfig]:
    heads = {"words": HeadConfig(config.vocab_size, config.activation, norm=True, dense_bias=config.bias, tied=True)}
    return heads | ({"next_sentence": HeadConfig(2, "tanh")} if next_sentence else {})


@torch.no_grad()
def new_network(config: TransformerConfig, next_sentence: bool, corpus: Corpus, pairs: float, seed: int) -> Network:
    """A network that starts out knowing how common each token is, and which tokens keep company."""
    network = Network(Transformer(config), head_configs(config, next_sentence))
    network.body.embeddings.tokens.weight.copy_(0.05 * word_vectors(corpus, config.width, pairs, seed))
    network.heads["words"].output.bias.copy_(torch.from_numpy(corpus.log_frequencies()))
    if config.norm_first:
        for name, module in network.body.blocks.named_modules():
            if isinstance(module, Linear):  # each block starts as the identity
                nn.init.normal_(module.weight, std=0 if name.endswith("output") else 0.5 * config.width**-0.5)
    return network
