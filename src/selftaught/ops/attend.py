"""Scaled dot-product attention, on ordinary tensors and on packed batches."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from .layout import Layout


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    causal: bool = False,
    return_weights: bool = False,
    *,
    scale: float | None = None,
    bias: Tensor | None = None,
    dropout: float = 0.0,
) -> Any:
    """softmax(query · keyᵀ · scale + bias) · value, where `scale` is 1/√size unless given.

    query (..., queries, size), key (..., keys, size), value (..., keys, value size)
    → (..., queries, value size), and with `return_weights` also the weights (..., queries, keys).

    `mask` is boolean and broadcasts against the weights: True means "may attend". With `causal`, query i
    sees keys 0 to i. A query that may attend to nothing gives zeros.
    """
    if mask is not None and mask.dtype != torch.bool:
        raise TypeError(
            f"The mask must be boolean, with True meaning 'may attend', not {mask.dtype}. "
            "Pass mask.bool() for ones and zeros, or bias= for numbers to add to the scores."
        )
    scores = query @ key.transpose(-2, -1) * (query.shape[-1] ** -0.5 if scale is None else scale)
    if bias is not None:
        scores = scores + bias
    if causal:
        earlier = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
        mask = earlier if mask is None else mask & earlier
    if mask is None:
        weights = scores.softmax(-1)
    else:
        # A finite floor, unlike -inf, keeps a wholly masked row and its gradient free of NaN.
        weights = torch.where(mask, scores, torch.finfo(scores.dtype).min).softmax(-1) * mask
    if dropout:
        weights = functional.dropout(weights, dropout)
    mixed = weights @ value
    return (mixed, weights) if return_weights else mixed


@dataclass
class Scope:
    """What the tokens of one forward pass may attend to. Only attention looks inside."""

    layout: Layout
    bias: Tensor | None = None  # (heads, 2 · reach + 1), by query position minus key position
    context: Tensor | None = None  # (context tokens, width): an encoder's output, for cross-attention
    context_layout: Layout | None = None
    weights: list[list[Tensor]] | None = None  # if a list, gains each layer's weights for each sequence


@lru_cache(maxsize=16)
def rotary_table(base: float, size: int, length: int, device: torch.device) -> Tensor:
    """(length, size): the cosines, then the sines, of each position's angles"""
    speeds = 1.0 / base ** (torch.arange(0, size, 2, dtype=torch.float32) / size)
    angles = torch.arange(length, dtype=torch.float32)[:, None] * speeds
    return torch.cat([angles.cos(), angles.sin()], dim=1).to(device)


def rotate(heads: Tensor, turns: Tensor) -> Tensor:
    """(tokens, heads, size) turned by (tokens, size) rows of a rotary table"""
    (first, second), (cos, sin) = heads.chunk(2, dim=-1), turns[:, None].chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1).to(heads.dtype)


def by_distance(bias: Tensor, distances: Tensor) -> Tensor:
    """(heads, *distances.shape): a scope's bias, which stays constant past its reach"""
    reach = bias.shape[1] // 2
    return bias[:, distances.clamp(-reach, reach) + reach]


def room_for(length: int) -> int:
    """A table size above `length` that rarely changes, so that tables can be kept."""
    return max(256, 1 << length.bit_length())


@dataclass(eq=False)
class Attend(nn.Module):
    """Multi-head attention within each sequence of a packed batch, or from it to its context."""

    heads: int
    key_heads: int  # fewer than `heads` when several queries share a key and a value
    size: int
    scale: float
    causal: bool = False
    window: int | None = None  # how far to either side a token sees
    rotary_base: float | None = None

    def __post_init__(self) -> None:
        super().__init__()

    def forward(self, projected: Tensor, scope: Scope, remote: Tensor | None = None) -> Tensor:
        """Each token's queries, keys and values side by side → (tokens, heads · size).

        For cross-attention `projected` holds only the queries, and `remote` the context's keys and values.
        """
        query, key, value = self.split(projected, scope.layout.positions, remote)
        key_layout = scope.layout if remote is None else scope.context_layout
        assert key_layout is not None
        bias = scope.bias if remote is None else None
        device = query.device
        mixed, shown = [], {}
        for group in scope.layout.groups:
            (rows, real_rows), (columns, real) = scope.layout.padded(group), key_layout.padded(group)
            distances = np.arange(rows.shape[1])[:, None] - np.arange(columns.shape[1])
            mask = torch.as_tensor(real[:, None, None], device=device)
            if self.window is not None:
                mask = mask & torch.as_tensor(abs(distances) <= self.window, device=device)
            output, weights = attention(
                self.gather(query, rows),
                self.gather(key, columns),
                self.gather(value, columns),
                mask=mask,
                causal=self.causal,
                return_weights=True,
                scale=self.scale,
                bias=None if bias is None else by_distance(bias, torch.as_tensor(distances, device=device)),
            )
            kept = torch.as_tensor(np.flatnonzero(real_rows), device=device)
            mixed.append((rows[real_rows], output.transpose(1, 2).flatten(2).flatten(0, 1)[kept]))
            if scope.weights is not None:
                for sequence, own in zip(group, weights, strict=True):
                    shown[sequence] = own[:, : scope.layout.lengths[sequence], : key_layout.lengths[sequence]]
        if scope.weights is not None:
            scope.weights.append([shown[sequence] for sequence in sorted(shown)])
        places, outputs = zip(*mixed, strict=True)
        return torch.cat(outputs)[torch.as_tensor(np.argsort(np.concatenate(places)), device=device)]

    def split(self, projected: Tensor, positions: np.ndarray, remote: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Queries, keys and values, each (tokens, its heads, size), with rotary positions applied."""
        if remote is not None:
            query, (key, value) = projected, remote.chunk(2, dim=1)
        else:
            shared = self.key_heads * self.size
            query, key, value = projected.split([self.heads * self.size, shared, shared], dim=1)
        query, key, value = (part.unflatten(1, (-1, self.size)) for part in (query, key, value))
        if self.rotary_base is not None:
            table = rotary_table(self.rotary_base, self.size, room_for(int(positions.max())), query.device)
            turns = table[torch.as_tensor(positions, device=query.device)]
            query, key = rotate(query, turns), rotate(key, turns)
        return query, key, value

    def gather(self, part: Tensor, rows: np.ndarray) -> Tensor:
        """(tokens, its heads, size) at (sequences, length) → (sequences, heads, length, size)"""
        picked = part.index_select(0, torch.as_tensor(rows.ravel(), device=part.device))
        picked = picked.unflatten(0, rows.shape).transpose(1, 2)
        return picked if part.shape[1] == self.heads else picked.repeat_interleave(self.heads // part.shape[1], 1)
