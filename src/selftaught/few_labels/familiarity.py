"""Whether a row fits none of a classifier's classes.

Two signs are added, each in deviations of what held-out rows show. A row on another subject lies far from every
class's mean. A row of a class that is missing lies among the others, and leaves the classifier in doubt.
"""

from dataclasses import astuple, dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

FALSE_ALARMS = 0.06  # the share of held-out rows that would be marked
FALSE_ALARMS_IF_LEARNED = 0.04  # rows that it has learned from look more familiar than new ones do
MIN_ROWS = 10


def nearest_distances(features: np.ndarray, means: np.ndarray) -> np.ndarray:
    """(rows, width) and (classes, width) → (rows,)"""
    return torch.cdist(torch.from_numpy(features).double(), torch.from_numpy(means).double()).amin(1).numpy()


def signs(distances: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """(rows, 2): the distance to the nearest class's mean, and the doubt"""
    return np.column_stack([distances, 1 - probabilities.max(1)])


@dataclass(frozen=True)
class Familiarity:
    distance_weight: float
    doubt_weight: float
    threshold: float

    @classmethod
    def calibrate(cls, classes: int, held_out: np.ndarray | None, learned: np.ndarray | None = None) -> Self | None:
        """From the `signs` of held-out rows, of unlabelled rows that it has learned from, or of both."""
        rates = [(held_out, FALSE_ALARMS), (learned, FALSE_ALARMS_IF_LEARNED)]
        usual = [(rows, rate) for rows, rate in rates if rows is not None and len(rows) >= MIN_ROWS]
        if not usual:
            return None
        importance = np.array([1, 1 - 2 / classes])  # with two classes, doubt means that both fit
        weights = importance / (usual[0][0].std(0) + 1e-6)
        threshold = max(np.quantile(rows @ weights, 1 - rate, method="weibull") for rows, rate in usual)
        return cls(float(weights[0]), float(weights[1]), float(threshold))

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Self | None:
        return cls(*tensors["familiarity"].tolist()) if "familiarity" in tensors else None

    def to_tensors(self) -> dict[str, Tensor]:
        return {"familiarity": torch.tensor(astuple(self))}

    def is_unfamiliar(self, row_signs: np.ndarray) -> np.ndarray:
        return row_signs @ [self.distance_weight, self.doubt_weight] > self.threshold
