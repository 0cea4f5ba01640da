"""A model that gives a vector for each row."""

from collections.abc import Callable, Iterator
from typing import Unpack

import numpy as np
import torch
from torch import Tensor

from ..console import progress
from ..data.names import column_list
from ..data.reading import read, refuse_file_names
from ..data.table import Cells, ReadOptions, Table
from ..errors import UserError
from ..options import Columns, Data, ReadKeywords, documented
from ..reports.map import MapPage
from ..training.seeds import check_seed
from .inputs.readers import (
    CHUNK_CHARACTERS,
    CHUNK_ROWS,
    Inputs,
    Reader,
    Results,
    RowFunction,
    Rows,
    chunks,
    inputs_for,
    log_columns,
    merge_results,
    reader_for,
)
from .inputs.unknown import tally_unknown
from .model import Model
from .verbs.map import map_of


class Encoder(Model):
    """A verb that works row by row is written once, as `bind_VERB(table, **options)`.

    That gives a function from a batch of the table's cells to columns of results. The verb's method collects those,
    and the command line writes them as they come.
    """

    @documented
    def embed(
        self,
        data: Data,
        *,
        text: Columns = None,
        ignore: Columns = (),
        truncate: bool = False,
        **reading: Unpack[ReadKeywords],
    ) -> np.ndarray:
        """A float32 vector for each row. A text longer than the window is read whole unless `truncate`."""
        results = self._collect(self.bind_embed, data, reading, text=text, ignore=ignore, truncate=truncate)
        return results["embedding"] if results else self.vectors([])

    def bind_embed(
        self, table: Table, *, text: Columns = None, ignore: Columns = (), truncate: bool = False
    ) -> RowFunction:
        reader = self.reader(table, text, ignore)
        return lambda cells: {"embedding": self.vectors(reader.rows(cells), truncate)}

    def vectors(self, rows: Rows, truncate: bool = False, normalize: bool = True) -> np.ndarray:
        """(rows, width) for rows that a reader has given. A head takes them without `normalize`."""
        if not len(rows):
            return np.zeros((0, self._network.body.config.width), np.float32)

        def run(chunk: Rows) -> Results:
            return {"embedding": self._read(inputs_for(chunk, self.checkpoint, truncate))}

        vectors = self._in_chunks(run, rows)["embedding"]
        if normalize and self.checkpoint.settings.normalize:
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors

    @documented
    def map(
        self,
        data: Data,
        *,
        text: Columns = None,
        label: str | None = None,
        ignore: Columns = (),
        seed: int = 0,
        **reading: Unpack[ReadKeywords],
    ) -> MapPage:
        """A page of the rows' vectors in two dimensions, coloured by the column `label`."""
        check_seed(seed)
        return map_of(self, read(data, ReadOptions.of(reading)), text, label, column_list(ignore), seed)

    @documented
    def suggest(
        self,
        data: Data,
        n: int | None = None,
        *,
        recheck: bool = False,
        text: Columns = None,
        label: str | None = None,
        ignore: Columns = (),
        seed: int = 0,
        **reading: Unpack[ReadKeywords],
    ) -> Cells:
        """The `n` rows most worth labelling, by default 100: their columns, `row` (from 1) and a blank `label`.

        A classifier chooses rows that it is unsure of, and any other model typical ones. With `recheck`, the labelled
        rows instead, the likeliest mistake first, with the `prediction` of a model that never saw their label.
        """
        from .verbs.suggest import check_count, to_label, to_recheck

        check_seed(seed)
        check_count(n, recheck)
        table = self._table(data, reading)
        if not len(table):
            raise UserError(f"{table.name} has no rows.")
        with self.runtime.active():
            return (to_recheck if recheck else to_label)(self, table, n, text, label, column_list(ignore), int(seed))

    def stream(
        self, function: RowFunction, table: Table, batch_rows: int = CHUNK_ROWS
    ) -> Iterator[tuple[Cells, Results]]:
        """Each batch of the table, with its results."""
        done = 0
        with progress("Working") as show, tally_unknown(self.name):
            for cells in table.batches(batch_rows):
                yield cells, function(cells)
                done += len(cells[table.columns[0]])
                show(done / len(table), f"{done:,} rows")

    def _collect(
        self, bind: Callable[..., RowFunction], data: Data, reading: ReadKeywords, **options: object
    ) -> Results:
        """The results for all of the data. If it has no rows, there are no columns either."""
        table = self._table(data, reading)
        if not len(table):
            return {}
        return merge_results((results for _, results in self.stream(bind(table, **options), table)), len(table))

    def _table(self, data: Data, reading: ReadKeywords) -> Table:
        if self.checkpoint.reads_text:
            refuse_file_names(data)
        return read(data, ReadOptions.of(reading))

    def reader(self, table: Table, text: Columns = None, ignore: Columns = ()) -> Reader:
        reader = reader_for(self.checkpoint, table, text, ignore)
        log_columns(table, **{reader.role: reader.columns})
        return reader

    def _in_chunks(self, run: Callable[[Rows], Results], rows: Rows, characters: int = CHUNK_CHARACTERS) -> Results:
        def results() -> Iterator[Results]:
            for part in chunks(rows, characters):
                yield run(rows[part])
                show(part.stop / len(rows), f"{part.stop:,} rows")

        with progress("Reading") as show, tally_unknown(self.name):
            return merge_results(results(), len(rows))

    def _read(self, inputs: Inputs) -> np.ndarray:
        return inputs.read(self._prepared(self._network.body), self.runtime)

    def _logits(self, name: str, inputs: Inputs) -> np.ndarray:
        """(units, outputs) of that head"""
        return self.head_logits(name, self._read(inputs)).numpy()

    def head_logits(self, name: str, vectors: Tensor | np.ndarray) -> Tensor:
        """(rows, width) → that head's logits, on the CPU"""
        if not len(vectors):
            return torch.zeros(0, self._network.head_configs[name].outputs)
        head = self._prepared(self._network.heads[name])
        return torch.as_tensor(self.runtime.map(head, [self.runtime.feed(vectors)])[0]).float().cpu()
