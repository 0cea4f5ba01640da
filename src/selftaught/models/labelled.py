"""Labelled rows: which task they pose, and which of them to hold out."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..checkpoints.checkpoint import TASK_KINDS, Checkpoint
from ..data.columns import is_id, label_column, match_column
from ..data.splitting import hold_out, lot
from ..data.table import cell_text, listed, unquoted
from ..data.values import Spelling
from ..errors import UserError
from .inputs import reader_for
from .tasks import TASKS, Examples, Task
from .tasks.answer import NAMES, named
from .tasks.tag import tag_columns
from .training import Training

MOST_NUMBERED_CLASSES = 20  # distinct numbers that are classes, whatever they are


@dataclass
class Labelled:
    task: Task
    examples: Examples
    trained: np.ndarray  # row numbers
    held: np.ndarray

    def digest(self) -> str:
        digest = hashlib.sha256(repr((self.examples.truth, self.held.tolist())).encode())
        for row in self.examples.rows:
            digest.update(repr(row).encode() if isinstance(row, tuple) else row.tobytes())
        return digest.hexdigest()


def _held_out_share(rows: int) -> float:
    """250 rows, but from 5% to 15% of them, and never more than 2,000."""
    return min(max(250 / rows, 0.05), 0.15, 2000 / rows)


def _infer_task(training: Training, base: Checkpoint, label: str | None) -> str:
    table, ignore = training.table, list(training.ignore)
    if base.reads_text and all(named(table, names) for names in NAMES) and label in (None, named(table, NAMES[2])):
        return "answer"
    if base.reads_text and (tagged := tag_columns(table)) and (label is None or match_column(table, label) in tagged):
        return "tag"
    read = reader_for(base, table, training.text, ignore, label).columns
    others = [name for name in table.columns if name not in read and not is_id(name)]
    if (
        base.reads_text
        and len(read) == 2
        and not label
        and set(others) <= {match_column(table, name) for name in ignore}
    ):
        return "similarity"
    column, sample = label_column(table, label, text=read, ignore=ignore), table.sample()
    if all(isinstance(unquoted(cell), list) for cell in sample[column] if cell_text(cell)):
        return "multilabel"
    parser, names = (
        Spelling(table, sample).numbers(column),
        [text for cell in sample[column] if (text := cell_text(cell))],
    )
    values, distinct = np.unique((numbers := parser(sample[column]))[~np.isnan(numbers)]), sorted(set(names))
    repeating = len(distinct) <= max(0.8 * len(names), MOST_NUMBERED_CLASSES)
    if parser.unread <= 0.05 * len(names) and len(values) > 2:
        whole = not (values % 1).any()
        numbered = values[0] in (0, 1) and np.ptp(values) < 1.1 * len(values) and len(names) >= 3 * len(values)
        if not whole or (len(values) > MOST_NUMBERED_CLASSES and not repeating):
            return "similarity" if base.reads_text and len(read) == 2 else "regress"
        if len(values) > MOST_NUMBERED_CLASSES and not numbered:
            raise UserError(
                f"{table.name}: {column!r} holds whole numbers ({listed(distinct, 3)}), which could be amounts or "
                "the names of classes. Give --task regress or --task classify."
            )
    if not repeating:
        raise UserError(
            f"{table.name}: {column!r} has {len(distinct):,} values in {len(names):,} rows ({listed(distinct, 3)}), "
            "which do not look like classes. Name another column with --label, or insist with --task classify."
        )
    for mark in ",;|":
        parts = [{part.strip() for part in name.split(mark)} for name in distinct if mark in name]
        if len(parts) > 1 and all(one <= set(distinct) for one in parts):
            raise UserError(
                f"{table.name}: {column!r} seems to hold several labels a row. "
                f"Give --label-sep '{mark}', or --task classify to take each cell whole."
            )
    return "classify"


def read_labelled(
    training: Training, base: Checkpoint, label: str | None, name: str | None, separator: str | None
) -> Labelled:
    """The task's checkpoint is `base` with the task's kind and settings."""
    table, ignore = training.table, list(training.ignore)
    if not len(table):
        raise UserError(f"{table.name} has no rows. Give a table with a text and a label in each row.")
    if separator is not None and (name not in (None, "classify") or not separator):
        raise UserError("--label-sep takes the mark between the labels of one row, and goes only with --task classify.")
    base = replace(base, settings=replace(base.settings.untuned(), label_sep=separator))
    if not base.reads_text:
        base.settings = replace(base.settings, hidden_columns=(*base.settings.hidden_columns, *ignore))
        label = label_column(table, label, ignore=ignore, text=() if label else base.codec.never_labels(table))
    name = "multilabel" if separator else name or _infer_task(training, base, label)
    task = TASKS[name](base, learning=True)
    if task.for_text_only and not base.reads_text:
        raise UserError(f"--task {name} needs a model of text. This one can classify or regress.")
    reader = task.reader(table, training.text, ignore, label)
    column = task.label_column(table, label, reader.columns, ignore)
    examples = task.examples(table, reader, column)
    learned: Any = {"task": name, "text_columns": tuple(reader.columns), "label_column": column} | task.learn(examples)
    task.checkpoint = replace(base, kind=TASK_KINDS[name], settings=replace(base.settings, **learned))
    identities = list(map(task.identity, examples.rows))
    if (valid := training.valid) is None:
        held = hold_out(
            identities, task.strata(examples), _held_out_share(len(set(map(tuple, identities)))), training.seed
        )
        return Labelled(task, examples, np.flatnonzero(~held), np.flatnonzero(held))
    reader = task.reader(valid, None, (), column and match_column(valid, column))
    more = task.examples(
        valid, reader, column and task.label_column(valid, match_column(valid, column), reader.columns, ())
    )
    task.check(more, strict=True)
    lots = {lot(task.identity(row), 0) for row in more.rows}
    trained = np.flatnonzero([lot(identity, 0) not in lots for identity in identities])
    training.left_out_as_seen(len(examples) - len(trained), len(trained) > 1)
    joined = Examples(examples.rows + more.rows, examples.truth + more.truth, examples.source)
    return Labelled(task, joined, trained, np.arange(len(examples), len(joined)))
