"""The pool: the unlabelled rows that a classifier learns from, as many as are worth their time."""

import numpy as np

from ...console import log
from ...data.columns import match_column
from ...data.splitting import text_hash
from ...data.table import Table, counted
from ...models.inputs.protocol import Row
from ...models.inputs.readers import log_columns
from ...models.tasks import Examples, Task
from ...options import Options
from ..session import Session
from .tuning_recipe import recipe_for

# Beyond these a random part is used. Each but the first two is in proportion to --minutes, where that is given.
MAX_CELLS = 4_000_000  # rows × classes
MAX_BYTES = 1 << 28  # of images or table rows
MAX_ROWS = 40_000
MAX_TOKENS = 3_500_000
MAX_FLOPS = 8e12  # to read them once
USUAL_MINUTES = 3
MAX_GROWTH = 2  # by --minutes; memory is the limit
MIN_ROWS = 200


def count_offered(session: Session, examples: Examples) -> int:
    """Unlabelled rows, in DATA and in --unlabelled. With no DATA, those are one table."""
    apart = session.unlabelled if session.unlabelled is not session.table else None
    return len(examples.unlabelled) + len(apart or ())


def read_pool(session: Session, task: Task, examples: Examples, valid: Examples | None) -> list[Row]:
    """In random order. It has no row twice, nor any that is labelled or is to be scored."""
    growth = min((session.budget.minutes or USUAL_MINUTES) / USUAL_MINUTES, MAX_GROWTH)
    limit = max(int(min(growth * MAX_ROWS, MAX_CELLS / len(task.settings.labels))), MIN_ROWS)
    generator = np.random.default_rng(session.seed)
    rows = list(examples.unlabelled)
    if session.unlabelled is not None and session.unlabelled is not session.table:
        rows += _sample(session, task, session.unlabelled, limit)
    if not rows:
        return []
    rows = [rows[index] for index in generator.permutation(len(rows))]
    limit = min(limit, max(_affordable_rows(task, rows[:MIN_ROWS], growth), MIN_ROWS))
    offered = count_offered(session, examples)
    if offered > limit:
        reason = "as --minutes allows" if growth < 1 else "to keep the run short"
        log.info(f"  of {counted(offered, 'unlabelled row')} it uses a random {limit:,}, {reason}")
    distinct = {text_hash(task.split_key(row), 0): row for row in rows[:limit]}
    for row in examples.rows + (valid.rows if valid else []):
        distinct.pop(text_hash(task.split_key(row), 0), None)
    return list(distinct.values())


def _sample(session: Session, task: Task, table: Table, count: int) -> list[Row]:
    """Its columns need not be named as the labelled ones are. Any labels in it are left unread."""
    if not len(table):
        log.warning(f"  {table.name} has no rows")
        return []
    label = match_column(table, task.settings.label_column or "")
    reader = task.reader(table, [], [name for name in session.ignore if match_column(table, name)], label)
    log_columns(table, **{reader.role: reader.columns})
    rows: list[Row] = []
    if not task.checkpoint.reads_text:
        count = min(count, MAX_BYTES // np.asarray(reader.rows(table.sample(1, 1))).nbytes)
    for _, cells in table.random_batches(count, session.seed):
        batch = reader.rows(cells)
        rows += [row for row, blank in zip(batch, task.is_blank(batch), strict=True) if not blank]
    return rows


def _affordable_rows(task: Task, sample: list[Row], growth: float) -> int:
    tokens = min(MAX_TOKENS, MAX_FLOPS / recipe_for(task, Options()).flops)
    rows = int(growth * tokens / task.inputs(sample, truncate=False).costs.mean())
    return rows if isinstance(sample[0], tuple) else min(rows, MAX_BYTES // sample[0].nbytes)
