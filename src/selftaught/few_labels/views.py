"""Several views of the same rows, each with a classifier that suits it, and the weight that each deserves.

Views err on different rows: a small network knows that two words are alike, and counts of words know the rare ones.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import log_softmax

from ..data.text.lexical import shared_ngrams
from .labels import Labels
from .probe import fit_balanced_probe

POOL_WEIGHT = 0.1  # of a pseudo-labelled row, beside a labelled one
SHRINKAGE = 0.3  # of the covariance, towards a multiple of the identity
SMOOTHING = 0.1  # naive Bayes's pseudo-count, in units of TF-IDF


def standardised(vectors: np.ndarray) -> np.ndarray:
    """Centred, and with a mean squared length of 1."""
    centred = vectors - vectors.mean(0)
    return centred / (np.linalg.norm(centred) / len(centred) ** 0.5 + 1e-9)


def _unit_logits(logits: np.ndarray) -> np.ndarray:
    """At a deviation of 1, so that a view's weight holds from one fit to the next."""
    centred = logits - logits.mean(1, keepdims=True)
    return centred / (centred.std(0).mean() + 1e-9)


def _masses(labels: Labels, pseudo_labels: np.ndarray) -> np.ndarray:
    """(rows, classes): how much each row counts for each class"""
    masses = POOL_WEIGHT * pseudo_labels
    masses[labels.rows] = labels.one_hot
    return masses


class DenseView:
    def __init__(self, vectors: np.ndarray) -> None:
        self.vectors = standardised(vectors)

    @cached_property
    def _covariance(self) -> np.ndarray:
        return self.vectors.T @ self.vectors / len(self.vectors)

    def from_labels(self, labels: Labels) -> np.ndarray:
        """(rows, classes) logits, by logistic regression"""
        return _unit_logits(fit_balanced_probe(self.vectors[labels.rows], labels.one_hot)(self.vectors))

    def from_pseudo_labels(self, labels: Labels, pseudo_labels: np.ndarray) -> np.ndarray:
        """By linear discriminant analysis, which has a closed form and is too rigid to learn its targets by heart."""
        masses = _masses(labels, pseudo_labels)
        totals = masses.sum(0) + 1e-6
        means = masses.T @ self.vectors / totals[:, None]
        pool_means = pseudo_labels.T @ self.vectors / (pseudo_labels.sum(0) + 1e-6)[:, None]
        within = self._covariance - (pool_means.T * pseudo_labels.mean(0)) @ pool_means
        identity = np.eye(len(within), dtype=np.float32)
        shrunk = (1 - SHRINKAGE) * within + (SHRINKAGE * within.diagonal().mean() + 1e-7) * identity
        weight = np.linalg.solve(shrunk, means.T)
        return _unit_logits(self.vectors @ weight - (means * weight.T).sum(1) / 2)


class WordView:
    """Multinomial naive Bayes on TF-IDF, which with pseudo-labels is the EM of Nigam et al. (2000)."""

    def __init__(self, tfidf: sparse.csr_array) -> None:
        self.tfidf = tfidf[:, shared_ngrams(tfidf)]

    def from_labels(self, labels: Labels) -> np.ndarray:
        return self._logits(self.tfidf[labels.rows].T @ labels.one_hot)

    def from_pseudo_labels(self, labels: Labels, pseudo_labels: np.ndarray) -> np.ndarray:
        return self._logits(self.tfidf.T @ _masses(labels, pseudo_labels))

    def _logits(self, counts: np.ndarray) -> np.ndarray:
        """From (n-grams, classes). Each class is scaled to the same total, so that smoothing favours none."""
        totals = counts.sum(0) + 1e-6
        counts *= totals.mean() / totals
        counts += SMOOTHING
        logits = self.tfidf @ np.log(counts, out=counts)
        return _unit_logits(logits - logits.mean(0))


type View = DenseView | WordView


def stack(views: Sequence[View], labels: Labels, folds: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Stacking (Wolpert 1992) → the views' weights, and the (examples, classes) out-of-fold logits that they give"""
    truth = labels.classes[: labels.num_examples]
    logits = np.empty((len(views), len(truth), labels.num_classes), np.float32)
    for held_out in folds:
        with_copies = np.flatnonzero(np.isin(labels.originals, held_out))
        train = labels.without(held_out)
        for index, view in enumerate(views):
            logits[index, with_copies] = view.from_labels(train)[with_copies]
    tested = np.concatenate(folds)
    learnable = tested[labels.is_learnable[tested]]

    def objective(weights: np.ndarray) -> float:
        log_probabilities = log_softmax(np.tensordot(weights, logits, 1) + labels.log_prior, axis=1)
        return weights @ weights / 2 - log_probabilities[learnable, truth[learnable]].sum()

    weights = minimize(objective, np.ones(len(views)), bounds=[(1e-3, None)] * len(views), tol=1e-4).x
    return weights.astype(np.float32), np.tensordot(weights, logits, 1) + labels.log_prior
