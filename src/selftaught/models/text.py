"""What every model of text offers: its subwords, and a vector for each row."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..console import progress, say
from ..data.columns import text_or_pair_columns
from ..data.packing import fill
from ..data.reading import read
from ..data.table import ReadOptions, Table, listed
from ..nn import pool
from .model import Model
from .passages import Passages, Row

Columns = str | Sequence[str] | None
CPU_BATCH, GPU_BATCH = 384, 65_536  # tokens; on a CPU, few enough that a layer's activations stay in cache
CHUNK_ROWS, CHUNK_CHARACTERS = 4096, 1 << 21


def announce(table: Table, **roles: Sequence[str]) -> None:
    """Says what was read from a file, with one example, so that a misreading shows at once."""
    if table.paths or table.notes or table.encoding:
        say(f"Read {table.describe()}")
        example = next((row for rows in table.strings(table.columns, 64) for row in rows if any(row)), None)
        cells = dict(zip(table.columns, example or (), strict=False))
        for role, columns in roles.items() if cells else ():
            named = "" if table.plain else f"{listed(columns)}, "
            say(f"  {role}: {named}such as {listed([cells[column] for column in columns])}")


def chunks(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    """Bounds how much text is tokenised at once."""
    for part in fill([sum(map(len, row)) + CHUNK_CHARACTERS // CHUNK_ROWS // 2 for row in rows], CHUNK_CHARACTERS):
        yield rows[part]


class TextModel(Model):
    def tokenize(self, text: str) -> list[tuple[str, int]]:
        """The subwords of a text with their ids, as the network gets them."""
        ids, _ = self.tokenizer.framed(*self.tokenizer.encode([text]))
        return [(self.tokenizer.piece(index), index) for index in ids]

    def embed(self, data: Any, *, text: Columns = None, truncate: bool = False, **reading: Any) -> np.ndarray:
        """A float32 vector for each row. A text longer than the window is read whole unless `truncate`."""
        vectors = self._vectors(self._rows(data, text, reading), truncate)
        if self.checkpoint.settings.normalize:
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors

    def columns(
        self, table: Table, text: Columns = None, ignore: Sequence[str] = (), label: str | None = None
    ) -> list[str]:
        """The table's one column of text, or two for pairs."""
        trained_on = self.checkpoint.settings.text_columns
        if not text and len(trained_on) == len(table.columns) == 2 and table.columns[0] == "column1":
            return table.columns
        return text_or_pair_columns(table, text, ignore, trained_on, label)

    def _rows(self, data: Any, text: Columns, reading: dict[str, Any]) -> list[tuple[str, ...]]:
        ignore = reading.pop("ignore", ())
        table = read(data, ReadOptions.of(reading))
        if not len(table):
            return []
        columns = self.columns(table, text, ignore)
        announce(table, text=columns)
        return [row for rows in table.strings(columns) for row in rows]

    def _vectors(self, rows: Sequence[Row], truncate: bool) -> np.ndarray:
        vectors, done = np.empty((len(rows), self.network.body.config.width), dtype=np.float32), 0
        with progress("Reading", len(rows) > CHUNK_ROWS) as show:
            for chunk in chunks(rows):
                vectors[done : done + len(chunk)] = self.pooled(Passages.of(chunk, self.checkpoint, truncate))
                done += len(chunk)
                show(done / len(rows), f"{done:,} rows")
        return vectors

    def pooled(self, passages: Passages) -> np.ndarray:
        """(rows, width)"""
        self._note_unknown(passages.batch.ids)
        body, lengths = self._prepared(self.network.body), passages.batch.layout.lengths
        order = np.argsort(-lengths, kind="stable")  # long ones first, so that the cores finish together
        order = order[: np.count_nonzero(lengths)]

        def run(windows: np.ndarray) -> Tensor:
            batch = passages.batch.select(windows)
            return pool(torch.as_tensor(body(batch)), batch.layout, self.checkpoint.settings.pooling).float().cpu()

        batches = [order[part] for part in fill(lengths[order], CPU_BATCH if self.runtime.on_cpu else GPU_BATCH)]
        vectors = np.zeros((len(lengths), body.config.width), dtype=np.float32)
        for windows, result in zip(batches, self.runtime.map(run, batches), strict=True):
            vectors[windows] = result.numpy()
        return passages.join(torch.from_numpy(vectors)).numpy()

    def _note_unknown(self, ids: np.ndarray) -> None:
        if len(ids) >= 20 and (share := np.count_nonzero(ids == self.tokenizer.unknown_id) / len(ids)) > 0.1:
            self._note(
                "unknown", f"{share:.0%} of the subwords are unknown to {self.name}. Does it know this language?"
            )

    def _head(self, name: str, vectors: Any) -> Tensor:
        """(rows, width) → that head's logits, on the CPU"""
        head = self._prepared(self.network.heads[name])
        hidden = (
            np.ascontiguousarray(vectors) if self.runtime.kernels else torch.as_tensor(vectors).to(self.runtime.device)
        )
        return torch.as_tensor(self.runtime.map(head, [hidden])[0]).float().cpu()
