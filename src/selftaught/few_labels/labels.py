"""The labels that a fit may use, what they say of the classes' shares, and folds of them."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import gammaln, softmax

from .probe import FOLDS

CONCENTRATIONS = np.geomspace(0.3, 300, 25)  # of a symmetric Dirichlet prior: from very uneven classes to equal ones
# Probes are fitted as if classes were equally common. They still favour the common ones, so by default only this
# part of the log prior is added back (logit adjustment: Menon et al. 2021).
PRIOR_STRENGTH = 0.5


def class_shares(counts: np.ndarray) -> np.ndarray:
    """The posterior mean under a hierarchical Dirichlet. Counts no more uneven than by chance give even shares."""
    classes, total = len(counts), counts.sum()
    alpha = CONCENTRATIONS[:, None]
    evidence = (gammaln(counts + alpha) - gammaln(alpha)).sum(1)
    evidence += gammaln(classes * CONCENTRATIONS) - gammaln(total + classes * CONCENTRATIONS)
    return (softmax(evidence) @ ((counts + alpha) / (total + classes * alpha))).astype(np.float32)


def name_as_text(name: str) -> str | None:
    """`card_arrival` and `CardArrival` are "card arrival". None for a code, such as 3, B or LABEL_0, or for a yes."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_\s]+", " ", name).strip()
    is_code = re.fullmatch(r"(?i)(label|class|category|cluster|topic|group|[a-z])?[\W\d]*", words)
    is_answer = re.fullmatch(r"(?i)yes|no|true|false|예|아니오|아니요", words)
    return None if is_code or is_answer else words


@dataclass(frozen=True)
class Labels:
    """Rows are numbered with the labelled examples first. Any others here are the classes' names and descriptions."""

    rows: np.ndarray
    classes: np.ndarray  # of those rows
    num_classes: int
    num_examples: int
    originals: np.ndarray  # of those rows: the first row that has the same input
    declared: bool = True  # the classes were listed, and are not known only from the examples

    @classmethod
    def of(cls, classes: np.ndarray, num_classes: int, codes: np.ndarray, declared: bool = True) -> Self:
        """`codes` has a hash for each example. Any further `classes` are those of names."""
        _, first_rows, groups = np.unique(codes, return_index=True, return_inverse=True)
        rows = np.arange(len(classes))
        originals = np.append(first_rows[groups], rows[len(codes) :])
        return cls(rows, classes, num_classes, len(codes), originals, declared)

    def without(self, rows: np.ndarray) -> Labels:
        """Nor their copies, nor a name that only they gave away: new rows too may be of classes not yet met."""
        kept = ~np.isin(self.originals, rows)
        if not self.declared:
            kept &= np.isin(self.classes, self.classes[kept & (self.rows < self.num_examples)])
        return replace(self, rows=self.rows[kept], classes=self.classes[kept], originals=self.originals[kept])

    def without_names(self) -> Labels:
        return self.without(self.rows[self.rows >= self.num_examples])

    def folds(self, seed: int) -> list[np.ndarray]:
        """Of the originals alone, or one text that is often repeated would decide everything."""
        distinct = np.unique(self.originals[: self.num_examples])
        return [distinct[fold] for fold in _stratified_folds(self.classes[distinct], seed)]

    @cached_property
    def is_learnable(self) -> np.ndarray:
        """(rows,) False where a class has only this row or its copies, which cannot be got right out of fold"""
        known = self if self.declared else self.without_names()
        distinct_counts = np.bincount(known.classes[known.originals == known.rows], minlength=self.num_classes)
        return distinct_counts[self.classes] > 1

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.classes, minlength=self.num_classes)

    @cached_property
    def one_hot(self) -> np.ndarray:
        return (self.classes[:, None] == np.arange(self.num_classes)).astype(np.float32)

    @cached_property
    def shares(self) -> np.ndarray:
        """A class with nothing to learn it from gets next to none, so that no row is pushed into it."""
        shares = class_shares(self.without_names().counts)
        shares[self.counts == 0] = 1e-6
        return shares / shares.sum()

    @property
    def log_prior(self) -> np.ndarray:
        """To be added to calibrated logits."""
        return PRIOR_STRENGTH * np.log(self.shares)


def _stratified_folds(classes: np.ndarray, seed: int) -> list[np.ndarray]:
    """The rows that each stratified fold holds out."""
    shuffled = np.random.default_rng(seed).permutation(len(classes))
    by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
    return [np.sort(by_class[fold::FOLDS]) for fold in range(min(FOLDS, len(classes)))]
