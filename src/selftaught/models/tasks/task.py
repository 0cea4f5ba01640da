"""What every task provides. The defaults suit one that makes a single prediction for each row."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import torch
from scipy import sparse
from scipy.special import softmax
from torch import Tensor
from torch.nn import functional

from ...checkpoints.checkpoint import Checkpoint, Settings
from ...console import log
from ...data.columns import label_column
from ...data.table import Table, counted, listed
from ...data.text.words import is_blank
from ...errors import UserError
from ...metrics.scores import Chance
from ...nn import HeadConfig
from ...ops import Layout
from ...reports import Figure
from ...reports import Rows as RowsFigure
from ...training.record import Scores
from ..inputs.protocol import Inputs, Row, Rows
from ..inputs.readers import Reader, Results, inputs_for, log_columns, reader_for

Column = Sequence[object] | np.ndarray
MAX_ROWS_SHOWN = 12


@dataclass
class Examples[Label]:
    rows: list[Row]
    labels: list[Label]
    source: str
    unlabelled: list[Row] = field(default_factory=list)  # the source's rows that have an input and no label

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, indices: np.ndarray) -> Examples[Label]:
        return Examples([self.rows[row] for row in indices], [self.labels[row] for row in indices], self.source)


def rarest_labels(rows: Sequence[Sequence[str]]) -> list[str]:
    """Strata for rows that have several labels."""
    counts = Counter(label for labels in rows for label in labels)
    return [min(labels, key=counts.__getitem__, default="") for labels in rows]


class Task[Label, Outputs](ABC):
    """Cells → labels → targets → loss, and logits → outputs → columns or scores. It is named in `kinds.TASKS`."""

    noun: ClassVar[str]  # for a model that has the task
    head: ClassVar[str | None] = "classes"  # the name of its head's weights; None to use the body's vectors
    text_only: ClassVar[bool] = False
    per_token: ClassVar[bool] = False  # its units are tokens, not rows
    needs_both_texts: ClassVar[bool] = False  # one text of a pair says nothing without the other
    exclusive: ClassVar[bool] = True  # its logits compete in a softmax
    calibrated: ClassVar[bool] = True  # its logits stand for probabilities, so temperature scaling applies
    rehearses: ClassVar[bool] = False  # its head can learn more by rehearsal; otherwise that head is only tuned

    def __init__(self, checkpoint: Checkpoint, training: bool = False) -> None:
        self.checkpoint = checkpoint
        self.training = training

    @property
    def settings(self) -> Settings:
        return self.checkpoint.settings

    @property
    @abstractmethod
    def measure(self) -> str:
        """The score that is set beside the baseline's. Less is better if its name ends in _error or _loss."""

    # Reading labelled rows

    def reader(self, table: Table, text: list[str], ignore: Sequence[str], label: str | None = None) -> Reader:
        reader = reader_for(self.checkpoint, table, text, ignore, label)
        trained_on = self.settings.text_columns
        if self.checkpoint.reads_text and trained_on and len(reader.columns) != len(trained_on):
            raise UserError(f"The model was trained on {listed(trained_on)}. Give --text once for each of them.")
        return reader

    def label_column(self, table: Table, label: str | None, inputs: list[str], ignore: Sequence[str]) -> str | None:
        return label_column(table, label, text=inputs, ignore=ignore, prefer=self.settings.label_column)

    def examples(self, table: Table, reader: Reader, column: str | None) -> Examples[Label]:
        """The rows that have both an input and a label. It is an error if there are none."""
        examples = self.read_examples(table, reader, column)
        if not examples:
            raise UserError(f"{table.name} has no row with both a text and a label in {column!r}.")
        if len(examples) < len(table):
            log.info(f"  left out {counted(len(table) - len(examples), 'row')} with no label or no text")
        return examples

    def read_examples(self, table: Table, reader: Reader, column: str | None) -> Examples[Label]:
        log_columns(table, **{reader.role: reader.columns}, label=[column] if column else [])
        rows: list[Row] = []
        cells: list[object] = []
        for batch in table.batches():
            rows.extend(reader.rows(batch))
            cells.extend(batch[column] if column else [""] * (len(rows) - len(cells)))
        labels = self.parse_labels(rows, cells, table, column or "")
        kept = Examples[Label]([], [], table.name)
        for row, label, blank in zip(rows, labels, self.is_blank(rows), strict=True):
            if blank:
                continue
            if label is None:
                kept.unlabelled.append(row)
            else:
                kept.rows.append(row)
                kept.labels.append(label)
        return kept

    def is_blank(self, rows: Rows) -> np.ndarray:
        """(rows,) which hold nothing to predict from: no text, or a missing value in every column"""
        if self.checkpoint.reads_text:
            combine = any if self.needs_both_texts else all
            return np.array([combine(map(is_blank, row)) for row in rows], dtype=bool)
        return np.isnan(np.asarray(rows)).reshape(len(rows), -1).all(1) if len(rows) else np.zeros(0, bool)

    @abstractmethod
    def parse_labels(self, rows: list[Row], cells: list[object], table: Table, column: str) -> list[Label | None]:
        """Each row's label, or None where it has none."""

    def fit_settings(self, examples: Examples[Label]) -> Settings:
        """`settings`, with what follows from the training labels, such as the classes."""
        return self.settings

    def classes(self) -> list[str]:
        return list(map(str, self.settings.labels))

    def foreign_labels(self, examples: Examples[Label]) -> list[str]:
        """The classes in `examples`, if the model has none of them."""
        return []

    def check_labels(self, examples: Examples[Label], strict: bool) -> None:  # noqa: B027
        """Reports the labels that the model cannot predict or, if `strict`, refuses them."""

    def strata(self, examples: Examples[Label]) -> Sequence[Hashable]:
        """For a stratified split, in which each stratum keeps a row to train on."""
        return [0] * len(examples)

    def split_key(self, row: Row) -> Sequence[str]:
        """Rows with the same key stay on one side of a split."""
        return row if isinstance(row, tuple) else [row.tobytes().hex()]

    @abstractmethod
    def describe(self) -> str:
        """What there is to predict, in a few words."""

    # Training

    def head_config(self) -> HeadConfig:
        return HeadConfig(max(len(self.settings.labels), 1), norm=self.checkpoint.reads_text)

    def inputs(self, rows: Rows, truncate: bool) -> Inputs:
        return inputs_for(rows, self.checkpoint, truncate)

    @abstractmethod
    def targets(self, examples: Examples[Label], inputs: Inputs) -> np.ndarray:
        """(units, ...)"""

    @abstractmethod
    def loss(self, logits: Tensor, targets: np.ndarray, units: Layout, tuning: bool = False) -> tuple[Tensor, float]:
        """The sum, and how many terms it has. While `tuning` the body, targets may be smoothed or weighted."""

    def inverse_temperature(self, logits: np.ndarray, targets: np.ndarray, units: Layout) -> float:
        """Temperature scaling (Guo et al. 2017). A log-normal prior keeps the factor near 1 where rows are few."""
        from scipy.optimize import minimize_scalar

        def objective(log_scale: float) -> float:
            loss, _ = self.loss(torch.from_numpy(logits * math.exp(log_scale)), targets, units)
            return float(loss) + 2 * log_scale**2

        return math.exp(minimize_scalar(objective, bounds=(-3, 2), method="bounded").x) if self.calibrated else 1.0

    def validation_loss(self, logits: np.ndarray, targets: np.ndarray, units: Layout) -> float:
        """Decides whether tuning helped. It follows temperature scaling, which mends mere overconfidence."""
        scaled = logits * self.inverse_temperature(logits, targets, units)
        loss, count = self.loss(torch.from_numpy(scaled), targets, units)
        return float(loss) / max(count, 1)

    def calibrate_settings(self, logits: np.ndarray, targets: np.ndarray) -> Settings:
        """`settings`, with what follows from the held-out rows' logits."""
        return self.settings

    def choose_decoding(self, logits: np.ndarray, inputs: Inputs, examples: Examples[Label]) -> Settings:
        """`settings`, with the way of decoding that scores best on these held-out rows."""
        return self.settings

    # Rehearsal. These defaults suit targets that are class indices.

    def multi_hot(self, targets: np.ndarray) -> sparse.csr_array:
        """(units, outputs): which classes each unit has"""
        shape = len(targets), self.head_config().outputs
        return sparse.csr_array((np.ones(len(targets), bool), (np.arange(len(targets)), targets)), shape)

    def activation(self, logits: np.ndarray) -> np.ndarray:
        """The soft targets for which these logits are optimal."""
        return softmax(logits, axis=1)

    def soft_targets(self, targets: np.ndarray, old_logits: np.ndarray, old_outputs: int) -> np.ndarray:
        """(units, outputs), for a head that has learned its first `old_outputs` already"""
        return self.multi_hot(targets).toarray().astype(np.float32)

    def soft_losses(self, logits: Tensor, soft_targets: Tensor) -> Tensor:
        """(units,)"""
        return functional.cross_entropy(logits, soft_targets, reduction="none")

    # Predicting and scoring

    @abstractmethod
    def decode(self, logits: np.ndarray, inputs: Inputs, rows: Rows) -> Outputs: ...

    @abstractmethod
    def columns(self, outputs: Outputs) -> Results:
        """What `predict` writes. The first column is `prediction`."""

    def empty_prediction(self) -> object:
        return None

    def clear_blank_rows(self, results: Results, rows: Rows) -> Results:
        """`results` with nothing for a blank row, in place of what the network makes of no input."""
        blank = np.flatnonzero(self.is_blank(rows))
        for name, cells in results.items():
            if isinstance(cells, np.ndarray):
                cells[blank] = np.nan if cells.dtype.kind == "f" else 0
                continue
            for row in blank:
                cells[row] = self.empty_prediction() if name == "prediction" else None
        return results

    @abstractmethod
    def scores(self, outputs: Outputs, examples: Examples[Label]) -> Scores:
        """At least the `measure`, and `rows`."""

    @abstractmethod
    def baseline(self, train: Examples[Label], valid: Examples[Label], seconds: float) -> tuple[str, float]:
        """A plain method that takes no more than about `seconds`: its name, and its `measure`."""

    def chance(self, outputs: Outputs, train: Examples[Label], valid: Examples[Label]) -> Chance | None:
        """What a guess that ignores the input would score, if there is such a guess."""
        return None

    def figures(self, outputs: Outputs, examples: Examples[Label]) -> list[Figure]:
        return []

    def worst_rows(self, title: str, rows: list[Row], errors: np.ndarray, **columns: Column) -> Figure:
        """The rows with the largest positive `errors`."""
        worst = [row for row in np.argsort(-errors, kind="stable")[:MAX_ROWS_SHOWN] if errors[row] > 0]
        show = " ⏐ ".join if self.checkpoint.reads_text else self.checkpoint.array_codec.show
        shown = {name: [cells[row] for row in worst] for name, cells in columns.items()}
        return RowsFigure(title, {"input": [show(rows[row]) for row in worst], **shown})
