"""`map`: a table's codes, with what to show for each."""

import contextlib
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from ..console import say
from ..data.columns import find_column, label_column, merge_labels
from ..data.image_codec import ImageCodec
from ..data.table import Table, cell_text
from ..data.values import Spelling
from ..errors import UserError
from ..reports.map import MOST_COLOURS, MapPage, map_page, project
from .inputs import Columns, announce, reader_for

MOST_POINTS = 100_000


def map_of(model: Any, table: Table, text: Columns, label: str | None, ignore: Sequence[str], seed: int) -> MapPage:
    if not len(table):
        raise UserError(f"{table.name} has no rows.")
    checkpoint, label = model.checkpoint, label and find_column(table, label)
    reader = reader_for(checkpoint, table, text, ignore, label if checkpoint.reads_text else None)
    if label is None:
        with contextlib.suppress(UserError):  # a map needs no colours
            label = label_column(table, text=reader.columns, ignore=ignore, prefer=checkpoint.settings.label_column)
    announce(table, **{reader.role: reader.columns}, colour=[label] if label else [])
    kept, done = np.random.default_rng(seed).permutation(len(table)) < MOST_POINTS, 0
    pictured = isinstance(checkpoint.codec, ImageCodec)
    rows, captions, labels = list[Any](), list[str](), list[str]()
    for whole in table.batches():
        places = np.flatnonzero(kept[done : (done := done + len(whole[table.columns[0]]))])
        batch = {name: [cells[place] for place in places] for name, cells in whole.items()}
        rows += list(reader.rows(batch)) if len(places) else []
        shown = reader.columns if checkpoint.reads_text or pictured else table.columns
        names = [""] * len(shown) if checkpoint.reads_text or pictured else [f"{name}: " for name in shown]
        for cells in zip(*(batch[name] for name in shown), strict=True):
            captions.append("\n".join(name + cell_text(cell) for name, cell in zip(names, cells, strict=True)))
        labels += map(cell_text, batch[label]) if label else [""] * len(places)
    numbers, labels = None, merge_labels(labels)
    if label and len(set(labels)) > MOST_COLOURS:
        parser = Spelling(table, table.sample()).numbers(label)
        numbers = values if np.isfinite(values := parser(labels)).any() and not parser.unread else None
    codes = model.embed_columns(rows)["embedding"]
    if len(codes) > 5000:
        say(f"Laying out {len(codes):,} points")
    points, method = project(codes, model.runtime.threads, seed)
    part = f"{len(codes):,}" + (f" of {len(table):,}" if len(codes) < len(table) else "")
    remark = f"{part} {'images' if pictured else 'rows'} as {model.name} sees them, placed by {method}"
    remark += f" and coloured by {label}." if label else "."
    return map_page(
        f"Map of {PurePath(table.name).name}",
        remark,
        points,
        captions,
        labels,
        numbers,
        np.stack(rows) if pictured else None,
    )
