"""Rows with named columns, whatever they were read from."""

from __future__ import annotations

import ast
import contextlib
import json
import random
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import UserError

if TYPE_CHECKING:
    import pyarrow as pa

MAX_COLUMNS = 20_000
CHUNK_ROWS = 4096

Row = Sequence[object]
Cells = dict[str, list[Any]]  # a batch of rows, as a list for each column


@dataclass(frozen=True)
class ReadOptions:
    """Overrides for what the reader otherwise works out from the file."""

    encoding: str | None = None
    delimiter: str | None = None
    skip: int | None = None  # lines above the header; any value, 0 included, ends the search for it
    sheet: str | int | None = None
    format: str | None = None
    header: bool = True
    decimal: str | None = None  # "." or ",", which may be given as "point" or "comma"
    day_first: bool | None = None

    def __post_init__(self) -> None:
        mark = {"point": ".", "comma": ","}.get(self.decimal or "", self.decimal)
        if mark not in (None, ".", ","):
            raise UserError(f"--decimal cannot be {mark!r}. Choose from point, comma.")
        object.__setattr__(self, "decimal", mark)

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> ReadOptions:
        """From the keywords that a verb did not take itself."""
        unknown = keywords.keys() - cls.__dataclass_fields__.keys()
        if unknown:
            raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
        return cls(**keywords)


