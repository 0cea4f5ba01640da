"""Labelled rows: reading them for a task, holding some out, and the score to beat on those."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from ...checkpoints.checkpoint import Checkpoint
from ...console import log
from ...data.classes import column_of_classes
from ...data.columns import label_column, match_column
from ...data.splitting import HashSplit, hold_out, text_hash
from ...data.table import counted
from ...data.tabular.codec import ColumnCodec
from ...errors import UserError
from ...kinds import TASKS
from ...metrics.baselines import CHARACTERS_PER_SECOND
from ...models.inputs.protocol import Row
from ...models.inputs.readers import hidden_columns, ignored_columns
from ...models.inputs.unknown import refuse_unknown
from ...models.tasks import Examples, Task, task_class
from ...options import Options
from ..session import Session
from .label_checks import check_classes
from .pool import count_offered, read_pool
from .task_choice import choose_task, refuse_another_task, unnamed_labels
from .tuning_recipe import recipe_for

FEW_LABELS = 2000  # with more, a held-out part is large enough to judge by, and is not missed in training
PROBE_PASSES = 1000  # operations for each weight and row, in the folds' probes together
MIN_BASELINE_ROWS = 100
MAX_BASELINE_ROWS = 20_000
BASELINE_SHARE = 0.2  # of a budget in minutes, for its features and again for its fit
BASELINE_SECONDS = 60  # for its fit, where there is no such budget


@dataclass
class LabelledData:
    task: Task
    examples: Examples
    train: np.ndarray  # indices of rows
    valid: np.ndarray
    adds: bool  # to the task that the model has
    pool: list[Row]  # unlabelled rows to learn from
    cross_validates: bool  # a classifier has few labels, so none is held out

    def digest(self) -> str:
        digest = hashlib.sha256(repr((self.examples.labels, self.valid.tolist())).encode())
        for row in (*self.examples.rows, *self.pool):
            digest.update(repr(row).encode() if isinstance(row, tuple) else row.tobytes())
        return digest.hexdigest()

    def baseline(self, minutes: float | None) -> tuple[str, float]:
        """The name and the held-out score of the task's plain method, kept to a share of `minutes`."""
        checkpoint = self.task.checkpoint
        seconds = BASELINE_SHARE * 60 * minutes if minutes else BASELINE_SECONDS
        rows = np.random.default_rng(0).permutation(self.train)[:MAX_BASELINE_ROWS]
        if minutes and checkpoint.reads_text:
            characters = np.cumsum([sum(map(len, self.examples.rows[row])) for row in rows])
            rows = rows[: max(np.searchsorted(characters, seconds * CHARACTERS_PER_SECOND), MIN_BASELINE_ROWS)]
        train, valid = self.examples.take(rows), self.examples.take(self.valid)
        if not checkpoint.reads_text:
            for examples in (train, valid):
                examples.rows = list(checkpoint.array_codec.flat(np.stack(examples.rows)))
        name, score = self.task.baseline(train, valid, seconds)
        if len(rows) < len(self.train):
            name += f", on {len(rows):,} of the rows"
        return name, score


def read_labelled(session: Session, base: Checkpoint, base_name: str, options: Options) -> LabelledData:
    """The task's checkpoint is `base` with the task's kind and settings."""
    table, ignore = session.table, session.ignore
    if not len(table) and not session.classes:
        raise UserError(f"{table.name} has no rows. Give a table with a text and a label in each row.")
    if options.label_sep is not None and (options.task not in (None, "classify") or not options.label_sep):
        raise UserError("--label-sep takes the mark between the labels of one row, and goes only with --task classify.")
    if options.new_task or not base.settings.task:
        base = replace(base, settings=base.settings.untuned())
    label = options.label
    if table is session.unlabelled:  # there is no DATA, and labels in the pool are never read
        label = None
    elif session.classes:
        label = label or column_of_classes(table, session.classes, ignore)
    elif not base.reads_text:
        if label is None and base.settings.task and options.task in (None, base.settings.task):
            label = match_column(table, base.settings.label_column or "")
        label = label_column(table, label, ignore=ignore, text=() if label else base.array_codec.feature_columns(table))
    elif not session.text and options.task != "similarity":
        label = label or unnamed_labels(table)
    name = choose_task(session, base, base_name, label, options)
    adds = name == base.settings.task
    task = task_class(name)(_starting_point(base, session, adds, options.label_sep), training=True)
    if task.text_only and not base.reads_text:
        raise UserError(f"--task {name} needs a model of text. This one can classify or regress.")
    reader = task.reader(table, session.text or [], ignore, label)
    column = task.label_column(table, label, reader.columns, ignore) if label or not session.classes else None
    takes_pool = name == "classify" and not adds
    if not takes_pool and column is None and session.classes:
        raise UserError(f"{base_name} is a classifier already. To replace its classes, give --new-task, or its base.")
    if not takes_pool:
        _note_unused(session, name, base_name)
    examples = task.read_examples(table, reader, column) if takes_pool else task.examples(table, reader, column)
    if takes_pool:
        check_classes(session, task, examples, column)
    if base.reads_text:
        rows = examples.rows or examples.unlabelled[:MAX_BASELINE_ROWS] or list(zip(session.classes))
        refuse_unknown(base.tokenizer, [text for row in rows for text in row], base_name)
    if adds:
        refuse_another_task(task, examples, column, base_name)
    with_classes = replace(examples, labels=[*examples.labels, *session.classes]) if takes_pool else examples
    settings = replace(
        task.fit_settings(with_classes), task=name, text_columns=tuple(reader.columns), label_column=column
    )
    task.checkpoint = replace(task.checkpoint, kind=TASKS[name].kind, settings=settings)
    valid_examples = _read_valid(session, task)
    cross_validates = takes_pool and _suits_cross_validation(session, task, examples, options)
    pool = read_pool(session, task, examples, valid_examples) if cross_validates else []
    if takes_pool and not cross_validates and (offered := count_offered(session, examples)):
        reason = "the labelled rows outnumber them" if offered < len(examples) else "they need more --minutes"
        log.info(f"  left out {counted(offered, 'row')} with no label: {reason}")
    if cross_validates and valid_examples is None:
        train, valid = np.arange(len(examples)), np.arange(0)
    else:
        train, valid = _split(session, task, examples, valid_examples)
    if valid_examples is not None:
        examples.rows += valid_examples.rows
        examples.labels += valid_examples.labels
    return LabelledData(task, examples, train, valid, adds, pool, cross_validates)


