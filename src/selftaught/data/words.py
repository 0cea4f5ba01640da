"""Words, with their places in a text."""

from collections.abc import Sequence

import numpy as np
import regex

# A run of letters and digits, or any other visible character. Chinese has no spaces, so each character is a word.
WORD = regex.compile(r"(?V1)[[\p{L}\p{M}\p{N}_]--\p{Han}]+|(?!\s)\X")


class Worded(str):
    """A text that came as a list of words, and remembers them."""

    spans: np.ndarray

    @classmethod
    def of(cls, words: Sequence[str]) -> "Worded":
        text, lengths = cls(" ".join(words)), np.array(list(map(len, words)), dtype=np.int64)
        ends = np.cumsum(lengths + 1) - 1
        text.spans = np.stack([ends - lengths, ends], axis=1)
        return text


def word_spans(text: str) -> np.ndarray:
    """(words, 2): where each word starts and ends, in characters"""
    if isinstance(text, Worded):
        return text.spans
    return np.array([word.span() for word in WORD.finditer(text)], dtype=np.int64).reshape(-1, 2)


def covering(tokens: np.ndarray, spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last of the `tokens` spans under each of `spans`. One with no token borrows a neighbour."""
    first = np.minimum(np.searchsorted(tokens[:, 1], spans[:, 0], "right"), len(tokens) - 1)
    return first, np.maximum(np.searchsorted(tokens[:, 0], spans[:, 1]) - 1, first)
