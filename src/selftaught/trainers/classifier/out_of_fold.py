"""What a method made of the examples that it had not seen, and whether another did better."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from ...few_labels.labels import PRIOR_STRENGTH, Labels
from ...few_labels.probe import LinearProbe


@dataclass(frozen=True)
class Calibration:
    """Temperature scaling, and how much of the classes' log prior goes back into logits that were fitted without it."""

    scale: float = 1.0
    prior_strength: float = PRIOR_STRENGTH

    def __call__(self, logits: np.ndarray, labels: Labels) -> np.ndarray:
        return self.scale * logits + self.prior_strength * np.log(labels.shares)

    def of_probe(self, probe: LinearProbe, labels: Labels) -> LinearProbe:
        return LinearProbe(self.scale * probe.weight, self(probe.bias, labels))


@dataclass
class OutOfFold:
    labels: Labels
    rows: np.ndarray  # fold after fold, so that fewer folds give the first of these
    logits: np.ndarray  # (rows, classes)
    distances: np.ndarray | None = None  # (rows,) to the nearest prototype

    @property
    def truth(self) -> np.ndarray:
        return self.labels.classes[self.rows]

    @cached_property
    def calibration(self) -> Calibration:
        """By maximum likelihood. Gaussian priors keep it near the default where rows are few."""
        learnable = self.labels.is_learnable[self.rows]
        logits, truth = self.logits[learnable].astype(float), self.truth[learnable]

        def objective(parameters: np.ndarray) -> float:
            log_scale, strength = parameters
            log_probabilities = log_softmax(Calibration(math.exp(log_scale), strength)(logits, self.labels), axis=1)
            penalty = 2 * log_scale**2 + 2 * (strength - PRIOR_STRENGTH) ** 2
            return penalty - log_probabilities[np.arange(len(truth)), truth].sum()

        log_scale, strength = minimize(objective, [0, PRIOR_STRENGTH], bounds=[(-3, 2), (0, 1)], tol=1e-4).x.tolist()
        return Calibration(math.exp(log_scale), strength)

    @cached_property
    def probabilities(self) -> np.ndarray:
        return softmax(self.calibration(self.logits, self.labels), axis=1)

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
