"""Features of texts from counts alone: TF-IDF, and its reduction by latent semantic analysis (LSA)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

LSA_RANK = 200
MAX_SVD_CELLS = 2_000_000  # non-zero features that the SVD is fitted to; further rows are only projected


def tfidf_vectoriser(texts: Sequence[str]) -> Any:
    """Unfitted. It has word and character n-grams together, which suits both English and Korean."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import FeatureUnion

    options = {"sublinear_tf": True, "max_features": 100_000, "dtype": np.float32}
    words = TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]", **options)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 3), **options)
    if sum(map(len, texts)) > 3_000_000:  # then character n-grams take long, and words have data enough
        return words
    return FeatureUnion([("words", words), ("characters", characters)], transformer_weights={"words": 0.5})


def tfidf(texts: Sequence[str]) -> sparse.csr_array:
    """(texts, n-grams)"""
    return sparse.csr_array(tfidf_vectoriser(texts).fit_transform(texts))


def shared_ngrams(weights: sparse.csr_array) -> np.ndarray:
    """(n-grams,) those in more than one text. The others, which are most, relate no text to another."""
    text_counts = np.bincount(weights.indices, minlength=weights.shape[1])
    return text_counts >= min(2, int(text_counts.max()))


def lsa(weights: sparse.csr_array) -> np.ndarray:
    """(texts, n-grams) TF-IDF → (texts, rank), each row of length 1"""
    from sklearn.preprocessing import normalize
    from sklearn.utils.extmath import randomized_svd

    sample = weights[:: weights.nnz // MAX_SVD_CELLS + 1]
    shared = shared_ngrams(sample)
    _, _, components = randomized_svd(sample[:, shared], LSA_RANK, n_iter=3, random_state=0)
    return normalize(weights[:, shared] @ components.T)
