"""Everything that makes up a model, wherever it was read from."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ..data.tokenizer import Tokenizer
from ..errors import UserError
from ..nn import HeadConfig, Network, Transformer, TransformerConfig

MOST_LAYERS = 1_000


@dataclass(frozen=True)
class Settings:
    """How text goes into a network and how results come out."""

    window: int  # the most tokens read at once
    pooling: str = "mean"
    normalize: bool = False  # vectors have length 1
    prefix: str = ""  # put before every text
    labels: tuple[str | int, ...] = ()
    text_columns: tuple[str, ...] = ()  # as named in the training data
    label_column: str | None = None
    start: int = 0  # the token that a decoder begins from
    stops: tuple[int, ...] = ()  # the tokens that end its text; the first is the one it is taught
    chat_template: str | None = None


@dataclass
class Checkpoint:
    kind: str
    network: Network
    tokenizer: Tokenizer
    settings: Settings
    record: dict[str, Any] = field(default_factory=dict)


def empty_network(body: TransformerConfig, heads: dict[str, HeadConfig], decoder: TransformerConfig | None) -> Network:
    """Shapes without memory, so that sizes claimed by a config cost nothing until the weights bear them out."""
    for config in filter(None, (body, decoder)):
        if config.layers > MOST_LAYERS or max(config.relative_reach, config.width) > 1 << 16:
            raise ValueError(f"it claims more than {MOST_LAYERS:,} layers, or a width or distances past 65,536")
    with torch.device("meta"):
        return Network(Transformer(body), heads, Transformer(decoder) if decoder else None)


def fill_network(network: Network, tensors: dict[str, Tensor], source: str) -> Network:
    """Gives the network these weights. Any that is missing, left over or of another shape is an error."""
    wanted = dict(network.named_parameters())
    problems = [f"{name} is missing" for name in wanted if name not in tensors]
    for name, tensor in tensors.items():
        if name not in wanted:
            problems.append(f"{name} is unexpected")
        elif tensor.shape != wanted[name].shape:
            problems.append(f"{name} has the shape {tuple(tensor.shape)}, not {tuple(wanted[name].shape)}")
    if problems:
        raise mismatch(source, problems)
    network.load_state_dict({name: tensor.float() for name, tensor in tensors.items()}, strict=False, assign=True)
    network.tie()
    return network.eval()


def mismatch(source: str, problems: list[str]) -> UserError:
    more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
    return UserError(f"{source}: the weights do not fit the config: {problems[0]}{more}. Get a fresh copy.")
