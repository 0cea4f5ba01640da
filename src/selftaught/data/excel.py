"""One sheet of an Excel workbook."""

from __future__ import annotations

import fnmatch
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from ..errors import UserError
from .grid import Record, grid_table
from .source import Source
from .table import ReadOptions, Table, listed, name_key

MAX_WORKBOOK = 2**30  # bytes, unpacked; a sheet is held in memory
MAX_CELLS = 20_000_000

_FILLED_CELL = re.compile(rb' r="([A-Z]{1,3})(\d{1,9})"[^<>/]*>')


def read_excel(source: Source, options: ReadOptions) -> Table:
    source = source.unpacked()
    try:
        _check_size(source)
        with source.path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=False)
                for name in _candidates(source.name, book, options)
            }
    except (zipfile.BadZipFile, zlib.error, CalamineError):
        raise UserError(
            f"{source.name} is not an .xlsx workbook, or is damaged or has a password. "
            "Save it again, or give its --format."
        ) from None
    # A cover or a sheet of notes is smaller than the data.
    name = max(sheets, key=lambda name: sheets[name].height * sheets[name].width)
    cells = sheets[name].to_python(skip_empty_area=False)
    skip = options.skip or 0

    def records() -> Iterator[Record]:
        return ((line, [_value(cell) for cell in row]) for line, row in enumerate(cells[skip:], skip + 1))

    table = grid_table(source.name, records, options)
    if others := [other for other, sheet in sheets.items() if other != name and sheet.height]:
        table.notes.append(f"read the largest sheet, {name!r}, and not {listed(others)} (--sheet overrides)")
    return table


def _check_size(source: Source) -> None:
    """Calamine allocates the whole rectangle around a sheet's values, and aborts the process if it cannot."""
    with zipfile.ZipFile(source.path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK:
            raise UserError(f"{source.name} unpacks to more than the limit of 1 GB. Save it as CSV.")
        for member in fnmatch.filter(archive.namelist(), "xl/worksheets/*.xml"):
            width = height = 0
            with archive.open(member) as sheet:
                while block := sheet.read(2**22):
                    if cells := _FILLED_CELL.findall(block):
                        width = max(width, *map(_column_number, {letters for letters, _ in cells}))
                        height = max(height, int(cells[-1][1]))
            if width * height > MAX_CELLS:
                raise UserError(
                    f"{source.name}: a sheet spans {height:,} rows × {width:,} columns; the limit is "
                    f"{MAX_CELLS:,} cells. Delete stray cells far from the table, or save it as CSV."
                )


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters)))


def _candidates(file: str, book: CalamineWorkbook, options: ReadOptions) -> list[str]:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if not names:
        raise UserError(f"{file} has no sheet of cells.")
    if options.sheet is None:
        return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible] or names
    known = {str(number): name for number, name in enumerate(names, 1)} | {name_key(n): n for n in names}
    if (key := name_key(str(options.sheet))) not in known:
        raise UserError(f"{file} has no sheet {options.sheet!r}. Give --sheet one of {listed(names)}.")
    return [known[key]]


def _value(cell: Any) -> Any:
    # A workbook stores every number as a float.
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53 else cell
