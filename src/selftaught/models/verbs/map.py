"""`map`: a table's vectors, with what to show for each."""

import contextlib
from collections.abc import Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np

from ...checkpoints.checkpoint import Checkpoint
from ...console import log
from ...data.columns import find_column, label_column, match_column, merge_labels
from ...data.images.codec import ImageCodec
from ...data.table import Cells, Table, cell_text, name_key
from ...data.tabular.missing import blank_missing
from ...data.tabular.values import Spelling
from ...errors import UserError
from ...reports.map import MAX_COLOURS, MapPage, map_page, project
from ..inputs.readers import Columns, hidden_columns, ignored_columns, log_columns, reader_for

if TYPE_CHECKING:
    from ..encoder import Encoder

MAX_POINTS, SLOW_POINTS = 100_000, 5000


def _hidden_columns(checkpoint: Checkpoint, table: Table, ignore: Sequence[str]) -> list[str]:
    """Those that are ignored now, or were in training. The page is made to be passed on, so it holds none of them."""
    codec, settings = checkpoint.codec, checkpoint.settings
    unfitted = [name for name, reason in getattr(codec, "left_out", ()) if reason == "ignored"]
    label = name_key(settings.label_column or "")  # it may colour the map, unless it is ignored now
    names = [name for name in hidden_columns(codec, settings, *unfitted) if name_key(name) != label]
    names += [*checkpoint.record.request.get("ignore", ()), *ignored_columns(codec, table, ignore)]
    matches = [match_column(table, name) for name in names]
    return [column for column in matches if column]


def _captions(cells: Cells, headings: dict[str, str]) -> list[str]:
    rows = range(len(next(iter(cells.values()))))
    return ["\n".join(heading + cell_text(cells[name][row]) for name, heading in headings.items()) for row in rows]


def _as_scale(table: Table, column: str, labels: list[str]) -> np.ndarray | None:
    """The labels as numbers, if they are numbers and too many for a legend."""
    if len(set(labels)) <= MAX_COLOURS:
        return None
    parser = Spelling(table, table.sample()).numbers(column)
    values = parser(labels)
    return values if np.isfinite(values).any() and not parser.unread else None


def map_of(model: Encoder, table: Table, text: Columns, label: str | None, ignore: Sequence[str], seed: int) -> MapPage:
    if not len(table):
        raise UserError(f"{table.name} has no rows.")
    checkpoint = model.checkpoint
    label = label and find_column(table, label)
    reader = reader_for(checkpoint, table, text, ignore, label if checkpoint.reads_text else None)
    hidden = _hidden_columns(checkpoint, table, ignore)
    if label is None:
        with contextlib.suppress(UserError):  # a map needs no colours
            label = label_column(table, text=reader.columns, ignore=hidden, prefer=checkpoint.settings.label_column)
    log_columns(table, **{reader.role: reader.columns}, colour=[label] if label else [])

    of_images = isinstance(checkpoint.codec, ImageCodec)
    if checkpoint.reads_text or of_images:
        headings = {name: "" for name in reader.columns if name not in hidden}
    else:
        headings = {name: f"{name}: " for name in table.columns if name not in hidden}
    rows: list[Any] = []
    captions: list[str] = []
    labels: list[str] = []
    for _, cells in table.random_batches(MAX_POINTS, seed):
        rows.extend(reader.rows(cells))
        captions += _captions(cells, headings)
        labels += map(cell_text, cells[label]) if label else [""] * (len(rows) - len(labels))
    labels = merge_labels(blank_missing(labels))

    vectors = model.vectors(rows)
    if len(vectors) > SLOW_POINTS:
        log.info(f"Laying out {len(vectors):,} points")
    points, method = project(vectors, model.runtime.threads, seed % 2**32)  # scikit-learn's range
    count = f"{len(rows):,} of {len(table):,}" if len(rows) < len(table) else f"{len(rows):,}"
    remark = f"{count} {'images' if of_images else 'rows'} as {model.name} sees them, placed by {method}"
    remark += f" and coloured by {label}." if label else "."
    scale = _as_scale(table, label, labels) if label else None
    images = np.stack(rows) if of_images else None
    return map_page(f"Map of {PurePath(table.name).name}", remark, points, captions, labels, scale, images)
