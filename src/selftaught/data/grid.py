"""From a grid of cells, as a delimited file or a sheet holds it, to a table: titles, header, empty rows."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from statistics import median_high
from typing import Any

from selftaught.data.columns import is_number, is_usual_name
from selftaught.data.table import (
    ReadOptions,
    Row,
    Table,
    cell_text,
    check_width,
    column_names,
    counted,
    listed,
    name_key,
)
from selftaught.errors import UserError

SAMPLE_ROWS = 500
_MAX_TITLE_ROWS = 20
_GAPS = {"na", "n/a", "nan", "null", "none", "?", "-"}
_TOTAL = re.compile(r"(grand )?totals?:?|sum|합계|총계|총합")

Record = tuple[int, list[Any]]  # the line on which it starts, and its cells


def grid_table(name: str, records: Callable[[], Iterator[Record]], options: ReadOptions) -> Table:
    """Find the header, then check every row, so that a fault is reported before any work is done."""
    notes: list[str] = []
    sample = [(line, _texts(cells)) for line, cells in islice(records(), SAMPLE_ROWS)]
    guessing = options.header and options.skip is None
    titles = title_rows([cells for _, cells in sample]) if guessing else 0
    if skipped := [" ".join(cells).strip() for _, cells in sample[:titles] if any(cells)]:
        notes.append(f"skipped above the header: {listed(skipped, 3)} (--skip N overrides)")
    sample = [record for record in sample[titles:] if any(record[1])]
    if not sample:
        raise UserError(f"{name} has no rows{' after --skip' if options.skip else ''}.")
    (start, header), below = sample[0], [cells for _, cells in sample[1:]]
    check_width(name, len(header))
    if not options.header or (guessing and not _is_header(f"{name}, line {start}", header, below, notes)):
        header = [""] * max(len(cells) for _, cells in sample)
    else:
        start += 1
    width = len(header)

    def body(odd: Counter[str]) -> Iterator[list[Any]]:
        for line, cells in records():
            if line < start:
                continue
            first = cell_text(cells[0]).strip() if cells else ""
            if not first and not any(_texts(cells)):
                odd["skipped {}: empty"] += 1
            elif first == header[0] and width > 1 and _texts(cells) == header:
                odd["skipped {}: the header again"] += 1
            elif len(cells) == width:
                yield cells
            elif len(cells) < width:
                odd["{} with cells missing at the end"] += 1
                yield cells + [""] * (width - len(cells))
            elif any(_texts(cells[width:])):
                raise UserError(
                    f"{name}, line {line:,}: {len(cells)} cells, but the table has "
                    f"{counted(width, 'column')}. Put quotes around a cell that holds the delimiter, "
                    "or give --delimiter or --skip N."
                )
            else:
                yield cells[:width]

    odd: Counter[str] = Counter()
    unused = {place for place, cell in enumerate(header) if not cell}
    length, last = 0, []
    for last in body(odd):
        length += 1
        if unused:
            unused = {place for place in unused if not cell_text(last[place]).strip()}
    notes += [note.format(counted(count, "row")) for note, count in odd.items()]
    if _TOTAL.fullmatch(name_key(next(filter(None, _texts(last)), ""))):
        notes.append("the last row looks like a total and was kept")
    kept = [place for place in range(width) if place not in unused]

    def rows() -> Iterator[Row]:
        padded = body(Counter())
        return ([cells[place] for place in kept] for cells in padded) if unused else padded

    return Table(name, column_names(header[place] for place in kept), rows, length, notes=notes)


def title_rows(rows: Sequence[Sequence[str]]) -> int:
    """How many of the first rows are titles, notes or blank."""
    filled = [sum(map(bool, row)) for row in rows]
    if not any(filled):
        return 0
    usual = median_high([count for count in filled if count])
    left = min(next(place for place, cell in enumerate(row) if cell) for row in rows if any(row))
    top = next(place for place, count in enumerate(filled) if count)
    for place in range(top, min(top + _MAX_TITLE_ROWS, len(rows))):
        row = rows[place]
        if not filled[place]:
            continue
        if len(row) <= left or not row[left] or any(map(is_usual_name, row)):
            return place  # pandas leaves the first name blank, above its index
        gap_follows = 0 in filled[place : top + _MAX_TITLE_ROWS] and place + 1 < len(rows)
        lone = filled[place] == 1 and usual > 1
        remark = filled[place] == 2 and (row[left].endswith(":") or (usual > 2 and gap_follows))
        if not (lone or remark):
            return place
    return top


def _is_header(where: str, first: list[str], below: list[list[str]], notes: list[str]) -> bool:
    """Whether the first row names the columns, judged by how its cells compare with those below them."""
    below = [row for row in below if row != first]
    columns = [
        (cell, Counter(row[place] for row in below if place < len(row) and row[place]))
        for place, cell in enumerate(first)
        if cell and cell.casefold() not in _GAPS
    ]
    numeric = [cell for cell, values in columns if values and all(map(is_number, values))]
    if any(is_usual_name(cell) and cell not in values for cell, values in columns):
        return True
    if not all(map(is_number, numeric)):
        return True
    counting = [cell for cell, _ in columns] == [str(place) for place in range(len(columns))]
    if counting and len(numeric) < len(columns):
        return True  # the names that pandas gives to columns without any
    if any(cell in values for cell, values in columns):
        notes.append("no header, since the first row looks like the others (--skip 0 overrides)")
        return False
    # Where every value of a column recurs, a value seen only in the first row is its name.
    if any(values.total() >= 20 and min(values.values()) > 1 for _, values in columns):
        notes.append(f"took {listed(first, 3)} for the header (--no-header overrides)")
        return True
    if numeric or any(len(cell.split()) > 3 or cell[-1] in ".!?。" for cell, _ in columns):
        raise UserError(
            f"{where}: cannot tell whether {listed(first, 3)} is a header or data. "
            "Give --no-header if it is data, or --skip N with the number of lines above the header (0 for none)."
        )
    notes.append(f"took {listed(first, 3)} for the header (--no-header overrides)")
    return True


def _texts(cells: Row) -> list[str]:
    return [cell_text(cell).strip() for cell in cells]
