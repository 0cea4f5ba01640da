"""Whether a row fits none of a classifier's classes.

Two signs are added, each in deviations of what held-out rows show. A row on another subject lies far from every
class's prototypes. A row of a class that is missing lies among the others, and leaves the classifier in doubt.
"""

import warnings
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy.special import entr
from torch import Tensor

FALSE_ALARMS = 0.06  # the share of held-out rows that would be marked
FALSE_ALARMS_IF_LEARNED = 0.04  # rows that it has learned from look more familiar than new ones do
MIN_ROWS = 10
MAX_PROTOTYPES = 8  # of a class
ROWS_PER_PROTOTYPE = 4


def prototypes(features: np.ndarray, classes: np.ndarray, most: int = MAX_PROTOTYPES) -> np.ndarray:
    """(prototypes, width): each class's mean and, where it has rows enough, its centres by k-means"""
    from scipy.cluster.vq import kmeans2

    found = []
    for index in np.unique(classes):
        members = features[classes == index]
        found.append(members.mean(0, keepdims=True))
        count = min(len(members) // ROWS_PER_PROTOTYPE, most)
        if count > 1:
            with warnings.catch_warnings(action="ignore"):  # of an empty cluster
                centres, clusters = kmeans2(members, members[:: len(members) // count][:count], minit="matrix")
            found.append(centres[np.bincount(clusters, minlength=count) > 1])  # a lone row would be given away
    return np.concatenate(found)


def nearest_distances(features: np.ndarray, prototypes: np.ndarray) -> np.ndarray:
    """(rows, width) and (prototypes, width) → (rows,)"""
    return torch.cdist(torch.from_numpy(features).double(), torch.from_numpy(prototypes).double()).amin(1).numpy()


def signs(distances: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """(rows, 2): the distance to the nearest prototype, and the entropy of the prediction"""
    return np.column_stack([distances, entr(probabilities).sum(1)])


@dataclass(frozen=True)
class Familiarity:
    prototypes: np.ndarray
    weights: np.ndarray  # of the two signs, such that an unfamiliar row's sum is over 1

    @classmethod
    def calibrate(
        cls, prototypes: np.ndarray, classes: int, held_out: np.ndarray | None, learned: np.ndarray | None = None
    ) -> Self | None:
        """From the `signs` of held-out rows, of unlabelled rows that it has learned from, or of both."""
        rates = [(held_out, FALSE_ALARMS), (learned, FALSE_ALARMS_IF_LEARNED)]
        usual = [(rows, rate) for rows, rate in rates if rows is not None and len(rows) >= MIN_ROWS]
        if not usual:
            return None
        importance = np.array([1, 1 - 2 / classes])  # with two classes, doubt means that both fit
        weights = importance / (usual[0][0].std(0) + 1e-6)
        threshold = max(np.quantile(rows @ weights, 1 - rate, method="weibull") for rows, rate in usual)
        return cls(prototypes, weights / (1.001 * threshold + 1e-6))  # so that rounding marks no row that ties

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Self | None:
        return cls(tensors["prototypes"].numpy(), tensors["sign_weights"].numpy()) if "prototypes" in tensors else None

    def to_tensors(self) -> dict[str, Tensor]:
        return {"prototypes": torch.tensor(self.prototypes).float(), "sign_weights": torch.tensor(self.weights)}

    def knowing(self, features: np.ndarray, classes: np.ndarray) -> Self:
        """With the prototypes of further rows."""
        return replace(self, prototypes=np.concatenate([self.prototypes, prototypes(features, classes)]))

    def is_unfamiliar(self, features: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        return signs(nearest_distances(features, self.prototypes), probabilities) @ self.weights > 1
