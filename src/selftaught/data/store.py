"""Encoded rows or images of any number, in a memory-mapped file, with some held out."""

import hashlib
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

HELD_OUT_SHARE = 0.1


def _lots(rows: np.ndarray, seed: int) -> np.ndarray:
    """A number in [0, 1) for each row, drawn by its contents alone, so that equal rows stay together."""
    flat = np.ascontiguousarray(rows).reshape(len(rows), -1)
    words = flat.view(np.uint32) if flat[0].nbytes % 4 == 0 else flat
    keys = np.random.default_rng(seed).integers(1 << 63, size=words.shape[1], dtype=np.uint64) | 1
    mixed = np.einsum("ij,j->i", words, keys, dtype=np.uint64, casting="unsafe") + keys[0]
    for _ in range(2):
        mixed = (mixed ^ mixed >> 31) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed >> 11) / 2**53


class Store:
    """`trained` is mapped from a file with no name, so nothing is left behind however the process ends."""

    def __init__(
        self, batches: Iterable[np.ndarray], share: float, seed: int, folder: Path, valid: np.ndarray | None = None
    ) -> None:
        """With `valid` rows, those are the held-out ones, and any that equal them are not trained on."""
        digest, held, count = hashlib.sha256(), [], 0
        excluded, self.passed_over = () if valid is None else _lots(valid, seed), 0
        with tempfile.TemporaryFile(dir=folder) as file:
            for rows in batches:
                digest.update(rows.tobytes())
                lots = _lots(rows, seed)
                out = lots < share if valid is None else np.isin(lots, excluded)
                held.append(rows[out] if valid is None else rows[:0])
                file.write(rows[~out].tobytes())
                count, self.passed_over = (
                    count + int((~out).sum()),
                    self.passed_over + int(out.sum()) * (valid is not None),
                )
            file.flush()
            self.held = np.concatenate(held) if valid is None else valid
            self.trained = (
                np.asarray(np.memmap(file, rows.dtype, "r", shape=(count, *rows.shape[1:]))) if count else rows[:0]
            )
        digest.update(self.held.tobytes())
        self.digest = digest.hexdigest()
        if not count and valid is None:  # they are all alike
            self.trained, self.held = self.held, self.trained

    def sample(self, most: int) -> np.ndarray:
        """Evenly spaced training rows."""
        return np.array(self.trained[np.linspace(0, len(self.trained) - 1, min(most, len(self.trained))).astype(int)])
