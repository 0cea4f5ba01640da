"""What the head's last layer sees for each labelled row, computed once while the body stays as it is."""

import numpy as np
from torch import nn

from ...console import progress
from ...data.batching import fill
from ...few_labels.probe import Sample
from ...models.inputs.protocol import Inputs
from ...models.inputs.text import TextWindows
from ...models.model import head_features, prepared
from ...models.tasks import Examples, Task
from ...nn import Head
from ..session import Session
from .random_rows import random_rows

MAX_PRECOMPUTED_BYTES = 3 << 28


def read_features(body: nn.Module, head: Head | None, inputs: Inputs, rows: np.ndarray, session: Session) -> np.ndarray:
    """(units, width) for these rows"""
    runnable = prepared(body, session.runtime)
    features = np.empty((inputs.units.lengths[rows].sum(), 0), np.float32)
    done = 0
    with progress("Reading") as show:
        for part in fill(inputs.costs[rows], 8 * session.pass_tokens):
            vectors = inputs.select(rows[part]).read(runnable, session.runtime)
            if head is not None:
                vectors = head_features(head, vectors)
            if not done:
                features = np.empty((len(features), vectors.shape[1]), np.float32)
            features[done : done + len(vectors)] = vectors
            done += len(vectors)
            show(part.stop / len(rows), f"{part.stop:,} rows")
    return features


class FeatureCache:
    def __init__(self, task: Task, examples: Examples, session: Session, truncate: bool) -> None:
        self.task = task
        self.session = session
        self.body = task.checkpoint.network.body
        self.head: Head | None = task.checkpoint.network.heads[task.head] if task.head else None
        self.inputs = task.inputs(examples.rows, truncate)
        self.targets = task.targets(examples, self.inputs)
        self.costs = self.inputs.costs
        self.by_row: dict[int, np.ndarray] = {}  # (units, width); to be cleared when the body changes

    def sample(self, rows: np.ndarray) -> Sample:
        missing = np.array([row for row in rows.tolist() if row not in self.by_row], int)
        if len(missing):
            features = read_features(self.body, self.head, self.inputs, missing, self.session)
            by_row = np.split(features, self.inputs.units.take(missing)[1].starts[1:-1])
            self.by_row.update(zip(missing.tolist(), by_row, strict=True))
        indices, units = self.inputs.units.take(rows)
        return Sample(np.concatenate([self.by_row[row] for row in rows.tolist()]), self.targets[indices], units)

    def of_random_inputs(self) -> np.ndarray:
        rows = random_rows(self.task.checkpoint, self.session.runtime, self.session.seed)
        inputs = self.task.inputs(rows, truncate=True)
        return read_features(self.body, self.head, inputs, np.arange(len(rows)), self.session)

    def precompute_blocks(self, depth: int) -> None:
        """Runs a Transformer's frozen lower blocks once, if their results fit in memory."""
        if not depth or not isinstance(self.inputs, TextWindows):
            return
        config, runtime = self.body.config, self.session.runtime
        # Only a normalised stream suits 16 bits.
        dtype = np.float32 if config.norm_first or runtime.precision == "fp32" else np.float16
        if self.costs.sum() * config.width * np.dtype(dtype).itemsize <= MAX_PRECOMPUTED_BYTES:
            self.inputs.precompute_blocks(prepared(self.body, runtime), runtime, depth, dtype)
