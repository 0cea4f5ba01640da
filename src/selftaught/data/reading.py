"""The one way in: paths, standard input and Python objects become a `Table`."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import TypeGuard

from ..errors import UserError
from .images.sources import files_table, folder_of, image_columns, is_image_name, resolve_images
from .readers.conll import read_conll
from .readers.delimited import read_delimited
from .readers.json_files import read_json
from .readers.memory import memory_table
from .readers.numpy_files import read_numpy
from .readers.source import Source
from .table import ReadOptions, Row, Table, counted, listed, name_key

FORMATS = ("txt", "csv", "tsv", "jsonl", "json", "parquet", "xlsx", "conll", "npy")
_ALIASES = {"text": "txt", "md": "txt", "tab": "tsv", "ndjson": "jsonl", "npz": "npy"}
_ALIASES |= dict.fromkeys(["xlsm", "xls"], "xlsx")
_ALIASES |= dict.fromkeys(["conllu", "iob", "iob2", "bio"], "conll")
_PATH = re.compile(r"\w\.\w+\Z|\w[/\\]|[/\\]\w")


def read(data: object, options: ReadOptions | None = None) -> Table:
    """Open and check `data`. A string is a path ("-" is standard input); a list holds rows, unless it names files."""
    if isinstance(data, Table):
        return data
    options = options or ReadOptions()
    if isinstance(data, str | os.PathLike):
        if not os.fspath(data):  # which Path takes for the current folder
            raise UserError("An empty string is not a path. Texts go in a list.")
        data = [Path(data)]
    elif isinstance(data, Iterator):
        data = list(data)
        refuse_file_names(data)  # the verb could not look without using them up
    if not _names_files(data):
        return replace(memory_table(data), options=options)
    if options.format is not None and _format_named(options.format) is None:
        raise UserError(f"--format {options.format} is unknown. Give one of {', '.join(FORMATS)}.")
    if (options.skip or 0) < 0:
        raise UserError("--skip takes the number of lines above the header, 0 or more.")
    return replace(_read_paths([Path(path) for path in data], options), options=options)


def as_paths(data: object) -> object:
    """For training, where even bare words cannot be meant as the texts if each is or looks like a file."""

    def is_path(name: object) -> bool:
        return isinstance(name, str) and (os.path.exists(name) or _has_extension(name))  # noqa: PTH110

    return list(map(Path, data)) if isinstance(data, list | tuple) and all(map(is_path, data)) else data


def refuse_file_names(data: object) -> None:
    """For a verb that answers each text of a list. The texts may be a stranger's, so they never open a file."""
    if _names_files(data) and all(isinstance(name, str) for name in data):
        raise UserError(
            f"Cannot tell texts from file names in {listed(list(map(str, data)), 3)}. "
            "Give files as pathlib.Path objects, or texts as {'text': [...]}."
        )


def _names_files(data: object) -> TypeGuard[Sequence[str | os.PathLike[str]]]:
    """Whether a list holds paths, of which some may be mistyped. A bare word is no path, whatever the disk holds."""
    if not isinstance(data, list | tuple) or not data or not all(isinstance(name, str | os.PathLike) for name in data):
        return False
    if not all(isinstance(name, str) for name in data):
        return True
    if not any(map(_PATH.search, data)):
        return False

    def exists(name: str) -> bool:
        return _PATH.search(name) is not None and os.path.exists(name)  # noqa: PTH110

    def is_word(name: str) -> bool:
        return re.fullmatch(r"\S+", name) is not None

    if all(is_word(name) and _has_extension(name) for name in data):
        return True
    return all(is_word(name) or _has_extension(name) or exists(name) for name in data) and any(map(exists, data))


def _has_extension(name: str) -> bool:
    return "://" not in name and (is_image_name(name) or _format_of(Path(name)) is not None)


def _read_paths(paths: list[Path], options: ReadOptions) -> Table:
    files: list[Path] = []
    skipped: list[Path] = []
    for path in paths:
        if os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises when a text is mistaken for a path
            wanted, others = _folder_files(path, options)
            files += wanted
            skipped += others
        elif str(path) == "-" or os.path.exists(path):  # noqa: PTH110 - as above
            files.append(path)
        else:
            remedy = "Check the path." if path.suffix[1:].isalnum() else "Check the path; texts go in a list."
            raise UserError(f"There is no file or folder {str(path)[:200]!r}. {remedy}")
    name = ", ".join(map(str, paths[:3]))
    if all(is_image_name(file) and file.is_file() for file in files):
        table = files_table(name, files, paths[0] if len(paths) == 1 and paths[0].is_dir() else None)
    else:
        parts = [_read_file(file, options) for file in files]
        table = parts[0] if len(parts) == 1 else join(name, parts)
    partitions = {file.parent.name for file in files if file.suffix == ".parquet" and "=" in file.parent.name}
    if len(partitions) > 1:
        table.notes.append(f"folder names such as {min(partitions)!r} were not read as a column")
    if skipped:
        table.notes.append(f"did not read {listed([file.name for file in skipped], 3)}")
    return table


