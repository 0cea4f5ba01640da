"""Holding rows out for honest figures. Rows that say the same thing always land on the same side."""

import hashlib
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np


def lot(texts: Iterable[str], seed: int) -> float:
    """A number in [0, 1) drawn by the words alone, whatever their case, spacing or Unicode form."""
    words = unicodedata.normalize("NFC", " ".join(" ".join(texts).casefold().split()))
    digest = hashlib.blake2b(f"{seed} {words}".encode(errors="replace"), digest_size=6).digest()
    return int.from_bytes(digest) / 2**48


def hold_out(rows: Sequence[Sequence[str]], classes: Sequence[Hashable], share: float, seed: int) -> np.ndarray:
    """True for about `share` of each class. Every class keeps a row to train on."""
    lots = [lot(row, seed) for row in rows]
    members: dict[Hashable, set[float]] = defaultdict(set)
    for number, group in zip(lots, classes, strict=True):
        members[group].add(number)
    held: set[float] = set()
    owed = 0.0  # carried from class to class, so that many small classes still give their share
    for numbers in members.values():
        owed += share * len(numbers)
        count = max(min(round(owed), len(numbers) - 1), 0)
        held.update(sorted(numbers)[:count])
        owed -= count
    held -= {max(numbers) for numbers in members.values()}
    return np.array([number in held for number in lots], dtype=bool)
