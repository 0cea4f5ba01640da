"""The one way out: results beside the input's columns, in a file that appears only when it is complete."""

import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path

from ..errors import UserError
from .table import Cells, Table, name_key
from .writers import sinks

EXTENSIONS = (".csv", ".tsv", ".xlsx", ".jsonl", ".parquet", ".npy", ".txt")


class Writer:
    """Takes each batch of input rows with its results."""

    def __init__(self, sink: sinks.Sink, table: Table, name: str) -> None:
        self._sink = sink
        self._columns = table.columns
        self._name = name
        self._result_names: dict[str, str] | None = None  # chosen at the first batch

    def write(self, rows: Cells, results: Mapping[str, sinks.Values]) -> None:
        """`results` has a value per row under each name, or a vector per row in a 2-D array."""
        if len({len(cells) for cells in (*rows.values(), *results.values())}) > 1:
            raise ValueError("every column of a batch must have one value per row")
        if self._result_names is None:
            self._result_names = result_names(self._columns, results)
        with file_errors(self._name):
            self._sink.write(rows, {self._result_names[name]: cells for name, cells in results.items()})

    def ensure_header(self) -> None:
        if self._result_names is None:
            self.write({column: [] for column in self._columns}, {})


@contextmanager
def open_writer(out: Path | None, table: Table, *, overwrite: bool = False, bare: bool = False) -> Iterator[Writer]:
    """Write to `out` in the format of its extension, or to standard output. Faults are found on entry.

    With `bare`, standard output gets only the results, as a .txt file does.
    """
    if out is None or str(out) == "-":
        writer = Writer(sinks.Lines(sys.stdout, inputs=not bare), table, "standard output")
        yield writer
        writer.ensure_header()
        return
    out = Path(out)
    with file_errors(out):
        if out.is_dir():
            raise UserError(f"{out} is a folder. Give --out a file name, such as {out / 'results.csv'}.")
        if out.suffix.lower() not in EXTENSIONS:
            raise UserError(f"{out}: cannot tell the format from the name. End it in {', '.join(EXTENSIONS)}.")
        refuse_input(out, table.paths, overwrite)
    with whole_file(out) as scratch, closing(sinks.open_sink(out, scratch, table)) as sink:
        writer = Writer(sink, table, str(out))
        yield writer
        writer.ensure_header()
        with file_errors(out):
            sink.finish()


@contextmanager
def scratch_beside(out: Path) -> Iterator[Path]:
    """Yields a path from which a rename reaches `out`. Whatever is left there is then deleted."""
    with file_errors(out):
        parent = out.resolve().parent
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".selftaught-", dir=parent) as folder:
            yield Path(folder) / "result"


@contextmanager
def whole_file(out: Path) -> Iterator[Path]:
    """Yields a scratch path for a file or a folder, which then becomes `out` or, if that is a folder, joins it."""
    with scratch_beside(out) as scratch:
        yield scratch
        move(scratch, out.resolve())  # through a link, not over it


def move(source: Path, target: Path, last: Collection[str] = ()) -> None:
    """A folder that meets a folder joins it file by file, ending with those named in `last`."""
    if not (source.is_dir() and target.is_dir()):
        source.replace(target)
        return
    files = [file for file in source.rglob("*") if file.is_file()]
    for file in sorted(files, key=lambda file: str(file.relative_to(source)) in last):
        destination = target / file.relative_to(source)
        destination.parent.mkdir(parents=True, exist_ok=True)
        file.replace(destination)


def refuse_filled(out: Path, overwrite: bool) -> None:
    if out.exists() and (not out.is_dir() or (any(out.iterdir()) and not overwrite)):
        raise UserError(f"{out} exists already. Give a new folder, or --overwrite to replace files in it.")


def refuse_input(out: Path, inputs: Sequence[Path], overwrite: bool) -> None:
    if not out.exists():
        return
    if any(path.exists() and out.samefile(path) for path in inputs) and not overwrite:
        raise UserError(f"{out} is an input file. Give another --out, or --overwrite to replace it.")
    if not out.is_file():
        raise UserError(f"{out} is not an ordinary file. Give another --out.")
    out.open("ab").close()  # fails if it is read-only, or open in Excel


def result_names(columns: list[str], results: Mapping[str, sinks.Values]) -> dict[str, str]:
    """Names that no input column has, even in another case or once a vector is spread over columns."""
    taken = set(map(name_key, columns))
    names = {}
    for result, cells in results.items():
        separator = "" if sinks.is_matrix(cells) else "_"
        for copy in count(1):
            name = result if copy == 1 else f"{result}{separator}{copy}"
            keys = set(map(name_key, [name, *sinks.flat_names({name: cells})]))
            if taken.isdisjoint(keys):
                break
        taken |= keys
        names[result] = name
    return names


@contextmanager
def file_errors(name: Path | str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # `| head` is not a mistake; the command line ends quietly
        raise
    except OSError as error:
        reason = error.strerror or error
        raise UserError(f"Cannot write {name}: {reason}. Mend that, or give another --out.") from None
