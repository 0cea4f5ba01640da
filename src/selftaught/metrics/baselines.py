"""The plain linear model that a fine-tuned one must beat."""

import time
import warnings
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from ..data.text.lexical import LSA_RANK, MAX_SVD_CELLS, lsa, tfidf

type Features = np.ndarray | sparse.csr_array  # (rows, features): numbers as they are, or the TF-IDF of texts
Rows = Sequence[tuple[str, ...] | np.ndarray]
Splits = Sequence[tuple[np.ndarray, np.ndarray]]  # the rows to train on, and those to test on

# Roughly what one core gets through in a second, for keeping a baseline within its time.
CHARACTERS_PER_SECOND = 300_000  # made into TF-IDF features
CELLS_PER_SECOND = 10_000_000  # non-zero features × classes, in a one-vs-rest SVM
SVD_CELLS_PER_SECOND = 500_000
LSA_CELLS_PER_SECOND = 50_000_000  # features × classes, in a logistic regression
CLASSES_PER_SECOND = 300  # however few the rows


class PlainFeatures:
    """Of texts, or of rows of numbers. No label goes into them, so rows without one may add to the statistics."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.is_text = isinstance(rows[0], tuple)
        self.prefix = "TF-IDF with " if self.is_text else ""

    @cached_property
    def raw(self) -> Features:
        return (
            tfidf(list(map(" ".join, self.rows))) if self.is_text else np.stack(self.rows).reshape(len(self.rows), -1)
        )

    @cached_property
    def lsa(self) -> np.ndarray:
        return lsa(self.raw)

    @property
    def lsa_seconds(self) -> float:
        return 0 if "lsa" in vars(self) else min(self.raw.size, MAX_SVD_CELLS) / SVD_CELLS_PER_SECOND


def _one_vs_rest_margins(train: Features, indicators: sparse.csc_array, test: Features) -> np.ndarray:
    """(test rows, classes)"""
    from sklearn.svm import LinearSVC

    if sparse.issparse(train):
        seen = np.unique(train.nonzero()[1])
        train, test = train[:, seen], test[:, seen]
    options = {"C": 1, "dual": True, "tol": 0.1} if sparse.issparse(train) else {"C": 0.1, "dual": False, "tol": 0.01}
    model = LinearSVC(max_iter=10_000, random_state=0, **options)
    margins = np.empty((test.shape[0], indicators.shape[1]))
    for index in range(indicators.shape[1]):
        members = indicators[:, [index]].toarray().ravel()
        if members.all() or not members.any():
            margins[:, index] = np.inf if members.all() else -np.inf
        else:
            margins[:, index] = model.fit(train, members).decision_function(test)
    return margins


def _centroid_scores(train: Features, indicators: sparse.csc_array, test: Features) -> np.ndarray:
    """(test rows, classes): nearness to each class's mean, by the cosine for texts and the distance for numbers"""
    from sklearn.metrics.pairwise import cosine_similarity, euclidean_distances

    counts = indicators.sum(0)
    centroids = sparse.diags_array(1 / np.maximum(counts, 1)) @ (indicators.T @ train)
    scores = cosine_similarity(test, centroids) if sparse.issparse(train) else -euclidean_distances(test, centroids)
    return np.where(counts > 0, scores, -np.inf)


def _linear_model(train: Features, targets: np.ndarray, test: Features, seconds: float) -> tuple[str, np.ndarray]:
    from sklearn.linear_model import Ridge

    if targets.dtype.kind == "f":
        return "ridge regression", Ridge(tol=1e-3).fit(train, targets).predict(test)
    is_multilabel = targets.ndim == 2
    rows = np.arange(len(targets))
    indicators = sparse.csc_array(targets if is_multilabel else (np.ones(len(rows), bool), (rows, targets)))
    if indicators.shape[1] * (train.size / CELLS_PER_SECOND + 1 / CLASSES_PER_SECOND) <= seconds:
        name = "a linear SVM"
        scores = _one_vs_rest_margins(train, indicators, test)
    else:
        name = "nearest centroids"
        scores = _centroid_scores(train, indicators, test)
        if is_multilabel:  # as many labels as a row usually has
            cardinality = max(round(targets.sum(1).mean()), 1)
            scores -= np.partition(scores, -cardinality, axis=1)[:, [-cardinality]]
    return name, scores if is_multilabel else scores.argmax(1)


def linear_baseline(train_rows: Rows, targets: np.ndarray, test_rows: Rows, seconds: float) -> tuple[str, np.ndarray]:
    """Its name and its predictions: classes for integer targets, numbers for floats, margins for a multi-hot matrix.

    Where an SVM for each class would take more than `seconds`, a row goes to the nearest centroid.
    """
    features = PlainFeatures([*train_rows, *test_rows])
    name, predicted = _linear_model(features.raw[: len(targets)], targets, features.raw[len(targets) :], seconds)
    return features.prefix + name, predicted


def _logistic_regression(train: np.ndarray, classes: np.ndarray, test: np.ndarray) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression

    if np.ptp(classes) == 0:
        return np.full(len(test), classes[0])
    with warnings.catch_warnings(action="ignore"):  # that it has not converged, or that classes have few rows
        return LogisticRegression(alpha=1 / 30).fit(train, classes).predict(test)


def best_baseline(features: PlainFeatures, classes: np.ndarray, splits: Splits, seconds: float) -> tuple[str, float]:
    """The name and the accuracy of the better of TF-IDF and LSA, or of a linear model of numbers."""
    deadline = time.monotonic() + seconds
    truth = np.concatenate([classes[test] for _, test in splits])
    raw = features.raw
    fits = [_linear_model(raw[train], classes[train], raw[test], seconds / len(splits)) for train, test in splits]
    predictions = {features.prefix + fits[0][0]: [predicted for _, predicted in fits]}
    if features.is_text:
        cells = sum(len(train) for train, _ in splits) * LSA_RANK * classes.max()
        if time.monotonic() + features.lsa_seconds + cells / LSA_CELLS_PER_SECOND < deadline:
            reduced = features.lsa
            predictions["LSA with logistic regression"] = [
                _logistic_regression(reduced[train], classes[train], reduced[test]) for train, test in splits
            ]
    accuracies = {name: float(np.mean(np.concatenate(parts) == truth)) for name, parts in predictions.items()}
    return max(accuracies.items(), key=lambda entry: entry[1])