def _suits_cross_validation(session: Session, task: Task, examples: Examples, options: Options) -> bool:
    if session.run.saved is not None:  # a resumed run goes on as it began
        return session.run.saved.record.plan.method is not None
    budget = session.budget
    is_few = len(examples) < FEW_LABELS
    if is_few and session.classes:
        return True
    asks_for_plain_tuning = budget.steps or budget.epochs or options.lr or options.batch_size
    if count_offered(session, examples) < len(examples) and (asks_for_plain_tuning or not is_few):
        return False
    if not budget.minutes:
        return True
    # It reads every row and fits a probe to each fold, whatever the time.
    tokens = len(examples) * task.inputs(examples.rows[:: len(examples) // 100 + 1], options.truncate).costs.mean()
    probe_weights = len(task.settings.labels) * task.checkpoint.network.body.config.width
    flops = tokens * recipe_for(task, options).flops + PROBE_PASSES * probe_weights * (len(examples) + 1000)
    return bool(flops / session.flops < 60 * budget.minutes / 2)


def _note_unused(session: Session, task_name: str, base_name: str) -> None:
    flags = ["--unlabelled"] * (session.unlabelled is not None) + ["--classes"] * bool(session.classes)
    if flags and task_name != "classify":
        raise UserError(f"--unlabelled is for a classifier with one label a row, not for the task {task_name!r}.")
    if flags:
        log.warning(
            f"{base_name} is a classifier already, and adds only labelled rows to what it knows, so there is no use "
            f"for {' and '.join(flags)}. To learn from everything, give all of the labelled files to its base."
        )


def _starting_point(base: Checkpoint, session: Session, adds: bool, label_sep: str | None) -> Checkpoint:
    """`base` without the settings of another task, and without the columns that are ignored."""
    settings = base.settings if adds else base.settings.untuned()
    settings = replace(settings, label_sep=label_sep or settings.label_sep)
    codec = base.codec
    if not base.reads_text:
        ignored = ignored_columns(codec, session.table, session.ignore)
        settings = replace(settings, hidden_columns=hidden_columns(codec, settings, *ignored))
    if isinstance(codec, ColumnCodec):
        codec = codec.scrubbed(session.ignore)
    return replace(base, settings=settings, codec=codec)


def _read_valid(session: Session, task: Task) -> Examples | None:
    table, column = session.valid, task.settings.label_column
    if table is None:
        return None
    label = match_column(table, column) if column else column_of_classes(table, session.classes, ())
    reader = task.reader(table, [], (), label)
    examples = task.examples(
        table, reader, task.label_column(table, label, reader.columns, ()) if column or session.classes else None
    )
    task.check_labels(examples, strict=True)
    return examples


def _split(session: Session, task: Task, examples: Examples, valid: Examples | None) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the rows to train on and of those held out. The rows of `valid` count on from `examples`."""
    keys = list(map(task.split_key, examples.rows))
    if valid is None:
        distinct = len(set(map(tuple, keys)))
        share = min(max(250 / distinct, 0.05), 0.15, 2000 / distinct)  # 250 rows, but 5% to 15%, and at most 2,000
        held_out = hold_out(keys, task.strata(examples), share, session.seed)
        return np.flatnonzero(~held_out), np.flatnonzero(held_out)
    split = HashSplit(excluded={text_hash(task.split_key(row), 0) for row in valid.rows})
    train = np.flatnonzero(split.train_mask([text_hash(key, 0) for key in keys]))
    session.left_out_as_seen(split.num_excluded, len(train) > 1)
    return train, len(examples) + np.arange(len(valid))
