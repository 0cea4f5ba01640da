"""What describes a family of published checkpoints: a config translation and tables of tensor names."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..nn import HeadConfig, TransformerConfig

# Our module's name → theirs. {n} is the layer. Several of theirs, parted by spaces, stack into one of ours.
# An entry that ends in .weight or .bias names that one tensor.
Names = dict[str, str]

ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
    "relu2": "relu2",
    "silu": "silu",
    "swish": "silu",
}


@dataclass(frozen=True)
class Architecture:
    config: TransformerConfig
    heads: dict[str, HeadConfig]  # those that a checkpoint may have


@dataclass(frozen=True)
class Family:
    architecture: Callable[[dict[str, Any]], Architecture]
    prefix: str  # of the body's tensors, in a checkpoint that has heads
    body: Names
    heads: dict[str, Names]
    unused: str  # a pattern for tensors that play no part in any of our results


class Unsupported(ValueError):
    def __init__(self, key: str, value: Any) -> None:
        super().__init__(f"{key} = {value!r}")


def require(config: dict[str, Any], **expected: Any) -> None:
    """Options that we implement at one value only, which is also their default."""
    for key, value in expected.items():
        if config.get(key) not in (None, value):
            raise Unsupported(key, config[key])


def activation(config: dict[str, Any], key: str, default: str = "gelu") -> str:
    if config.get(key, default) not in ACTIVATIONS:
        raise Unsupported(key, config[key])
    return ACTIVATIONS[config.get(key, default)]


def block(prefix: str, **modules: str) -> Names:
    """Names within each block. In a keyword, a double underscore stands for a dot."""
    return {
        "blocks.{n}." + ours.replace("__", "."): " ".join(prefix + name for name in theirs.split())
        for ours, theirs in modules.items()
    }
