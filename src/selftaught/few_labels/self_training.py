"""Pseudo-labels for unlabelled rows, by self-training over several views.

A round takes the views' joint prediction, aligns it to the classes' expected shares, spreads it over a graph of
neighbours, sharpens it, and fits every view to the result. The prediction from the labels alone keeps a part in each
round, or the classes would drift towards whatever the largest clusters are.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.optimize import brentq
from scipy.special import softmax

from .graph import neighbour_graph, propagate
from .labels import Labels
from .views import DenseView, View

CONFIDENCE = 0.8  # the mean top probability, at the start of a round
ALIGNMENT = 0.7  # 1 would force the expected shares, which few labels give only roughly
BLIND_ALIGNMENT = 0.4  # with fewer than so many labels, the shares are little but a guess that they are even
MIN_LABELS_FOR_SHARES = 10
SHARPENING = 4  # the power that probabilities are raised to
ANCHOR = 0.5  # the part of the prediction from the labels alone
LABEL_MASS = 5  # of a labelled row in the graph
MIN_WEIGHT = 0.1  # relative to the best view; less is not worth its time
ALPHA = 0.8  # how much of a row's pseudo-label comes from its neighbours


@dataclass(frozen=True)
class Schedule:
    rounds: int
    graph: bool  # it helps where classes are clusters, as topics are, and harms where they are not, as with sentiment


SCHEDULES = (Schedule(2, graph=True), Schedule(1, graph=False), Schedule(0, graph=False))


def _tempering(logits: np.ndarray) -> float:
    """The factor that gives these logits a mean top probability of `CONFIDENCE`."""
    sample = logits[:: len(logits) // 1000 + 1]

    def excess(log_scale: float) -> float:
        return softmax(sample * math.exp(log_scale), axis=1).max(1).mean() - CONFIDENCE

    return math.exp(brentq(excess, -12, 12, xtol=0.01)) if excess(-12) < 0 < excess(12) else 1.0


def align(probabilities: np.ndarray, labels: Labels) -> np.ndarray:
    """Rescales each class until its mean probability is near its share: unbalanced Sinkhorn (Chizat et al. 2018)."""
    strength = ALIGNMENT if labels.num_examples >= MIN_LABELS_FOR_SHARES else BLIND_ALIGNMENT
    class_scales = np.ones_like(labels.shares)
    for _ in range(10):
        row_scales = 1 / (probabilities @ class_scales + 1e-20)
        class_scales = (labels.shares / (row_scales @ probabilities / len(probabilities) + 1e-12)) ** strength
    aligned = probabilities * class_scales
    return aligned / (aligned.sum(1, keepdims=True) + 1e-30)


class Teacher:
    def __init__(self, views: Sequence[View], weights: np.ndarray) -> None:
        useful = np.flatnonzero(weights >= MIN_WEIGHT * weights.max()).tolist()
        self.views = [views[index] for index in useful]
        self.weights = weights[useful]
        self._dense = [
            (view, weight) for view, weight in zip(views, weights, strict=True) if isinstance(view, DenseView)
        ]
        self._anchors: dict[bytes, np.ndarray] = {}  # by the labelled rows, which each schedule meets again

    @cached_property
    def graph(self) -> sparse.csr_array:
        best = max(weight for _, weight in self._dense)
        scaled = [view.vectors * (weight / best) ** 0.5 for view, weight in self._dense if weight >= MIN_WEIGHT * best]
        return neighbour_graph(np.hstack(scaled))

    def predict(self, labels: Labels, schedule: Schedule) -> np.ndarray:
        """(rows, classes) probabilities, before sharpening"""
        key = labels.rows.tobytes()
        if key not in self._anchors:
            self._anchors[key] = self._joint(view.from_labels(labels) for view in self.views)
        anchor = self._anchors[key]
        probabilities = self._spread(anchor, labels, schedule)
        for _ in range(schedule.rounds):
            pseudo_labels = sharpen(probabilities, labels)
            logits = self._joint(view.from_pseudo_labels(labels, pseudo_labels) for view in self.views)
            probabilities = self._spread(ANCHOR * anchor + (1 - ANCHOR) * logits, labels, schedule)
        return probabilities

    def _joint(self, logits: Iterable[np.ndarray]) -> np.ndarray:
        joint = np.tensordot(self.weights, list(logits), 1)
        return joint * _tempering(joint)

    def _spread(self, logits: np.ndarray, labels: Labels, schedule: Schedule) -> np.ndarray:
        floor = 1e-7  # so that no power of a probability is subnormal, which is many times slower
        masses = align(softmax(logits, axis=1).clip(floor), labels)
        if schedule.graph:
            masses[labels.rows] = LABEL_MASS * labels.one_hot
            masses = propagate(self.graph, masses, ALPHA)
        return (masses / masses.sum(1, keepdims=True)).clip(floor)


def sharpen(probabilities: np.ndarray, labels: Labels) -> np.ndarray:
    """Pseudo-labels, which for a labelled row are its label."""
    pseudo_labels = align(probabilities**SHARPENING, labels)
    pseudo_labels[pseudo_labels < 1e-6] = 0
    pseudo_labels[labels.rows] = labels.one_hot
    return pseudo_labels
