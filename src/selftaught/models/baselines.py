"""The plain linear model that a fine-tuned one must beat."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np


def tfidf(texts: Sequence[str]) -> Any:
    """Words and runs of characters together, which suits both English and Korean."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import FeatureUnion

    options: dict[str, Any] = {"sublinear_tf": True, "max_features": 100_000}
    words = TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]", **options)
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 3), **options)
    if sum(map(len, texts)) > 2_000_000:  # then the runs of characters take long, and words have data enough
        return words.fit(texts)
    return FeatureUnion([("words", words), ("letters", letters)], transformer_weights={"words": 0.5}).fit(texts)


def linear_baseline(rows: Sequence[Any], truth: np.ndarray, tests: Sequence[Any]) -> tuple[str, np.ndarray]:
    """Its name and its predictions: classes for integers, numbers for floats, and logits for a matrix of marks.

    Rows are tuples of texts, or arrays of numbers.
    """
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.multiclass import OneVsRestClassifier

    known: Any
    new: Any
    if text := isinstance(rows[0], tuple):
        known, new = ([" ".join(row) for row in part] for part in (rows, tests))
        known, new = map(tfidf(known).transform, (known, new))
    else:
        known, new = (np.stack(part).reshape(len(part), -1) for part in (rows, tests))
    logistic = LogisticRegression(
        C=10 if text else 1, solver="liblinear", dual=text, tol=0.1 if text else 0.01, random_state=0
    )
    model = Ridge(tol=1e-3) if truth.dtype.kind == "f" else OneVsRestClassifier(logistic)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of rare classes and loose convergence, which a baseline may have
        model.fit(known, truth)
    name = f"{'TF-IDF with ' * text}{'ridge' if truth.dtype.kind == 'f' else 'logistic'} regression"
    return name, model.predict_proba(new) - 0.5 if truth.ndim == 2 else model.predict(new)
