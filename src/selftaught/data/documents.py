"""Finding documents and sentences in ordinary text."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from .table import Table

LONGEST = 8_000  # characters; a longer document is handled as several, so that it can be sampled and held out
LOOKED_AT = 5_000  # lines
_HANGUL = re.compile("[가-힣ᄀ-ᇿ]")
_PIECE = re.compile(rf"(?s).{{1,{LONGEST}}}(?:$|(?<=[.!?。])\s)|.{{1,{LONGEST}}}\s|.{{1,{LONGEST}}}")


def sentences(text: str) -> list[str]:
    from sentencex import segment

    found: list[str] = []
    for piece in filter(None, map(str.strip, segment("ko" if _HANGUL.search(text) else "en", text))):
        # A stray sign is no sentence, and neither is part of a date such as 2024. 1. 2.
        if found and not (any(map(str.isalpha, piece)) and any(map(str.isalpha, found[-1]))):
            found[-1] += f" {piece}"
        else:
            found.append(piece)
    return found


class Documents:
    """A table's text as documents, each a list of lines. It can be read any number of times.

    A row of a table is a document. So is a line of plain text, unless the lines run on: then blank lines and
    the ends of files part the documents. With `sequential`, the caller needs sentences that follow each
    other, so lines of one sentence each are taken to run on.
    """

    def __init__(self, table: Table, columns: Sequence[str], sequential: bool = False) -> None:
        self.table, self.columns, self.run_on = table, columns, False
        if table.plain:
            lines = [line for (line,) in islice(self._rows(), LOOKED_AT)]
            filled = [line for line in lines if line]
            blocks = sum(bool(line) and not before for before, line in zip(["", *lines], lines, strict=False))
            self.run_on = blocks >= 20 and len(filled) <= 30 * blocks
            if sequential and not self.run_on:
                sample = filled[:200]
                self.run_on = 2 * sum(len(sentences(line[:LONGEST])) > 1 for line in sample) < len(sample)

    def describe(self) -> str:
        if self.run_on:
            return "lines run on, and a blank line ends a document"
        return f"each {'line' if self.table.plain else 'row'} is a document"

    def __iter__(self) -> Iterator[list[str]]:
        document: list[str] = []
        size = 0
        for row in self._rows():
            for line in filter(None, row):
                for piece in [line] if len(line) <= LONGEST else map(str.strip, _PIECE.findall(line)):
                    if document and size + len(piece) > LONGEST:
                        yield document
                        document, size = [], 0
                    document.append(piece)
                    size += len(piece)
            if document and not (self.run_on and any(row)):
                yield document
                document, size = [], 0

    def _rows(self) -> Iterator[list[str]]:
        for part in self.table.parts:
            for row in chain.from_iterable(part.strings(self.columns)):
                yield [cell.strip() for cell in row]
            yield [""]
