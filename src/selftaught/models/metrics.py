"""Scores for predictions, with their uncertainty."""

import math
from typing import Any

import numpy as np


def interval(right: int, total: int) -> list[float]:
    """Wilson's 95% interval for a proportion, which holds for small samples too."""
    z, share = 1.96, right / total
    centre, spread = share + z * z / (2 * total), z * math.sqrt(share * (1 - share) / total + (z / (2 * total)) ** 2)
    return [(centre + sign * spread) / (1 + z * z / total) for sign in (-1, 1)]


def classification_scores(probabilities: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
    """`truth` holds class numbers. A number past the last class is a label that the model does not know."""
    from sklearn.metrics import f1_score, roc_auc_score

    predicted, known = probabilities.argmax(1), truth < probabilities.shape[1]
    right = int((predicted == truth).sum())
    scores = {
        "accuracy": right / len(truth),
        "accuracy_interval": interval(right, len(truth)),
        "f1": float(f1_score(truth, predicted, average="macro", zero_division=0)),
        "loss": float(-np.log(probabilities[known, truth[known]].clip(1e-12)).mean()),
        "rows": len(truth),
    }
    if probabilities.shape[1] == 2 and set(truth) == {0, 1}:
        scores["roc_auc"] = float(roc_auc_score(truth, probabilities[:, 1]))
    return scores
