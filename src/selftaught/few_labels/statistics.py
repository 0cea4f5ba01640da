"""What a model folder keeps of the rows that its head was fitted to."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..data.splitting import text_hash


def draw_count(classes: int) -> int:
    return int(np.clip(30 * classes, 2000, 10_000))


@dataclass
class ClassStatistics:
    """A Gaussian for the units of no class, then one for each class. They share a covariance, as in LDA."""

    counts: np.ndarray  # (groups,)
    means: np.ndarray  # (groups, width)
    covariance: np.ndarray  # (width, width)

    @classmethod
    def estimate(cls, features: np.ndarray, groups: sparse.csr_array, counts: np.ndarray) -> Self:
        """From a sample of the units, and the `counts` among all of them."""
        sampled = groups.sum(0)
        means = groups.T @ features / sampled.clip(1)[:, None]
        residuals = features - groups @ means / groups.sum(1)[:, None]
        degrees_of_freedom = max(len(features) - np.count_nonzero(sampled), 1)
        return cls(np.where(sampled > 0, counts, 0), means, residuals.T @ residuals / degrees_of_freedom)

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Self:
        return cls(*(tensors[field.name].numpy() for field in fields(cls)))

    def to_tensors(self) -> dict[str, Tensor]:
        return {name: torch.tensor(array, dtype=torch.float32) for name, array in vars(self).items()}

    def merge(self, new: ClassStatistics) -> ClassStatistics:
        """Of the rows of both. The `new` ones may have more classes."""
        added = len(new.counts) - len(self.counts)
        counts = np.pad(self.counts, (0, added)) + new.counts
        class_shares = (new.counts / counts.clip(1))[:, None]
        means = (1 - class_shares) * np.pad(self.means, [(0, added), (0, 0)]) + class_shares * new.means
        share = new.counts.sum() / counts.sum()
        return ClassStatistics(counts, means, (1 - share) * self.covariance + share * new.covariance)

    def draw(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """(draws, width) features, and (draws,) how many rows each stands for"""
        present = self.counts > 0
        # Half in proportion and half evenly, so that both common and rare classes have enough.
        shares = self.counts / self.counts.sum() + present / present.sum()
        sizes = np.ceil(draw_count(int(present.sum())) * shares / 2).astype(int)
        groups = np.repeat(np.arange(len(sizes)), sizes)
        noise = np.random.default_rng(seed).multivariate_normal(
            np.zeros(len(self.covariance)), self.covariance, len(groups), check_valid="ignore", method="eigh"
        )
        return (self.means[groups] + noise).astype(np.float32), self.counts[groups] / sizes[groups]


def row_codes(keys: Iterable[Sequence[str]]) -> np.ndarray:
    """A 32-bit hash of each row's key, by which `suggest` knows the rows that have been labelled."""
    return np.array([int(text_hash(key, 0) * 2**32) for key in keys], np.int64)