def _read_file(path: Path, options: ReadOptions) -> Table:
    format = _format_named(options.format) if options.format else _format_of(path)
    if str(path) == "-":
        return _read_source(Source.copy_of("standard input", sys.stdin.buffer, options.encoding), format, options)
    if path.is_fifo():
        with path.open("rb") as pipe:
            return _read_source(Source.copy_of(str(path), pipe, options.encoding), format, options)
    if format is None and not _is_language_file(path):
        raise UserError(f"{path}: cannot tell the format from the name. Give --format {'|'.join(FORMATS)}.")
    return replace(_read_source(Source(str(path), path.absolute(), options.encoding), format, options), paths=[path])


def _read_source(source: Source, format: str | None, options: ReadOptions) -> Table:
    if format == "npy":
        return read_numpy(source)
    if format == "parquet":
        from .readers.parquet import read_parquet

        return read_parquet(source)
    if format == "xlsx":
        from .readers.excel import read_excel

        return read_excel(source, options)
    if format in ("json", "jsonl"):
        table = read_json(source, options, as_lines=format == "jsonl")
    elif format == "conll":
        table = read_conll(source, options)
    elif format in ("csv", "tsv") or options.delimiter:
        table = read_delimited(source, options, "\t" if format == "tsv" else ",")
    else:
        table = _read_lines(source, options)
    return replace(table, encoding=source.encoding)


def _read_lines(source: Source, options: ReadOptions) -> Table:
    def rows() -> Iterator[Row]:
        return zip(islice(source.lines(), options.skip, None))

    length = sum(block.count("\n", 0, -1) + 1 for block in source.blocks())
    table = Table(source.name, ["text"], rows, max(length - (options.skip or 0), 0), plain=True)
    tabs = [str(line).count("\t") for (line,) in islice(rows(), 20) if line]
    if len(tabs) > 1 and min(tabs) == max(tabs) > 0 and not options.format:
        table.notes.append("every line has tabs (--format tsv reads them as columns)")
    return table


def _format_named(name: str) -> str | None:
    name = name.lower().removesuffix(".gz").lstrip(".")
    return name if name in FORMATS else _ALIASES.get(name)


def _format_of(path: Path) -> str | None:
    return _format_named(Path(path.name.lower().removesuffix(".gz")).suffix)


def _is_language_file(path: Path) -> bool:
    """Aligned corpora are named by language or by side: train.en, train.ko, train.src."""
    return re.fullmatch(r".*\.([a-z]{2}|eng|kor|src|tgt|trg)(\.gz)?", path.name.lower()) is not None


def _folder_files(folder: Path, options: ReadOptions) -> tuple[list[Path], list[Path]]:
    """The files to read, with "part2" before "part10", and those skipped."""

    def is_hidden(file: Path) -> bool:
        return any(part.startswith((".", "~$", "__MACOSX")) for part in file.relative_to(folder).parts)

    entries = [entry for entry in folder.rglob("*") if not is_hidden(entry)]
    files = [entry for entry in entries if entry.is_file()]
    links = {entry for entry in entries if entry.is_symlink() and not entry.is_file()}  # not followed: they may loop
    models = {file.parent for file in files if file.name == "selftaught.json"}  # --out may lie among the data
    files = [file for file in files if file.parent not in models]
    files.sort(key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))
    wanted = [file for file in files if _format_of(file)]
    images = list(filter(is_image_name, files))
    if options.format is None and len(images) > len(wanted):
        wanted = images
    elif options.format:
        wanted = [file for file in files if _format_of(file) == _format_named(options.format)] or files
    if not wanted:
        raise UserError(f"{folder} holds no {', '.join(FORMATS)} or image file. For other names, give --format.")
    return wanted, sorted(links | (set(files) - set(wanted)))


def join(name: str, parts: list[Table]) -> Table:
    first = next((part for part in parts if len(part)), parts[0])
    parts = [_aligned(part, first) for part in parts]
    images = list(image_columns(first)) if len(set(map(folder_of, parts))) > 1 else []
    if images:
        parts = [resolve_images(part, images, allow_blanks=True) for part in parts]  # while each row's file is known
    notes = [f"{part.name}: {note}" for part in parts for note in part.notes]
    if len(notes) > 5:
        notes[5:] = [f"and {counted(len(notes) - 5, 'more note')}"]
    return Table(
        f"{name} ({len(parts):,} files)",
        first.columns,
        lambda: chain.from_iterable(part.rows() for part in parts),
        sum(map(len, parts)),
        paths=[path for part in parts for path in part.paths],
        plain=all(part.plain for part in parts),
        encoding=" and ".join(sorted({part.encoding for part in parts if part.encoding})) or None,
        notes=notes,
        types=first.types if all(part.types == first.types for part in parts) else {},
        joined=parts,
        image_column=first.image_column,
        delimiter=first.delimiter,
    )


def _aligned(part: Table, first: Table) -> Table:
    """`part` with its columns named and ordered like those of `first`."""
    if part.columns == first.columns or not len(part):
        return replace(part, columns=first.columns)
    keys = [name_key(column) for column in part.columns]
    if len(set(keys)) < len(keys) or sorted(keys) != sorted(map(name_key, first.columns)):
        raise UserError(
            f"{part.name} has the columns {listed(part.columns)}, but {first.name} has "
            f"{listed(first.columns)}. Name only files with the same columns, or pick one kind with --format."
        )
    order = [keys.index(name_key(column)) for column in first.columns]
    return replace(part, columns=first.columns, rows=lambda: ([row[i] for i in order] for row in part.rows()))