@dataclass(eq=False, repr=False)
class Table:
    """A checked source of rows that can be streamed any number of times."""

    name: str
    columns: list[str]
    rows: Callable[[], Iterable[Row]]  # starts a pass; every row has one cell per column
    length: int
    paths: list[Path] = field(default_factory=list)
    plain: bool = False  # lines of text, blank ones included, in one column named "text"
    encoding: str | None = None
    notes: list[str] = field(default_factory=list)  # what the reader left out or had to decide
    types: dict[str, pa.DataType] = field(default_factory=dict)  # where the source declares them
    joined: list[Table] = field(default_factory=list)
    delimiter: str | None = None
    image_column: str | None = None  # the column of images, if it has one
    options: ReadOptions = ReadOptions()

    def __post_init__(self) -> None:
        check_width(self.name, len(self.columns))

    def __len__(self) -> int:
        return self.length

    def __repr__(self) -> str:
        return f"<Table {self.describe()}>"

    @property
    def parts(self) -> list[Table]:
        """One table per file, with this table's columns."""
        return self.joined or [self]

    def batches(self, size: int = CHUNK_ROWS) -> Iterator[Cells]:
        """Every column, with cells as the source holds them."""
        for rows in self._chunks(size):
            yield self._by_column(rows)

    def strings(self, columns: Sequence[str], size: int = CHUNK_ROWS) -> Iterator[list[tuple[str, ...]]]:
        """The given columns as text, a tuple per row."""
        indices = [self.columns.index(column) for column in columns]
        for rows in self._chunks(size):
            cells = [[cell_text(row[index]) for row in rows] for index in indices]
            yield list(zip(*cells, strict=True)) if cells else [()] * len(rows)

    def sample(self, max_rows: int = 2000, max_scanned: int = 200_000) -> Cells:
        """Evenly spaced rows, since files are often sorted by label."""
        scanned = min(len(self), max_scanned)
        return self._by_column(list(islice(self.rows(), 0, scanned, scanned // max_rows + 1)))

    def filled_sample(self, column: str, max_rows: int = 2000) -> Cells:
        """As `sample`, but where few rows have anything in this column, of those rows alone."""
        sample = self.sample(max_rows)
        if sum(bool(cell_text(cell).strip()) for cell in sample[column]) > max_rows / 4:
            return sample
        index = self.columns.index(column)
        filled = [row for row in self.rows() if cell_text(row[index]).strip()]
        return self._by_column(filled[:: len(filled) // max_rows + 1])

    def random_batches(self, count: int, seed: int) -> Iterator[tuple[list[int], Cells]]:
        """At most `count` random rows, in their order, each batch with the rows' indices."""
        chosen = set(random.Random(seed).sample(range(len(self)), min(count, len(self))))
        start = 0
        for rows in self._chunks(CHUNK_ROWS):
            indices = [index for index in range(start, start + len(rows)) if index in chosen]
            if indices:
                yield indices, self._by_column([rows[index - start] for index in indices])
            start += len(rows)

    def head(self) -> Cells:
        """A few rows from the start, to see what kind of cell each column holds."""
        return self.sample(50, 50)

    def with_column(self, name: str, cells: Sequence[object]) -> Table:
        if len(cells) != len(self):
            raise UserError(f"There are {counted(len(self), 'row')} but {counted(len(cells), 'label')}.")

        def rows() -> Iterator[Row]:
            return ([*row, cell] for row, cell in zip(self.rows(), cells, strict=True))

        return replace(self, columns=[*self.columns, name], rows=rows, plain=False, joined=[])

    def column(self, name: str) -> list[str]:
        index = self.columns.index(name)
        return [cell_text(row[index]) for row in self.rows()]

    def summary(self) -> str:
        """The name and the size. It quotes nothing from the file, so it may be saved with a model."""
        if self.image_column:
            shape = counted(self.length, "image")
        elif self.plain:
            shape = counted(self.length, "line")
        else:
            shape = f"{counted(self.length, 'row')} × {counted(len(self.columns), 'column')}"
        encoding = f"{self.encoding}, " if self.encoding else ""
        return f"{self.name}: {encoding}{shape}"

    def describe(self) -> str:
        """One line that says what was read. It carries the notes, so commands must show it."""
        return "; ".join([self.summary(), *self.notes])

    def _by_column(self, rows: list[Row]) -> Cells:
        if not rows:
            return {column: [] for column in self.columns}
        return dict(zip(self.columns, map(list, zip(*rows, strict=True)), strict=True))

    def _chunks(self, size: int) -> Iterator[list[Row]]:
        rows = iter(self.rows())
        seen = 0
        while chunk := list(islice(rows, size)):
            seen += len(chunk)
            yield chunk
        if seen != self.length:
            raise UserError(f"{self.name} changed while it was being read. Run the command again.")


def cell_text(cell: object) -> str:
    """A cell as text. A missing value is empty, and 1.0 is "1" because one NaN turns integers into floats."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, float):
        return "" if cell != cell else str(cell).removesuffix(".0")
    if cell is None or type(cell).__name__ in ("NAType", "NaTType"):  # pandas' missing values
        return ""
    if isinstance(cell, list | tuple | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    if isinstance(cell, bytes):  # NumPy and some writers of Parquet store text so
        with contextlib.suppress(UnicodeError):
            return cell.decode()
    elif hasattr(cell, "tolist"):  # a NumPy scalar or array
        return cell_text(cell.tolist())
    return str(cell)


def unquoted(cell: Any) -> Any:
    """A list or a dict, also from an array or from its spelling in a CSV cell. Anything else is given back."""
    if isinstance(cell, str) and cell[:1] + cell[-1:] in ("[]", "{}"):
        for parse in (json.loads, ast.literal_eval):  # pandas writes Python's spelling
            with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(cell)
    if isinstance(cell, tuple):
        return list(cell)
    return cell.tolist() if getattr(cell, "ndim", 0) else cell


def name_key(name: str) -> str:
    """The form in which column names are compared."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def column_names(header: Iterable[object]) -> list[str]:
    """Distinct names: a missing one is "column3" by its position, and a repeated one gets "_2"."""
    names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        name = stem = cell_text(cell).strip() or f"column{position}"
        copies = 1
        while name in names:
            copies += 1
            name = f"{stem}_{copies}"
        names[name] = None
    return list(names)


def check_width(name: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise UserError(f"{name} has {width:,} columns; the limit is {MAX_COLUMNS:,}. Keep those you need.")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], max_shown: int = 12) -> str:
    """Names or cells, quoted and cut to fit a message."""
    shown = [repr(name if len(name) <= 40 else name[:39] + "…") for name in names[:max_shown]]
    return ", ".join(shown) + (f" and {len(names) - max_shown:,} more" if len(names) > max_shown else "")
