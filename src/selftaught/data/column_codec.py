"""A table's numbers, categories, dates and gaps as one float a cell, and back again."""

import datetime
import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from ..console import say
from ..errors import UserError
from .columns import find_column, is_id, label_key, match_column, merge_labels
from .table import Table, cell_text, listed
from .values import EPOCH, Parser, Spelling, is_gap, number, seconds

MOST_LEVELS, MOST_BINS = 200, 24
SAMPLED_CELLS, JUDGED_CELLS = 1_000_000, 300
DAY = 86_400
LIMIT = 1e6  # deviations; beyond this a value would overflow the squares of float32
_ZERO_LED = re.compile(r"0\d+")  # a code such as 007, where the zeros matter


@dataclass(frozen=True)
class Column:
    """A number or a date is stored in deviations from its centre, a category as its level's number, a gap as NaN."""

    name: str
    kind: str  # "number", "date" or "category"
    levels: tuple[str, ...] = ()  # commonest first; any other value is stored as one past the last
    centre: float = 0.0
    scale: float = 1.0
    decimals: int = 0  # of a date: 0 for whole days, 1 with times
    edges: tuple[float, ...] = ()  # the lowest and the highest value of each bin in turn, as stored

    def stored(self, values: np.ndarray) -> np.ndarray:
        return ((values - self.centre) / self.scale).clip(-LIMIT, LIMIT).astype(np.float32)

    def decode(self, stored: np.ndarray, extra_decimals: int = 0) -> list[Any]:
        gaps, stored = np.isnan(stored).tolist(), np.nan_to_num(stored.astype(np.float64))
        values: Any = stored * self.scale + self.centre
        if self.kind == "category":
            values = np.array([*self.levels, "(other)"], dtype=object)[stored.astype(int)].tolist()
        elif self.kind == "date":
            unit, moments = (1 if self.decimals else DAY), values.clip(-6e10, 2.5e11)
            moments = [EPOCH + datetime.timedelta(seconds=one) for one in (np.round(moments / unit) * unit).tolist()]
            values = moments if self.decimals else [moment.date() for moment in moments]
        else:
            values = (np.round(values, self.decimals + extra_decimals) + 0.0).tolist()
            values = values if self.decimals + extra_decimals else list(map(int, values))
        return [None if gap else value for gap, value in zip(gaps, values, strict=True)]


def _bins(stored: np.ndarray) -> tuple[float, ...]:
    """About equally full, with a bin of its own for any value that is common, such as an amount of 0."""
    values, counts = np.unique(stored, return_counts=True)
    opens = np.ones(len(values), dtype=bool)
    if len(values) > MOST_BINS:
        common = counts > len(stored) / MOST_BINS
        rest = np.where(common, 0, counts)
        quantile = (np.cumsum(rest) - rest) * (MOST_BINS - common.sum()) // max(rest.sum(), 1)
        opens[1:] = (np.diff(quantile) > 0) | common[1:] | common[:-1]
    starts = np.flatnonzero(opens)
    return tuple(np.column_stack([values[starts], values[np.append(starts[1:], len(values)) - 1]]).ravel().tolist())


def _measured(name: str, kind: str, values: np.ndarray) -> Column:
    # The scale leaves out the furthest values, so that one stray cannot flatten all the rest.
    inner = values.clip(*np.quantile(values, [0.002, 0.998], method="nearest"))
    centre, scale = float(inner.mean()), float(inner.std() or values.std() or 1)
    if kind == "date":
        decimals = int((values % DAY).any())
    else:
        finest = max(int(np.ceil(-np.log10(scale))) + 5, 0)
        decimals = next(
            (
                count
                for count in range(finest)
                if np.abs(values[:2000].round(count) - values[:2000]).max() < 1e-7 * scale
            ),
            finest,
        )
    stored = Column(name, kind, (), centre, scale).stored(values)
    return Column(name, kind, (), centre, scale, decimals, _bins(stored))


def _level(cell: Any) -> str:
    """The form in which categories are compared; empty for a gap."""
    key = label_key(cell_text(cell))
    return "" if is_gap(key) and key != "none" else key  # among categories, "none" is an answer


