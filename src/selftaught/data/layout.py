"""Where the sequences of a packed batch begin and end."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np


class Layout:
    def __init__(self, lengths: Sequence[int] | np.ndarray) -> None:
        self.lengths = np.asarray(lengths, dtype=np.int64)
        self.starts = np.zeros(len(self.lengths) + 1, dtype=np.int64)  # ends with the total
        np.cumsum(self.lengths, out=self.starts[1:])
        self.longest = int(self.lengths.max(initial=0))

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def owners(self) -> np.ndarray:
        """(tokens,) each token's sequence"""
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def positions(self) -> np.ndarray:
        """(tokens,) each token's place in its sequence"""
        return np.arange(self.starts[-1]) - self.starts[self.owners]

    def take(self, sequences: np.ndarray) -> tuple[np.ndarray, "Layout"]:
        """These sequences' token numbers, end to end, and their layout."""
        layout = Layout(self.lengths[sequences])
        return self.starts[sequences][layout.owners] + layout.positions, layout

    def groups(self) -> list[np.ndarray]:
        """Sequences of like length: padding one group to its longest wastes little."""
        order = np.argsort(self.lengths, kind="stable")
        classes = np.ceil(np.log2(np.maximum(self.lengths[order], 64)))
        return np.split(order, np.flatnonzero(np.diff(classes)) + 1)

    def padded(self, group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(sequences, longest) each: the group's token numbers, and which of them are real."""
        steps = np.arange(self.lengths[group].max())
        real = steps < self.lengths[group, None]
        return np.where(real, self.starts[group, None] + steps, 0), real
