"""Which task labelled rows pose, and whether it is the one that the model has."""

import re

import numpy as np

from ...checkpoints.checkpoint import Checkpoint
from ...console import log
from ...data.columns import is_id, is_sheet, label_column, match_column
from ...data.table import Cells, Table, cell_text, listed, name_key, unquoted
from ...data.tabular.missing import missing_among
from ...data.tabular.values import Spelling
from ...errors import UserError
from ...models.inputs.readers import reader_for
from ...models.tasks import Examples, Task, task_class
from ...models.tasks.answer import squad_columns
from ...models.tasks.tag_labels import tag_columns
from ...options import Options
from ..session import Session

MAX_NUMBERED_CLASSES = 20  # so many distinct whole numbers are classes, whatever they are
MAX_DISTINCT_SHARE = 0.8  # of labels that are classes
_GENERIC_LABEL = re.compile(r"(?i)-?\d+|yes|no|y|n|true|false|예|아니오")  # could answer any question
NEW_TASK_HINT = "To drop what it predicts now and learn only these labels, give --new-task."


def unnamed_labels(table: Table) -> str | None:
    """The second of two columns with no names, as (text, label) pairs have, if it repeats as only classes do."""
    if table.columns != ["column1", "column2"]:
        return None
    cells = [text for text in map(cell_text, table.sample()["column2"]) if text]
    return "column2" if len(set(cells)) <= len(cells) / 2 and max(map(len, cells), default=0) <= 60 else None


def choose_task(session: Session, base: Checkpoint, base_name: str, label: str | None, options: Options) -> str:
    current = base.settings.task
    if session.classes:
        chosen = "classify"
    elif options.label_sep or (options.task == "classify" and current == "multilabel"):
        chosen = "multilabel"
    else:
        chosen = options.task or _infer_task(session, base, label)
    if current is None or current == chosen:
        return chosen
    old, new = task_class(current), task_class(chosen)
    # Only labels of whole rows can be mistaken for one another.
    if options.task in (None, current) and old.head and not old.per_token and not new.per_token:
        raise UserError(
            f"{base_name} has the task {current!r}, but {session.table.name} seems to pose {chosen!r}. "
            f"To add to what it knows, give labels of the form that it learned from. {NEW_TASK_HINT}"
        )
    log.info(f"  this is a new task: the new model will not be {old.noun}, as {base_name} is")
    return chosen


def _infer_task(session: Session, base: Checkpoint, label: str | None) -> str:
    table, settings = session.table, base.settings
    if base.reads_text:
        question, context, answers = squad_columns(table)
        if question and context and answers and label in (None, answers):
            return "answer"
        tagged = tag_columns(table)
        if tagged and (label is None or match_column(table, label) in tagged):
            return "tag"
    inputs = reader_for(base, table, session.text, session.ignore, label).columns
    is_pair = base.reads_text and len(inputs) == 2
    accounted_for = {*inputs, *(match_column(table, name) for name in session.ignore)}
    if is_pair and not label and all(name in accounted_for or is_id(name) for name in table.columns):
        return "similarity"
    column = label_column(table, label, text=inputs, ignore=session.ignore, prefer=settings.label_column)
    sample = table.filled_sample(column)
    are_lists = all(isinstance(unquoted(cell), list) for cell in sample[column] if cell_text(cell))
    if are_lists or settings.task == "multilabel":
        return "multilabel"
    labels = [text for text in map(cell_text, sample[column]) if text]
    missing = missing_among(labels)
    labels = [text for text in labels if text not in missing]
    # A few rows say little of their task, so a model's own column of labels is taken to pose the one that it has.
    is_same_column = column == match_column(table, settings.label_column or "")
    if settings.task == "classify":
        if is_same_column or not set(map(str, settings.labels)).isdisjoint(labels):
            _refuse_joined_labels(table, column, set(labels))
            return "classify"
    elif settings.task and is_same_column and not task_class(settings.task).per_token:
        return settings.task
    # `suggest` picks rows that are unlike each other, so their classes need not repeat.
    must_repeat = not is_sheet(table) and session.unlabelled is None
    if session.unlabelled is None and _are_amounts(table, sample, column, labels, must_repeat):
        return "similarity" if is_pair else "regress"
    if session.unlabelled is not None and any(re.fullmatch(r"-?\d*\.\d*[1-9]\d*", label) for label in labels):
        return "regress"
    if must_repeat and not _repeat(labels):  # in a sample; but of thousands of classes it may have met each only once
        labels = [text for text in table.column(column) if text]
        distinct = sorted(set(labels))
        if len(distinct) > MAX_DISTINCT_SHARE * len(labels):
            raise UserError(
                f"{table.name}: {column!r} has {len(distinct):,} values in {len(labels):,} rows "
                f"({listed(distinct, 3)}), which do not look like classes. "
                "Name another column with --label, or insist with --task classify."
            )
    _refuse_joined_labels(table, column, set(labels))
    return "classify"


def _repeat(labels: list[str]) -> bool:
    return len(set(labels)) <= max(MAX_DISTINCT_SHARE * len(labels), MAX_NUMBERED_CLASSES)


def _are_amounts(table: Table, sample: Cells, column: str, labels: list[str], must_repeat: bool) -> bool:
    """Fractions, or many whole numbers that seldom repeat."""
    parser = Spelling(table, sample).numbers(column)
    numbers = parser(sample[column])
    values = np.unique(numbers[~np.isnan(numbers)])
    if parser.unread > 0.05 * len(labels) or len(values) <= 2:
        return False
    are_many = len(values) > MAX_NUMBERED_CLASSES
    if (values % 1).any() or (are_many and must_repeat and not _repeat(labels)):
        return True
    are_indices = values[0] in (0, 1) and np.ptp(values) < 1.1 * len(values) and len(labels) >= 3 * len(values)
    if are_many and not are_indices:
        raise UserError(
            f"{table.name}: {column!r} holds whole numbers ({listed(sorted(set(labels)), 3)}), which could be amounts "
            "or the names of classes. Give --task regress or --task classify."
        )
    return False


def _refuse_joined_labels(table: Table, column: str, labels: set[str]) -> None:
    for separator in ",;|":
        joined = [label.split(separator) for label in labels if separator in label]
        if len(joined) > 1 and all(part.strip() in labels for parts in joined for part in parts):
            raise UserError(
                f"{table.name}: {column!r} seems to hold several labels a row. "
                f"Give --label-sep '{separator}', or --task classify to take each cell whole."
            )


def refuse_another_task(task: Task, examples: Examples, column: str | None, base_name: str) -> None:
    """Labels that are all new to the model may be further classes, or the answers to another question."""
    old_column = task.settings.label_column
    is_renamed = old_column is None or name_key(old_column) != name_key(column or "")
    foreign = task.foreign_labels(examples)
    are_generic = all(map(_GENERIC_LABEL.fullmatch, task.classes()))  # also true of a regressor, which has none
    differ_in_sort = all(map(_GENERIC_LABEL.fullmatch, foreign)) != are_generic
    if len(foreign) > 1 and (is_renamed or differ_in_sort or len(foreign) >= len(task.classes())):
        raise UserError(
            f"{examples.source} has the labels {listed(foreign, 5)}, and {base_name} has {listed(task.classes(), 5)}. "
            f"{NEW_TASK_HINT} To add them to its own, include a row with one of those."
        )
    if task.head and not task.per_token and are_generic and old_column and is_renamed:
        raise UserError(
            f"{base_name} predicts {old_column!r}, and {examples.source} gives {column!r}. "
            f"{NEW_TASK_HINT} To add to what it knows, rename the column."
        )
