"""Token embeddings from counts alone: a head start that takes seconds and is worth minutes of training."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..data.corpus import Corpus
from ..data.packing import Order

LONGEST = 64  # tokens; the cost of a span grows with its square


def word_vectors(corpus: Corpus, width: int, most_pairs: float, seed: int) -> Tensor:
    """(vocabulary, width), with elements of about unit size.

    They are the leading singular vectors of log(1 + observed / expected) for each two tokens meeting in a
    span (compare Levy and Goldberg 2014). Tokens too rare to judge get random vectors.
    """
    from scipy import sparse

    size, mean_length = len(corpus.counts), len(corpus.tokens) / len(corpus)
    count = int(min(len(corpus), most_pairs / (mean_length * min(mean_length, LONGEST)) + 1))
    spans = np.sort(Order(len(corpus), count, seed).at(0))
    pieces = [
        corpus.tokens[start : min(start + LONGEST, stop)]
        for first, stop in zip(corpus.starts[spans].tolist(), corpus.starts[spans + 1].tolist(), strict=True)
        for start in range(first, stop, LONGEST)
    ]
    ids, starts = np.concatenate(pieces), np.cumsum([0, *map(len, pieces)])
    present = sparse.csr_matrix((np.ones(len(ids), np.float32), ids, starts), (len(pieces), size))
    present.sum_duplicates()
    distinct = np.diff(present.indptr)
    present.data[:] = np.repeat(distinct**-0.5, distinct)  # a long span has more pairs, each worth less

    meetings = present.T.tocsr() @ present
    rows = np.repeat(np.arange(size, dtype=np.int32), np.diff(meetings.indptr))
    meetings.data[rows == meetings.indices] = 0
    totals = np.asarray(meetings.sum(1)).ravel() + np.float32(1e-6)
    meetings.data = np.log1p(meetings.data * totals.sum() / totals[rows] / totals[meetings.indices])

    def times(matrix: Tensor) -> Tensor:  # a sparse product, on every core
        parts = (meetings.indices, meetings.indptr[:-1].astype(meetings.indices.dtype), meetings.data)
        columns, offsets, weights = map(torch.from_numpy, parts)
        return functional.embedding_bag(columns, matrix.contiguous(), offsets, mode="sum", per_sample_weights=weights)

    basis = torch.randn(size, min(width + 16, size))
    for _ in range(3):  # subspace iteration; the matrix is symmetric
        basis = torch.linalg.qr(times(basis)).Q
    image = times(basis)
    directions = torch.linalg.eigh(image.T @ image).eigenvectors.flip(1)[:, :width]
    vectors = functional.normalize(functional.pad(image @ directions, (0, width - directions.shape[1])), dim=1)

    known = torch.from_numpy((np.bincount(ids, minlength=size) > 2) & (totals > 1e-5))
    vectors = functional.normalize(vectors - vectors[known].sum(0) / max(int(known.sum()), 1), dim=1)
    turned = vectors @ torch.linalg.qr(torch.randn(width, width)).Q  # so that no coordinate dominates
    return torch.where(known[:, None], turned * width**0.5, torch.randn(size, width))
