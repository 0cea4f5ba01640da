"""Streaming a row-by-row verb's results to a file, for a table of any size."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from .. import api
from ..console import log
from ..data.table import Cells, ReadOptions, Table, cell_text, counted, name_key
from ..errors import UserError
from .flags import READING, Flags, take
from .output import load_briefly

if TYPE_CHECKING:
    from ..models.any_model import AnyModel
    from ..models.inputs.readers import Results

    Batches = Iterator[tuple[Cells, Results]]

BATCH_ROWS, BATCH_IMAGES, BATCH_CHARACTERS = 4096, 512, 1 << 24
WORD_BATCH_ROWS = 256
LONGEST_REPEATED = 200  # characters of a cell that each word's line repeats


def write(
    name: str,
    verb: str,
    data: list[Path],
    out: Path | None,
    options: Flags,
    *,
    batch_rows: int = BATCH_ROWS,
    passes: int = 1,
    lines_for_lines: bool = False,
) -> None:
    """The network reads each token `passes` times. With `lines_for_lines`, plain text gives plain text."""
    table = _read(data, options)
    overwrite = take(options, "overwrite")
    batches = _results(name, verb, table, options, batch_rows, passes)
    _write(batches, table, out, bare=lines_for_lines and table.plain, **overwrite)


def write_words(name: str, data: list[Path], out: Path | None, options: Flags) -> None:
    table = _read(data, options)
    overwrite = take(options, "overwrite")
    _write(_word_lines(name, table, options), table, out, **overwrite)


def write_reconstructions(name: str, data: list[Path], out: Path | None, options: Flags) -> None:
    from ..data.images.sources import with_images
    from ..data.writers.images import write_images

    table = _read(data, options)
    overwrite = take(options, "overwrite")
    batches = _results(name, "reconstruct", table, options)
    column = with_images(table).image_column
    if column is None or getattr(api.load(name), "of_table", True):
        _write(batches, table, out, **overwrite)
        return
    images = (results["reconstruction"] for _, results in batches)
    write_images(out, images, table.column(column), table.paths, **overwrite)
    _log_written(table, out)


def write_suggestions(name: str, data: list[Path], count: int | None, out: Path | None, options: Flags) -> None:
    from ..data.images.sources import named_from
    from ..data.label_sheets import holds_labels
    from ..data.writing import open_writer

    table = _read(data, options)
    if out is not None and out.suffix.lower() in (".npy", ".txt"):
        raise UserError("`suggest` writes a table. End --out in .csv, .tsv, .xlsx, .jsonl or .parquet.")
    if out is not None and not options.get("overwrite") and holds_labels(out):
        raise UserError(f"{out} has labels in it. Give another --out, or --overwrite to replace it.")
    with open_writer(
        out, replace(table, length=min(len(table), count or len(table))), **take(options, "overwrite")
    ) as writer:
        sheet = _load(name, table, options, BATCH_ROWS, passes=1)[0].suggest(table, count, **options)
        inputs = {column: sheet.pop(column) for column in table.columns}
        if out is not None:
            inputs = {column: [named_from(cell, out.parent) for cell in cells] for column, cells in inputs.items()}
        writer.write(inputs, sheet)
    if out is not None:
        log.info(f"Wrote {counted(len(inputs[table.columns[0]]), 'row')} to {out}")
        if not options.get("recheck"):
            log.info("Next: fill in as many labels as you like, and give the file to `selftaught finetune`")


def _read(data: list[Path], options: Flags) -> Table:
    from ..data.reading import read

    table = read(data, ReadOptions(**take(options, *READING)))
    if not len(table):
        raise UserError(f"{table.name} has no rows.")
    return table


def _write(batches: Batches, table: Table, out: Path | None, bare: bool = False, overwrite: bool = False) -> None:
    """`batches` is lazy, so the model loads only once the place for its results is known to be sound."""
    from ..data.writing import open_writer

    with open_writer(out, table, bare=bare, overwrite=overwrite) as writer:
        for cells, results in batches:
            writer.write(cells, results)
    _log_written(table, out)


def _log_written(table: Table, out: Path | None) -> None:
    if out is not None:
        log.info(f"Wrote the results for {counted(len(table), 'image' if table.image_column else 'row')} to {out}")


def _load(name: str, table: Table, options: Flags, batch_rows: int, passes: int) -> tuple[AnyModel, int]:
    """The model, and how many rows to give it at once. Both suit the size of the job, as a sample shows it."""
    rows = [" ".join(map(cell_text, row)) for row in zip(*table.sample(32, 5000).values(), strict=True)]
    characters = len(table) * sum(map(len, rows)) / len(rows)
    sample = [row[:10_000].encode(errors="replace").decode() for row in rows]
    model = load_briefly(name, options, sample, passes * characters / max(sum(map(len, sample)), 1))
    fitting_rows = math.ceil(len(table) * BATCH_CHARACTERS / max(characters, 1))
    return model, min(BATCH_IMAGES if table.image_column else batch_rows, fitting_rows)


def _results(
    name: str, verb: str, table: Table, options: Flags, batch_rows: int = BATCH_ROWS, passes: int = 1
) -> Batches:
    model, batch_rows = _load(name, table, options, batch_rows, passes)
    getattr(model, verb)  # a model that it does not suit says which verbs do
    yield from model.stream(getattr(model, f"bind_{verb}")(table, **options), table, batch_rows)


def _word_lines(name: str, table: Table, options: Flags) -> Batches:
    """A line for each word, with the number of its row and that row's short cells."""
    model, batch_rows = _load(name, table, options, WORD_BATCH_ROWS, passes=1)
    if "tokenize" not in model.verbs:
        raise UserError(f"--words needs a model of text, and {name} is {model.noun}.")
    reader = model.reader(table, **take(options, "text", "ignore"))
    repeated = _short_columns(table, reader.columns)
    row_column = "row_2" if "row" in map(name_key, repeated) else "row"
    first_row = 1
    for cells, read in model.stream(lambda cells: {"rows": reader.rows(cells)}, table, batch_rows):
        for sequence_ids, lines in model.word_columns(read["rows"]):
            own_cells = {column: [cells[column][row] for row in sequence_ids] for column in repeated}
            yield {row_column: (first_row + sequence_ids).tolist()} | own_cells, lines
        first_row += len(read["rows"])


def _short_columns(table: Table, texts: Sequence[str]) -> list[str]:
    """Those that each word's line repeats, such as an ID. With a text on each, the file would grow as its square."""
    others = [column for column in table.columns if column not in texts]
    long = {
        column
        for row in chain.from_iterable(table.strings(others, 64))
        for column, cell in zip(others, row, strict=True)
        if len(cell) > LONGEST_REPEATED
    }
    for column in filter(long.__contains__, others):
        log.info(f"  {column!r} is too long to repeat for each word; `row` says which row a word is from")
    return [column for column in others if column not in long]
