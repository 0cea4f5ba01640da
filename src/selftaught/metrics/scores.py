"""Scores for predictions, with their uncertainty. Slow imports wait until a score is wanted."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..training.record import Scores

Z_95 = 1.96  # standard errors, for 95% confidence
MIN_PROBABILITY = 1e-12  # keeps the log loss finite


class Chance(NamedTuple):
    name: str
    score: float
    beaten: bool  # by more than luck in the choice of held-out rows could explain


def mean_is_positive(gains: np.ndarray) -> bool:
    """A paired z-test on the rows' gains."""
    return len(gains) > 1 and bool(gains.mean() > Z_95 * gains.std(ddof=1) / math.sqrt(len(gains)))


def wilson_interval(right: int, total: int) -> list[float]:
    """Wilson's 95% interval for a proportion, which holds for small samples too. SciPy's needs a slow import."""
    z = Z_95
    p = right / total
    centre = p + z * z / (2 * total)
    margin = z * math.sqrt(p * (1 - p) / total + (z / (2 * total)) ** 2)
    return [bound / (1 + z * z / total) for bound in (centre - margin, centre + margin)]


def proportion(name: str, correct: np.ndarray) -> Scores:
    return {name: float(correct.mean()), f"{name}_interval": wilson_interval(int(correct.sum()), len(correct))}


def _f1(truth: np.ndarray, predicted: np.ndarray, average: str) -> float:
    from sklearn.metrics import f1_score

    return float(f1_score(truth, predicted, average=average, zero_division=0))


def classification_scores(probabilities: np.ndarray, truth: np.ndarray) -> Scores:
    """`truth` holds class indices. One past the last class is an unknown label, whose probability is 0."""
    from sklearn.metrics import roc_auc_score

    predicted = probabilities.argmax(1)
    known = truth < probabilities.shape[1]
    likelihoods = np.zeros(len(truth))
    likelihoods[known] = probabilities[known, truth[known]]
    scores = proportion("accuracy", predicted == truth) | {
        "f1": _f1(truth, predicted, "macro"),
        "loss": float(-np.log(likelihoods.clip(MIN_PROBABILITY)).mean()),
        "rows": len(truth),
    }
    if probabilities.shape[1] == 2 and set(truth) == {0, 1}:
        scores["macro_f1"] = scores["f1"]
        scores["f1"] = _f1(truth, predicted, "binary")
        scores["roc_auc"] = float(roc_auc_score(truth, probabilities[:, 1]))
    return scores


def class_scores(predicted: np.ndarray, truth: np.ndarray, classes: Sequence[str]) -> Scores:
    """From (rows, classes) Booleans: the scores of each class that occurs or is predicted."""
    hits, claimed, present = (counts.sum(0).tolist() for counts in (predicted & truth, predicted, truth))
    return {
        name: {
            "precision": hits[index] / max(claimed[index], 1),
            "recall": hits[index] / max(present[index], 1),
            "f1": 2 * hits[index] / (claimed[index] + present[index]),
            "rows": present[index],
        }
        for index, name in enumerate(classes)
        if claimed[index] or present[index]
    }


def multilabel_scores(predicted: np.ndarray, truth: np.ndarray) -> Scores:
    """From (rows, classes) Booleans. `truth` may have further columns, for unknown labels."""
    predicted = np.pad(predicted, [(0, 0), (0, truth.shape[1] - predicted.shape[1])])
    f1 = {"f1": _f1(truth, predicted, "micro"), "macro_f1": _f1(truth, predicted, "macro")}
    return {**f1, **proportion("accuracy", (truth == predicted).all(1)), "rows": len(truth)}


def regression_scores(predicted: np.ndarray, truth: np.ndarray) -> Scores:
    """A correlation with something constant counts as 0."""
    from scipy.stats import pearsonr, spearmanr

    errors = predicted - truth
    both_vary = np.ptp(predicted) > 0 and np.ptp(truth) > 0
    return {
        "rmse": float(np.sqrt(np.square(errors).mean())),
        "mae": float(np.abs(errors).mean()),
        "r2": float(1 - np.square(errors).mean() / truth.var()) if np.ptp(truth) else 0.0,
        "pearson": float(pearsonr(predicted, truth).statistic) if both_vary else 0.0,
        "spearman": float(spearmanr(predicted, truth).statistic) if both_vary else 0.0,
        "rows": len(truth),
    }
