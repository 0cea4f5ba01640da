"""`suggest`: a sheet of the rows most worth labelling, or of the labels most worth a second look."""

from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import softmax

from ...console import log, progress
from ...data.columns import find_column, label_key, match_column, merge_labels
from ...data.images.sources import with_images
from ...data.table import Cells, Table, cell_text, counted
from ...data.tabular.codec import ColumnCodec
from ...data.tabular.missing import blank_missing
from ...data.writing import result_names
from ...errors import UserError
from ...few_labels.acquisition import typical_rows, uncertain_rows
from ...few_labels.labels import Labels, name_as_text
from ...few_labels.statistics import row_codes
from ...few_labels.views import DenseView, View, WordView, stack
from ...metrics.baselines import PlainFeatures
from ...options import Columns
from ..inputs.protocol import Row
from ..inputs.readers import log_columns, reader_for
from ..inputs.unknown import tally_unknown
from ..tasks.classify import Classify

if TYPE_CHECKING:
    from ..encoder import Encoder

DEFAULT_COUNT = 100
MAX_COUNT = 5000
MAX_CANDIDATES = 40_000  # of a larger table, a random part is looked at
MAX_CANDIDATE_TOKENS = 3_500_000
MIN_RECHECKED = 10
MAX_RECHECKED_CELLS = 20_000_000  # rows × classes


def check_count(count: object, recheck: bool) -> None:
    if count is not None and (not isinstance(count, Integral) or isinstance(count, bool) or int(count) < 1):
        raise UserError(f"-n must be a whole number, 1 or more, not {count!r}.")
    if isinstance(count, Integral) and int(count) > MAX_COUNT and not recheck:
        raise UserError(f"-n must be at most {MAX_COUNT:,}. Beyond that, random rows do as well.")


def _sheet(table: Table, rows: Sequence[int], results: Cells) -> Cells:
    """These rows of the table, with their numbers and the results."""
    wanted = set(rows)
    found = {index: row for index, row in enumerate(table.rows()) if index in wanted}
    cells = {column: [found[row][index] for row in rows] for index, column in enumerate(table.columns)}
    results = {"row": [row + 1 for row in rows]} | results
    return cells | {name: results[result] for result, name in result_names(table.columns, results).items()}


def to_label(
    model: Encoder, table: Table, count: int | None, text: Columns, label: str | None, ignore: Columns, seed: int
) -> Cells:
    checkpoint = model.checkpoint
    task = Classify(checkpoint)
    count = count or DEFAULT_COUNT
    if not checkpoint.reads_text:
        table = with_images(table)
    column = find_column(table, label) if label else match_column(table, "label")
    column = column or match_column(table, checkpoint.settings.label_column or "")
    reader = reader_for(checkpoint, table, text, ignore, column)
    log_columns(table, **{reader.role: reader.columns})
    tokens = task.inputs(reader.rows(table.sample(100)), truncate=False).costs.mean()
    limit = max(min(MAX_CANDIDATES, int(MAX_CANDIDATE_TOKENS / tokens)), 4 * count)
    if len(table) > limit:
        log.info(f"  it chooses among a random {limit:,} of the rows")
    indices: list[int] = []
    codes, vectors, usable, has_label = [], [], [], []
    with progress("Reading") as show, tally_unknown(model.name):
        for batch_indices, cells in table.random_batches(limit, seed):
            rows = reader.rows(cells)
            indices += batch_indices
            codes.append(row_codes(map(task.split_key, rows)))
            vectors.append(model.vectors(rows, normalize=False))
            usable.append(~task.is_blank(rows))
            has_label += [bool(cell_text(cell).strip()) for cell in cells[column]] if column else [False] * len(rows)
            show(len(indices) / min(len(table), limit), f"{len(indices):,} rows")
    all_codes, is_usable = np.concatenate(codes), np.concatenate(usable)
    labelled_codes = all_codes[has_label]
    if np.all(has_label, where=is_usable):
        log.warning(
            f"  every row has a label in {column!r}, so it chooses as if none had. To check them, use --recheck"
        )
        labelled_codes = labelled_codes[:0]
    is_labelled = np.isin(all_codes, np.append(labelled_codes, checkpoint.statistics.get("labelled", [])))
    distinct = np.sort(np.flatnonzero(is_usable)[np.unique(all_codes[is_usable], return_index=True)[1]])
    candidates = distinct[~is_labelled[distinct]]
    if not len(candidates):
        raise UserError(f"{table.name} has no row that is neither blank nor labelled already.")
    if len(candidates) < count:
        log.info(f"  there are only {counted(len(candidates), 'distinct row')} to label")
    all_vectors = np.concatenate(vectors)
    if checkpoint.settings.task == "classify":
        probabilities = softmax(model.head_logits(str(task.head), all_vectors[candidates]).numpy(), axis=1)
        chosen = candidates[uncertain_rows(all_vectors[candidates], probabilities, count, seed)]
    else:
        chosen = distinct[typical_rows(all_vectors[distinct], is_labelled[distinct], count, seed)]
    sheet = _sheet(table, [indices[row] for row in chosen], {})
    return sheet | {match_column(table, "label") or "label": [""] * len(chosen)}


