"""The nearest-neighbour graph of a set of vectors, and smoothing over it (Zhou et al. 2004)."""

import math

import numpy as np
import torch
from scipy import sparse
from sklearn.preprocessing import normalize

NEIGHBOURS = 10
BLOCK_ROWS = 12_000  # neighbours are sought within blocks of so many, which keeps the time linear
STEPS = 6


def neighbour_graph(vectors: np.ndarray) -> sparse.csr_array:
    """(rows, rows) transition probabilities of a random walk between neighbours by cosine"""
    unit = torch.from_numpy(normalize(vectors))
    blocks = math.ceil(len(unit) / BLOCK_ROWS)
    count = min(NEIGHBOURS + 1, len(unit))  # the nearest is the row itself
    cosines = torch.empty(len(unit), count)
    neighbours = torch.empty(len(unit), count, dtype=torch.int64)
    for block in range(blocks):
        members = torch.arange(block, len(unit), blocks)
        candidates = unit[members]
        for rows in members.split(1024):
            cosines[rows], nearest = (unit[rows] @ candidates.T).topk(count)
            neighbours[rows] = members[nearest]
    weights = cosines.clamp(min=1e-3) ** 3
    weights[:, 0] = 1e-9
    starts = np.arange(len(unit) + 1) * count
    directed = sparse.csr_array((weights.ravel().numpy(), neighbours.ravel().numpy(), starts), (len(unit), len(unit)))
    return sparse.csr_array(normalize(directed + directed.T, "l1"))


def propagate(graph: sparse.csr_array, values: np.ndarray, alpha: float) -> np.ndarray:
    """Z ← α · graph · Z + (1 − α) · values, from Z = values"""
    smoothed = values
    for _ in range(STEPS):
        smoothed = alpha * (graph @ smoothed) + (1 - alpha) * values
    return smoothed
