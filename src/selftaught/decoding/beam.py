"""Beam search over a batch. A sentence leaves the batch as soon as it is settled."""

from collections.abc import Sequence

import numpy as np

from ..ops import likeliest
from .decoder import Decoder


def beam_search(decoder: Decoder, limits: np.ndarray, stops: Sequence[int], beam: int) -> list[list[int]]:
    """For each prompt, the text found with the highest mean log-probability a token, without its stop token.

    A sentence is settled when its best finished text has a higher mean than any unfinished one has so far.
    """
    live, best = np.arange(len(limits)), np.full(len(limits), -np.inf)
    texts: list[list[int]] = [[] for _ in limits]
    scores, written = np.zeros((len(live), 1)), np.zeros((len(live), 0), dtype=np.int64)
    while True:
        width, length = scores.shape[1], written.shape[1] + 1
        count = min(beam + len(stops), decoder.logits.shape[1])  # enough that `beam` of them go on
        values, tokens = likeliest(decoder.logits, count)
        totals = (scores.reshape(-1, 1) + values).reshape(len(live), -1)
        order = np.argsort(-totals, axis=1, kind="stable")
        totals, tokens = np.take_along_axis(totals, order, 1), np.take_along_axis(tokens.reshape(order.shape), order, 1)
        parents = order // count + width * np.arange(len(live))[:, None]

        stopped = (tokens[..., None] == stops).any(-1)
        ended = stopped | (limits[live, None] <= length)
        for row, place in zip(*np.nonzero(ended[:, :beam]), strict=True):
            if totals[row, place] / length > best[live[row]]:
                last = [] if stopped[row, place] else [int(tokens[row, place])]
                best[live[row]], texts[live[row]] = (
                    totals[row, place] / length,
                    written[parents[row, place]].tolist() + last,
                )

        onward = np.argsort(ended, axis=1, kind="stable")[:, :beam]
        scores = np.take_along_axis(np.where(ended, -np.inf, totals), onward, 1)
        going = scores[:, 0] / length > best[live]
        if not going.any():
            return texts
        parents, tokens = (np.take_along_axis(one, onward, 1)[going].ravel() for one in (parents, tokens))
        live, scores, written = live[going], scores[going], np.column_stack([written[parents], tokens])
        decoder.step(parents, tokens)
