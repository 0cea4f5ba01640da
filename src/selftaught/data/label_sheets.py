"""The sheets that `suggest` writes, read together with labelled files that have other columns."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import UserError
from .columns import is_label_name, is_sheet, label_column, match_column, text_columns
from .reading import join, read
from .table import ReadOptions, Row, Table, cell_text, listed


def holds_labels(file: Path) -> bool:
    """Whether replacing it could lose someone's labelling."""
    if not file.is_file() or not file.stat().st_size:
        return False
    try:
        table = read(file)
    except UserError:
        return True
    column = match_column(table, "label")
    return not is_sheet(table) or any(cell.strip() for cell in table.column(str(column)))


def read_with_sheets(data: object, options: ReadOptions, text: Sequence[str], label: str | None) -> Table:
    """As `read`. Sheets take the columns of the first file that is not one, or else of the first sheet."""
    if not isinstance(data, list) or len(data) < 2 or not all(isinstance(path, Path) for path in data):
        return read(data, options)
    if not any(path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".jsonl", ".parquet") for path in data):
        return read(data, options)
    parts = [read(path, options) for path in data]
    like = next((part for part in parts if not is_sheet(part)), parts[0])
    parts = [
        _conformed(part, like, text, label) if is_sheet(part) and part.columns != like.columns else part
        for part in parts
    ]
    return replace(join(", ".join(map(str, data[:3])), parts), options=options)


def _conformed(sheet: Table, like: Table, text: Sequence[str], label: str | None) -> Table:
    inputs = [column for column in like.columns if match_column(sheet, column) and not is_label_name(column)]
    if len(sheet.columns) == 3 and not inputs:  # of plain text, whose column may have another name
        inputs = text_columns(like, text, ignore=[label] if label else [])
    labels = label_column(like, label, text=inputs if len(inputs) < len(like.columns) and not label else ())
    sources = {column: match_column(sheet, column) for column in like.columns}
    own_label, row_number = match_column(sheet, "label"), match_column(sheet, "row")
    unmatched = [column for column in sheet.columns if column not in (*sources.values(), own_label, row_number)]
    if not any(source not in (None, own_label, row_number) for column, source in sources.items() if column != labels):
        if len(unmatched) != 1:
            raise UserError(
                f"{sheet.name} has the columns {listed(sheet.columns)}, but {like.name} has {listed(like.columns)}. "
                "Give the inputs the same names in both."
            )
        sources[text_columns(like, text, ignore=[labels])[0]] = unmatched[0]

    def conform(row: Row) -> Row:
        cells = dict(zip(sheet.columns, row, strict=True))
        conformed = {column: cells[source] if source else "" for column, source in sources.items()}
        if cell_text(cells[str(own_label)]).strip():
            conformed[labels] = cells[str(own_label)]
        return list(conformed.values())

    return replace(sheet, columns=like.columns, rows=lambda: map(conform, sheet.rows()), types={})
