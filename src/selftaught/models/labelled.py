"""Labelled rows: reading them, numbering their classes, and choosing those to hold out."""

import hashlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..console import say
from ..data.columns import find_column, label_column, label_key, merge_labels, text_or_pair_columns
from ..data.splitting import hold_out, lot
from ..data.table import Table, counted, listed
from ..errors import UserError
from .passages import Row
from .text import announce
from .training import Training


def labelled_rows(table: Table, columns: Sequence[str], label: str) -> tuple[list[Row], list[str]]:
    """The rows that have both a text and a label."""
    announce(table, text=columns, label=[label])
    rows = [row for batch in table.strings([*columns, label]) for row in batch]
    kept = [row for row in rows if row[-1].strip() and any(map(str.strip, row[:-1]))]
    if not kept:
        raise UserError(f"{table.name} has no row with both a text and a label in {label!r}.")
    if len(kept) < len(rows):
        say(f"  left out {counted(len(rows) - len(kept), 'row')} with no label or no text")
    return [row[:-1] for row in kept], merge_labels([row[-1] for row in kept])


def class_numbers(labels: Sequence[str], classes: Sequence[str], source: str, strict: bool = False) -> np.ndarray:
    """Each label's place among the classes. Labels that are none of them are numbered past the end."""
    places = {label_key(name): place for place, name in enumerate(classes)}
    unknown = sorted({label for label in labels if label_key(label) not in places})
    if len(unknown) == len(set(labels)):
        raise UserError(f"{source} has the labels {listed(unknown, 5)}, but the model's are {listed(classes, 5)}.")
    if unknown and strict:
        raise UserError(f"{source} has labels that the training data lacks: {listed(unknown, 5)}. Add or remove them.")
    if unknown:
        say(f"  the model does not know {listed(unknown, 5)}; those rows count as mistakes")
    places |= {label_key(name): len(classes) + place for place, name in enumerate(unknown)}
    return np.array([places[label_key(label)] for label in labels])


@dataclass
class Labelled:
    columns: list[str]
    label: str
    rows: list[Row]
    classes: list[Any]
    truth: np.ndarray
    trained: np.ndarray  # row numbers
    held: np.ndarray

    def digest(self) -> str:
        content = self.rows, self.classes, self.truth.tolist(), self.held.tolist()
        return hashlib.sha256(repr(content).encode()).hexdigest()


def _natural(label: str) -> tuple[float, str]:
    return (int(label), "") if re.fullmatch(r"-?\d{1,18}", label) else (math.inf, label)


def _held_out_share(rows: int) -> float:
    """250 rows, but from 5% to 15% of them, and never more than 2,000."""
    return min(max(250 / rows, 0.05), 0.15, 2000 / rows)


def read_labelled(training: Training, label: str | None, task: str | None) -> Labelled:
    table, ignore = training.table, list(training.ignore)
    if not len(table):
        raise UserError(f"{table.name} has no rows. Give a table with a text and a label in each row.")
    columns = text_or_pair_columns(table, training.text, ignore, label=label)
    column = label_column(table, label, text=columns, ignore=ignore)
    rows, labels = labelled_rows(table, columns, column)
    classes = sorted(set(labels), key=_natural)
    if len(classes) < 2:
        raise UserError(
            f"{table.name}: every label in {column!r} is {classes[0]!r}. A classifier needs two classes or more."
        )
    measured = len(classes) > 20 and any(re.fullmatch(r"-?\d*[.,]\d+", name) for name in classes)
    if task is None and (measured or len(classes) > max(0.8 * len(rows), 20)):
        raise UserError(
            f"{table.name}: {column!r} has {len(classes):,} values in {len(rows):,} rows ({listed(classes, 3)}), "
            "which do not look like classes. Name another column with --label, or insist with --task classify."
        )
    truth = class_numbers(labels, classes, table.name)
    if training.valid is None:
        held = hold_out(rows, truth.tolist(), _held_out_share(len(rows)), training.seed)
        trained = ~held
    else:
        valid = training.valid
        more, labels = labelled_rows(valid, [find_column(valid, name) for name in columns], find_column(valid, column))
        lots, held = {lot(row, 0) for row in more}, np.arange(len(rows) + len(more)) >= len(rows)
        rows, truth = rows + more, np.concatenate([truth, class_numbers(labels, classes, valid.name, strict=True)])
        trained = np.array([lot(row, 0) not in lots for row in rows])
        training.left_out_as_seen(int((~held & ~trained).sum()), len(set(truth[trained])) > 1)
    cells = [cell for batch in table.batches() for cell in batch[column] if cell is not None]
    typed = not any(isinstance(cell, str) for cell in cells) and all(re.fullmatch(r"-?\d+", name) for name in classes)
    names: list[Any] = list(map(int, classes)) if typed else classes
    return Labelled(columns, column, rows, names, truth, np.flatnonzero(trained), np.flatnonzero(held))