def _fit_column(name: str, spelling: Spelling, categorical: bool) -> Column | str:
    """The column, or why it is left out."""
    cells = spelling.sample[name]
    judged = [cell for cell in cells[:: len(cells) // JUDGED_CELLS + 1] if not is_gap(cell)]
    judged = judged or [cell for cell in cells if not is_gap(cell)][:JUDGED_CELLS]
    if not judged:
        return "empty"

    def mostly(read: Callable[[Any], float]) -> bool:
        misses = (cell for cell in judged if math.isnan(read(cell)))
        return next(islice(misses, len(judged) // 10, None), None) is None

    coded = any(
        isinstance(cell, bool) or (isinstance(cell, str) and _ZERO_LED.fullmatch(cell.strip())) for cell in judged
    )
    if not categorical and not coded and any(mostly(partial(number, decimal=mark)) for mark in ".,"):
        values = spelling.numbers(name)(cells)
        values = values[~np.isnan(values)]
        unique = len(values) > 10 and not (values % 1).any() and len(np.unique(values)) == len(values)
        counter = unique and np.ptp(values) < 1.02 * len(spelling.table)
        if counter or (is_id(name) and not (values % 1).any() and len(np.unique(values)) > MOST_BINS):
            return "an ID"
        return _measured(name, "number", values) if len(values) else "empty"
    if not categorical and mostly(lambda cell: seconds(cell_text(cell), False)):
        values = spelling.dates(name)(cells)
        return _measured(name, "date", values[~np.isnan(values)])
    texts = list(map(cell_text, cells))
    present = {text for text in set(texts) if _level(text)}
    merged = Counter(merge_labels([text for text in texts if text in present]))
    levels = sorted(merged, key=lambda level: (-merged[level], label_key(level)))
    if not categorical and len(levels) > max(0.5 * merged.total(), 10):
        return "free text" if np.mean([" " in level for level in levels]) > 0.5 else "an ID"
    common = [level for level in levels[:MOST_LEVELS] if merged[level] > 1 or len(levels) <= 20]
    return Column(name, "category", tuple(common or levels[:MOST_LEVELS]))


@dataclass(frozen=True)
class ColumnCodec:
    columns: tuple[Column, ...]
    left_out: tuple[tuple[str, str], ...] = ()  # with the reason

    @classmethod
    def fit(cls, table: Table, ignore: Sequence[str], categorical: Sequence[str]) -> "ColumnCodec":
        if table.plain:
            raise UserError(f"{table.name} is lines of text. Give a table or images, or use `train bert` for text.")
        ignored, forced = ({find_column(table, name) for name in names} for names in (ignore, categorical))
        spelling = Spelling(table, table.sample(max(SAMPLED_CELLS // len(table.columns), 2000), len(table)))
        found = {
            name: "ignored" if name in ignored else _fit_column(name, spelling, name in forced)
            for name in table.columns
        }
        columns = tuple(one for one in found.values() if isinstance(one, Column))
        if not columns:
            raise UserError(f"{table.name}: none of {listed(table.columns)} holds numbers, dates or categories.")
        return cls(columns, tuple((name, reason) for name, reason in found.items() if isinstance(reason, str)))

    @classmethod
    def of(cls, columns: Sequence[dict[str, Any]], left_out: Any) -> "ColumnCodec":
        fields: Any = (
            {key: tuple(one) if isinstance(one, list) else one for key, one in own.items()} for own in columns
        )
        return cls(tuple(Column(**own) for own in fields), tuple(map(tuple, left_out)))

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def shape(self) -> tuple[int]:
        return (len(self.columns),)

    def describe(self) -> list[str]:
        kinds = {"numbers": "number", "categories": "category", "dates": "date"}
        groups = {noun: [one.name for one in self.columns if one.kind == kind] for noun, kind in kinds.items()}
        lines = [f"{noun}: {listed(names)}" for noun, names in groups.items() if names]
        left_out = ", ".join(f"{name!r} ({reason})" for name, reason in self.left_out[:12])
        return lines + [f"left out: {left_out}{' and more' * (len(self.left_out) > 12)}"] * bool(left_out)

    def never_labels(self, table: Table) -> list[str]:
        """The columns that it reads, unless there is no other."""
        own = list(filter(None, (match_column(table, name) for name in self.names)))
        return own if len(own) < len(table.columns) else []

    def reader(self, table: Table, without: Sequence[str] = ()) -> tuple[list[str], Callable[[dict[str, list]], Any]]:
        """The table's names for its columns, and the way to encode a batch. Those in `without` become gaps."""
        hidden = {match_column(table, name) or name for name in without}
        sources = [match_column(table, name) or name for name in self.names]
        if table.columns == [f"column{place + 1}" for place in range(len(self.columns))] and set(sources) - {
            *table.columns
        }:
            sources = table.columns  # an array has no names
        if missing := [name for name in sources if name not in table.columns and name not in hidden]:
            raise UserError(f"{table.name} lacks {listed(missing)}, which the model reads. Add them, blank if need be.")
        spelling = Spelling(table, table.sample(5000))
        parsers = [
            None if name in hidden else _parser(one, name, spelling)
            for one, name in zip(self.columns, sources, strict=True)
        ]

        def encode(batch: dict[str, list]) -> np.ndarray:
            rows = np.full((len(batch[table.columns[0]]), len(sources)), np.nan, np.float32)
            for place, (column, name, parser) in enumerate(zip(self.columns, sources, parsers, strict=True)):
                if parser is not None:
                    told, rows[:, place] = parser.unread, column.stored(parser(batch[name]))
                    if parser.unread and not told and column.kind != "category":
                        say(f"  {name!r}: {listed([parser.example])} is no {column.kind}; such cells are read as gaps")
            return rows

        return [name for name in sources if name not in hidden], encode

    def decode(self, rows: np.ndarray, extra_decimals: int = 0) -> dict[str, list[Any]]:
        return {one.name: one.decode(rows[:, place], extra_decimals) for place, one in enumerate(self.columns)}

    def flat(self, rows: np.ndarray) -> np.ndarray:
        """For a linear model: a gap is the centre, and a category is a mark for each level."""
        parts = [
            rows[:, [place]] == np.arange(len(one.levels)) if one.levels else np.nan_to_num(rows[:, [place]])
            for place, one in enumerate(self.columns)
        ]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def show(self, row: np.ndarray) -> str:
        return ", ".join(f"{name} {cells[0]}" for name, cells in self.decode(row[None]).items() if cells[0] is not None)


def _parser(column: Column, name: str, spelling: Spelling) -> Parser:
    if column.kind != "category":
        return spelling.numbers(name) if column.kind == "number" else spelling.dates(name)
    places = {_level(level): float(place) for place, level in enumerate(column.levels)} | {"": np.nan}
    return Parser(lambda cell: places.get(_level(cell), len(column.levels)))