def to_recheck(
    model: Encoder, table: Table, count: int | None, text: Columns, label: str | None, ignore: Sequence[str], seed: int
) -> Cells:
    """Each row is judged by probes that never saw its label, on the model's vectors and on plain features."""
    checkpoint = model.checkpoint
    if checkpoint.settings.task not in (None, "classify"):
        raise UserError(f"--recheck is for classes, one to a row, and {model.name} is {model.noun}. Give its base.")
    task = Classify(checkpoint)
    label = label or match_column(table, checkpoint.settings.label_column or "")
    if not checkpoint.reads_text:
        label = task.label_column(table, label, [] if label else checkpoint.array_codec.feature_columns(table), ignore)
    reader = reader_for(checkpoint, table, text, ignore, label)
    column = task.label_column(table, label, reader.columns, ignore) or ""
    log_columns(table, **{reader.role: reader.columns}, label=[column])
    every_row = [row for cells in table.batches() for row in reader.rows(cells)]
    every_label = merge_labels(blank_missing(table.column(column), checkpoint.settings.labels))
    indices = np.flatnonzero(np.array(list(map(bool, every_label))) & ~task.is_blank(every_row))
    rows = [every_row[index] for index in indices]
    names, truth = np.unique([every_label[index] for index in indices], return_inverse=True)
    codes = row_codes(map(task.split_key, rows))
    if len(set(codes)) < MIN_RECHECKED or not 2 <= len(names) <= 0.8 * len(rows):
        raise UserError(
            f"{table.name} has {counted(len(names), 'label')} in {counted(len(rows), 'row')}. "
            f"--recheck needs two classes or more that repeat, and {MIN_RECHECKED} distinct rows."
        )
    if len(rows) * len(names) > MAX_RECHECKED_CELLS:
        most = MAX_RECHECKED_CELLS // len(names)
        raise UserError(
            f"With {len(names):,} classes, --recheck takes at most {most:,} rows. Give it a part at a time."
        )
    probabilities = _out_of_fold(model, rows, codes, truth, names.tolist(), seed)
    own = probabilities[np.arange(len(truth)), truth]
    order = np.argsort(own, kind="stable")[:count]
    spellings = {label_key(name): cell for name, cell in zip(table.column(column), _cells(table, column), strict=True)}
    results = {
        "prediction": [spellings[label_key(name)] for name in names[probabilities[order].argmax(1)]],
        "probability": probabilities[order].max(1).round(4).tolist(),
        "label_probability": own[order].round(4).tolist(),
    }
    return _sheet(table, indices[order].tolist(), results)


def _cells(table: Table, column: str) -> list[object]:
    return [cell for cells in table.batches() for cell in cells[column]]


def _out_of_fold(
    model: Encoder, rows: list[Row], codes: np.ndarray, truth: np.ndarray, names: list[str], seed: int
) -> np.ndarray:
    """(rows, classes) probabilities"""
    checkpoint = model.checkpoint
    classes = truth.tolist()
    if checkpoint.reads_text and len(rows[0]) == 1:
        named = {index: text for index, name in enumerate(names) if (text := name_as_text(name))}
        rows = [*rows, *zip(named.values())]
        classes += named
    labels = Labels.of(np.array(classes), len(names), codes)
    views: list[View] = [DenseView(model.vectors(rows))]
    if checkpoint.reads_text:
        plain = PlainFeatures(rows)
        views += [DenseView(plain.lsa), WordView(plain.raw)]
    elif isinstance(checkpoint.codec, ColumnCodec):
        views.append(DenseView(checkpoint.codec.flat(np.stack(rows))))
    probabilities = softmax(stack(views, labels, labels.folds(seed))[1].astype(float), axis=1)
    # Nothing is known of a class without its only row, so that row is not to be taken for the likeliest mistake.
    alone = np.flatnonzero(~labels.is_learnable[: len(truth)])
    probabilities[alone, truth[alone]] = 1 / len(names)
    return probabilities / probabilities.sum(1, keepdims=True)
