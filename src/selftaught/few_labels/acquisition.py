"""Which rows are most worth labelling."""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize

from .graph import neighbour_graph, propagate
from .views import standardised

ALPHA = 0.9  # smoothing draws each vector towards the core of its cluster
CANDIDATES = 10  # uncertain rows, for each one that is wanted


def _clusters(vectors: np.ndarray, count: int, seed: int, weights: np.ndarray | None = None) -> list[np.ndarray]:
    """By k-means: the heaviest cluster first, and in each the row nearest to its centre first."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # equal vectors leave clusters empty
        means = KMeans(count, max_iter=20, random_state=seed % 2**32).fit(vectors, sample_weight=weights)
    distances = np.linalg.norm(vectors - means.cluster_centers_[means.labels_], axis=1)
    sizes = np.bincount(means.labels_, minlength=count)
    members = np.split(np.lexsort((distances, means.labels_)), sizes.cumsum()[:-1])
    masses = np.bincount(means.labels_, weights, minlength=count)
    return [members[cluster] for cluster in np.argsort(-masses, kind="stable")]


def _in_turn(clusters: list[np.ndarray], count: int) -> np.ndarray:
    """The first row of each cluster, then the second of each, until there are `count`."""
    ranks = np.concatenate([np.arange(len(rows)) for rows in clusters])
    return np.concatenate(clusters)[np.argsort(ranks, kind="stable")[:count]]


def typical_rows(vectors: np.ndarray, is_labelled: np.ndarray, count: int, seed: int) -> np.ndarray:
    """The centres of the largest clusters that have no label yet, as in TypiClust (Hacohen et al. 2022)."""
    centred = standardised(normalize(vectors))
    smoothed = normalize(propagate(neighbour_graph(centred), centred, ALPHA))
    covered = min(int(is_labelled.sum()), 4 * count)  # beyond that, clusters would be too small to have a centre
    clusters = _clusters(smoothed, min(count + covered, len(vectors)), seed)
    clusters.sort(key=lambda rows: is_labelled[rows].sum())
    return _in_turn([rows[~is_labelled[rows]] for rows in clusters], count)


def uncertain_rows(vectors: np.ndarray, probabilities: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Varied rows among those with the least margin between two classes (Zhdanov 2019)."""
    second, first = np.sort(probabilities, axis=1)[:, -2:].T
    doubt = 1.001 - (first - second)
    candidates = np.argsort(-doubt, kind="stable")[: CANDIDATES * count]
    clusters = _clusters(normalize(vectors[candidates]), min(count, len(candidates)), seed, doubt[candidates])
    return candidates[_in_turn(clusters, count)]
