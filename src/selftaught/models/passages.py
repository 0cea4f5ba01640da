"""Rows of text as packed windows, and the windows' vectors as one vector a row."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from ..checkpoints.checkpoint import Checkpoint
from ..data.packing import windows
from ..nn import Batch
from ..ops import Layout

Row = Sequence[str]  # a text, or a pair


@dataclass
class Passages:
    batch: Batch  # one sequence for each window
    rows: Layout  # how many windows each row has

    @classmethod
    def of(cls, rows: Sequence[Row], checkpoint: Checkpoint, truncate: bool) -> "Passages":
        tokenizer, settings = checkpoint.tokenizer, checkpoint.settings
        first, *others = zip(*rows, strict=True)
        columns = [tokenizer.encode(texts) for texts in ([settings.prefix + text for text in first], *others)]
        room = settings.window - tokenizer.overhead(len(columns))
        cuts = [windows(parts, room, truncate) for parts in zip(*columns, strict=True)]
        ids, segments = zip(*(tokenizer.framed(*window) for window in chain.from_iterable(cuts)), strict=True)
        batch = Batch(np.fromiter(chain.from_iterable(ids), np.int64), Layout(list(map(len, ids))))
        if others and checkpoint.network.body.config.segments > 1:
            batch.segments = np.fromiter(chain.from_iterable(segments), np.int64)
        return cls(batch, Layout(list(map(len, cuts))))

    @property
    def row_lengths(self) -> np.ndarray:
        return np.diff(self.batch.layout.starts[self.rows.starts])

    def select(self, rows: np.ndarray, most_windows: int | None = None, seed: int = 0) -> "Passages":
        """These rows. One of more than `most_windows` gives a run of that many, from a random start."""
        counts = np.minimum(self.rows.lengths[rows], most_windows or self.rows.longest)
        skipped = np.random.default_rng(seed).integers(self.rows.lengths[rows] - counts + 1)
        chosen = Layout(counts)
        return Passages(self.batch.select((self.rows.starts[rows] + skipped)[chosen.owners] + chosen.positions), chosen)

    def join(self, vectors: Tensor) -> Tensor:
        """(windows, width) → (rows, width): the mean over a row's windows, weighted by their lengths"""
        if len(vectors) == len(self.rows):
            return vectors
        shares = torch.as_tensor(self.batch.layout.lengths / self.row_lengths[self.rows.owners].clip(1)).to(vectors)
        owners = torch.as_tensor(self.rows.owners, device=vectors.device)
        return vectors.new_zeros(len(self.rows), vectors.shape[1]).index_add(0, owners, vectors * shares[:, None])
