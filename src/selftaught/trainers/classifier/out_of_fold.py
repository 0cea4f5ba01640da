"""What a method made of the examples that it had not seen, and whether another did better."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from ...few_labels.labels import Labels


@dataclass
class OutOfFold:
    labels: Labels
    rows: np.ndarray  # fold after fold, so that fewer folds give the first of these
    logits: np.ndarray  # (rows, classes)
    distances: np.ndarray | None = None  # (rows,) to the nearest class's mean

    @property
    def truth(self) -> np.ndarray:
        return self.labels.classes[self.rows]

    @cached_property
    def scale(self) -> float:
        """Temperature scaling. A log-normal prior keeps the factor near 1 where rows are few."""
        learnable = self.labels.counts[self.truth] > 1  # a class's only row cannot be got right out of fold
        logits, truth = self.logits[learnable], self.truth[learnable]

        def objective(log_scale: float) -> float:
            log_probabilities = log_softmax(logits * math.exp(log_scale) + self.labels.log_prior, axis=1)
            return 2 * log_scale**2 - log_probabilities[np.arange(len(truth)), truth].sum()

        return math.exp(minimize_scalar(objective, bounds=(-3, 2), method="bounded", options={"xatol": 0.01}).x)

    @cached_property
    def probabilities(self) -> np.ndarray:
        return softmax(self.logits * self.scale + self.labels.log_prior, axis=1)

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.probabilities.argmax(1) == self.truth))

    @cached_property
    def brier_scores(self) -> np.ndarray:
        """(rows,) steadier than accuracy, and closer to it than the log loss is"""
        return np.square(self.probabilities - self.labels.one_hot[self.rows]).sum(1)

    def lead_over(self, other: OutOfFold) -> float:
        """In standard errors of the paired Brier scores, on the rows that both were tested on."""
        count = min(len(self.rows), len(other.rows))
        gains = other.brier_scores[:count] - self.brier_scores[:count]
        return float(gains.mean() / (gains.std() / math.sqrt(count) + 1e-12))
