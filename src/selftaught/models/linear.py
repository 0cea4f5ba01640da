"""Logistic regression: on frozen vectors as a head's starting point, and on TF-IDF as the baseline."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import FeatureUnion

STRENGTHS = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0)  # scikit-learn's C, for vectors scaled to length 1
BASELINE = "TF-IDF with logistic regression"


def log_loss(logits: np.ndarray, truth: np.ndarray) -> float:
    return float(-log_softmax(logits, axis=1)[np.arange(len(truth)), truth].mean())


def calibrate(logits: np.ndarray, truth: np.ndarray) -> float:
    """The factor on the logits that fits these rows best. Few rows barely move it."""
    fit = minimize_scalar(
        lambda log: log_loss(logits * math.exp(log), truth) + 2 * log**2 / len(truth), bounds=(-3, 2), method="bounded"
    )
    return math.exp(fit.x)


def calibrated_error(logits: np.ndarray, truth: np.ndarray) -> float:
    """The Brier score after calibration: steadier than accuracy, and closer to it than the log loss is."""
    errors = np.exp(log_softmax(logits * calibrate(logits, truth), axis=1))
    errors[np.arange(len(truth)), truth] -= 1
    return float(np.square(errors).sum(1).mean())


def _fit(model: Any, features: Any, truth: np.ndarray) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        return model.fit(features, truth)


@dataclass
class Probe:
    weight: np.ndarray  # (classes, width)
    bias: np.ndarray

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self.weight.T + self.bias

    @classmethod
    def fit(cls, vectors: np.ndarray, truth: np.ndarray, classes: int, strength: float, model: Any = None) -> "Probe":
        """Pass the same `model` again to start from its last solution."""
        mean = vectors.mean(0)
        scale = np.sqrt(np.square(vectors - mean).sum(1).mean()) + np.float32(1e-6)
        model = model or LogisticRegression()
        model.set_params(C=strength, warm_start=True, max_iter=200, tol=3e-5)
        _fit(model, (vectors - mean) / scale, truth)
        slopes, offsets = model.coef_ / scale, model.intercept_
        if len(model.classes_) == 2:
            slopes, offsets = slopes * [[-0.5], [0.5]], offsets * [-0.5, 0.5]
        probe = cls(np.zeros((classes, len(mean)), np.float32), np.full(classes, -10, np.float32))
        probe.weight[model.classes_], probe.bias[model.classes_] = slopes, offsets - slopes @ mean
        return probe


def best_strength(vectors: np.ndarray, truth: np.ndarray, classes: int, most: float) -> float:
    """By cross-validation, with as many of five folds as it takes to test some 400 rows."""
    folds = np.argsort(np.argsort(truth, kind="stable")) % 5  # each class is dealt round the folds
    splits = []
    for fold in range(min(math.ceil(2000 / len(truth)), 5)):
        fitted, tested = folds != fold, (folds == fold) & np.isin(truth, truth[folds != fold])
        if tested.any() and len(set(truth[fitted])) > 1:
            splits.append((fitted, tested, LogisticRegression()))
    best, least = STRENGTHS[3], math.inf
    for strength in [one for one in STRENGTHS if splits and one <= most]:
        loss = sum(
            log_loss(
                Probe.fit(vectors[fitted], truth[fitted], classes, strength, model)(vectors[tested]), truth[tested]
            )
            for fitted, tested, model in splits
        )
        if loss > least:
            break
        best, least = strength, loss
    return best


def baseline_accuracy(texts: Sequence[str], truth: np.ndarray, tests: Sequence[str], answers: np.ndarray) -> float:
    """Words and runs of characters together, which suits both English and Korean."""
    options: dict[str, Any] = {"sublinear_tf": True, "max_features": 100_000}
    long = sum(map(len, texts)) > 2_000_000  # then the runs of characters take long, and words have data enough
    words = TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]", **options)
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 3), **options)
    features = (
        words if long else FeatureUnion([("words", words), ("letters", letters)], transformer_weights={"words": 0.5})
    )
    model = OneVsRestClassifier(LogisticRegression(C=10, solver="liblinear", dual=True, tol=0.1, random_state=0))
    _fit(model, features.fit_transform(texts), truth)
    return float((model.predict(features.transform(tests)) == answers).mean())
