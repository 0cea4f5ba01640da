"""Incremental learning of a head without catastrophic forgetting, although the rows that it learned from are gone.

In their place stands a Gaussian for each class over the head's features, as in SLCA (Zhang et al. 2023). Features
drawn from those are labelled by the old head, and replayed together with the new rows.

A published model has no such statistics. It replays the features of random inputs instead, and those of the new
rows moved to where its head sees each of the old classes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ...data.tabular.codec import ColumnCodec
from ...few_labels.probe import DEFAULT_C, LinearProbe, Sample, fit_probe
from ...few_labels.statistics import ClassStatistics, draw_count
from ...models.tasks import Task
from ...ops import Layout

# What is assumed of a head that comes with no statistics. Calibrated probes of texts and images are much like this.
ASSUMED_COUNT = 200  # rows in each class
ASSUMED_MARGIN = 6.0  # by which a class's logit leads at its mean
ASSUMED_LOGIT_STD = 1.3  # within a class
ASSUMED_SPREAD = 0.5  # of the old rows about the new ones, relative to that of random inputs

TYPICAL_WEIGHT = 40  # rows that a typical class counts for against the penalty, unless the new rows are more
CORRECTION_SHARE = 0.15  # of a typical class's weight, that the new rows of a known class have at least
GUESSED_CORRECTION_SHARE = 0.3  # the same without statistics, where guessed old rows crowd round the new ones


def class_groups(task: Task, targets: np.ndarray) -> sparse.csr_array:
    """(units, 1 + outputs): 1 for each class that a unit has, or in the first column if it has none"""
    classes = task.multi_hot(targets)
    return sparse.hstack([sparse.csr_array(classes.sum(1)[:, None] == 0), classes], "csr", np.float32)


@dataclass
class Rehearsal:
    task: Task
    old_head: LinearProbe
    statistics: ClassStatistics | None  # None where the model came without any
    seed: int
    encode_random_inputs: Callable[[], np.ndarray]

    @cached_property
    def background(self) -> np.ndarray:
        return self.encode_random_inputs()

    @property
    def old_outputs(self) -> int:
        return len(self.old_head.bias)

    @property
    def old_counts(self) -> np.ndarray:
        """For each column of `class_groups`, how many units the old head learned from."""
        if self.statistics:
            return self.statistics.counts
        return np.append(0 if self.task.exclusive else ASSUMED_COUNT, np.full(self.old_outputs, ASSUMED_COUNT))

    def is_covered_by(self, targets: np.ndarray) -> bool:
        """Whether these have at least half as many of every class as the old head learned from."""
        counts = class_groups(self.task, targets).sum(0)
        return bool((counts[: len(self.old_counts)] >= self.old_counts / 2).all())

    def old_logits(self, features: np.ndarray) -> np.ndarray:
        """They rule out the classes that the old head lacked."""
        added = self.task.head_config().outputs - self.old_outputs
        return np.pad(self.old_head(features), [(0, 0), (0, added)], constant_values=-1e4)

    def fit(self, new: Sample, replay: bool, seconds: float) -> LinearProbe:
        """A probe whose L2 penalty is on its distance from the old head."""
        task, old = self.task, self.old_head
        features = new.features
        targets = task.soft_targets(new.targets, self.old_logits(features), self.old_outputs)
        weights = np.ones(len(features))
        C = DEFAULT_C
        if replay:
            typical_count = float(np.median(self.old_counts[self.old_counts > 0]))
            drawn, drawn_weights = self.statistics.draw(self.seed) if self.statistics else self._guess_old_rows(new)
            features = np.concatenate([features, drawn])
            targets = np.concatenate([targets, task.activation(self.old_logits(drawn))])
            weights = np.concatenate([self._balanced_weights(new, typical_count), drawn_weights])
            C *= min(max(TYPICAL_WEIGHT, len(new.units)) / typical_count, 1)
        outputs = task.head_config().outputs
        added = (0, outputs - self.old_outputs)
        start = LinearProbe(np.pad(old.weight, [added, (0, 0)], "mean"), np.pad(old.bias, added, "mean"))
        start_logits = torch.from_numpy(start(features))
        unit_weights = torch.from_numpy(weights).float()

        def loss(changes: Tensor, soft_targets: np.ndarray, _: Layout) -> tuple[Tensor, float]:
            losses = task.soft_losses(start_logits + changes, torch.from_numpy(soft_targets))
            return losses @ unit_weights, float(weights.sum())

        sample = Sample(features, targets.astype(np.float32), Layout(np.ones(len(features))))
        change = fit_probe(sample, loss, outputs, C, seconds)
        return LinearProbe(start.weight + change.weight, start.bias + change.bias)

    def _guess_old_rows(self, new: Sample) -> tuple[np.ndarray, np.ndarray]:
        """As `ClassStatistics.draw`. A guess that falls among the `new` rows gives way to them, since they are real."""
        from sklearn.neighbors import NearestNeighbors

        drawn = self.background
        weights = np.full(len(drawn), self.old_counts.sum() / len(drawn))
        # A table's random rows have the ranges of its real columns, so they need nothing beside them.
        if not isinstance(self.task.checkpoint.codec, ColumnCodec):
            moved = self._move_to_old_classes(new.features)
            drawn = np.concatenate([drawn, moved])
            weights = np.append(weights, np.full(len(moved), weights.sum() / len(moved))) / 2
        if len(new.features) < 2:
            return drawn, weights
        neighbours = NearestNeighbors(n_neighbors=1).fit(new.features)
        is_far = neighbours.kneighbors(drawn)[0][:, 0] > np.median(neighbours.kneighbors()[0])
        return drawn[is_far], weights[is_far]

    def _move_to_old_classes(self, new: np.ndarray) -> np.ndarray:
        """New features, with noise, then moved the shortest way to the logits of each old class in turn."""
        generator = np.random.default_rng(self.seed)
        weight = self.old_head.weight.astype(np.float64)
        if self.task.exclusive:  # a softmax ignores what all logits share
            weight -= weight.mean(0)
        # A class's weights point from the centre of the features towards its mean.
        gram = weight @ weight.T
        runners_up = np.where(np.eye(len(weight)), -np.inf, gram).max(1) if self.task.exclusive else 0
        class_logits = gram * ASSUMED_MARGIN / max(np.median(gram.diagonal() - runners_up), 1e-12)
        if not self.task.exclusive:
            class_logits = np.vstack([np.zeros(len(class_logits)), class_logits]) - ASSUMED_MARGIN / 2
        count = draw_count(len(class_logits))
        logits = generator.normal(class_logits[np.arange(count) % len(class_logits)], ASSUMED_LOGIT_STD)
        noise = generator.choice(self.background, count) - self.background.mean(0)
        features = generator.choice(new, count) + ASSUMED_SPREAD * noise
        return (features + (logits - self.old_head(features)) @ np.linalg.pinv(weight, 1e-4).T).astype(np.float32)

    def _balanced_weights(self, new: Sample, typical_count: float) -> np.ndarray:
        """(units,) so that a new class counts as a typical one does, however few its rows"""
        groups = class_groups(self.task, new.targets)
        correction_share = CORRECTION_SHARE if self.statistics else GUESSED_CORRECTION_SHARE
        shares = np.where(np.arange(groups.shape[1]) > self.old_outputs, 1, correction_share)
        return (groups * (shares * typical_count / groups.sum(0).clip(1))).max(1).toarray().ravel().clip(1)
