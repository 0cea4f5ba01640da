"""A list of classes with their descriptions, and the column that holds labels from it."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from ..console import log
from ..errors import UserError
from .columns import find_column, is_label_name, label_key
from .reading import read
from .table import ReadOptions, Table, cell_text, listed, name_key

_HEADER = re.compile(r"((class|label)[ _]?)?names?|class(es)?|labels?|category|intent|라벨|레이블|분류|이름")
_SHEETS = (".csv", ".xlsx", ".xls")


def read_classes(source: object) -> dict[str, str]:
    """From a file, a list of names or a dict → each name with its description, which may be empty"""
    name = "`classes`"
    lines: Iterable[Sequence[object]]
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        lines = _file_lines(Path(source))
    elif isinstance(source, Mapping):
        lines = source.items()
    elif isinstance(source, Iterable):
        lines = (cell_text(item).split("\t") for item in source)
    else:
        raise UserError("`classes` is a file, a list of names, or a dict from each name to a description.")
    classes: dict[str, tuple[str, str]] = {}
    for line in lines:
        label, *rest = (cell_text(cell).strip() for cell in line)
        description = " ".join(rest).strip()
        if description and not label:
            raise UserError(f"{name} has the description {listed([description])} with no class before it.")
        if label:
            spelling, earlier = classes.get(label_key(label), (label, ""))
            classes[label_key(label)] = spelling, f"{earlier} {description}".strip()
    if len(classes) < 2:
        raise UserError(f"{name} needs two classes or more: one on each line, then optionally a tab and a description.")
    return dict(classes.values())


def _file_lines(path: Path) -> list[Sequence[object]]:
    if path.suffix.lower() in _SHEETS:
        lines = list(read(path, ReadOptions(header=False)).rows())
    else:
        lines = [line.split("\t") for line in read(path, ReadOptions(format="txt")).column("text")]
    lines = [line for line in lines if any(cell_text(cell).strip() for cell in line)]
    has_header = bool(lines) and _HEADER.fullmatch(name_key(cell_text(lines[0][0])))
    if has_header:
        log.info(f"  took {listed([cell_text(lines[0][0])])} in {path} for a header, not a class")
    return lines[1:] if has_header else lines


def column_of_classes(table: Table, classes: Collection[str], ignore: Sequence[str]) -> str | None:
    """The column most of whose filled cells are among the classes, or else an empty one that is named as labels are."""
    if len(table.columns) < 2:
        return None
    ignored = {find_column(table, name) for name in ignore}
    columns = [column for column in table.columns if column not in ignored]
    keys = set(map(label_key, classes))

    def holds_classes(column: str) -> bool:
        cells = [label_key(cell_text(cell)) for cell in table.filled_sample(column)[column]]
        return 2 * sum(cell in keys for cell in cells) > sum(map(bool, cells))

    named = [column for column in columns if is_label_name(column)]
    found = list(filter(holds_classes, named)) or list(filter(holds_classes, columns))
    if len(found) > 1:
        raise UserError(f"{table.name}: the labels could be in {listed(found)}. Name their column with --label.")
    foreign = [column for column in named if table.filled_sample(column)[column]]
    if foreign and not found:
        raise UserError(
            f"{table.name}: {foreign[0]!r} seems to hold labels, but they are not among --classes. Spell them alike, "
            f"with any description after a tab; or give --label {foreign[0]} to learn both, or --ignore {foreign[0]}."
        )
    return next(iter(found or named), None)
