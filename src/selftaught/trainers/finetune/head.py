"""Fitting the head's last layer: as a linear probe or, where the model has the task already, by rehearsal."""

import math

import numpy as np
from torch import Tensor

from ...data.splitting import hold_out
from ...few_labels.familiarity import Familiarity, nearest_distances, prototypes, signs
from ...few_labels.probe import DEFAULT_C, LinearProbe, Sample, fit_probe, select_C, stratified_folds
from ...few_labels.statistics import ClassStatistics
from ...nn import Head
from ...ops import Layout
from ...training.record import Plan
from .features import FeatureCache
from .labelled import LabelledData
from .plan import PROBE_SHARE
from .rehearsal import Rehearsal, class_groups

MAX_PROBE_BYTES = 1 << 29  # of features
MIN_PROBE_SECONDS = 2
MIN_STATISTICS_ROWS = 32  # of each class
MAX_STATISTICS_ROWS = 4000  # in all


class HeadFitter:
    def __init__(self, head: Head, data: LabelledData, features: FeatureCache, rehearsal: Rehearsal | None) -> None:
        self.head = head
        self.data = data
        self.task = data.task
        self.features = features
        self.rehearsal = rehearsal
        self.outputs = self.task.head_config().outputs
        self.seconds = max(PROBE_SHARE * 60 * (features.session.budget.minutes or math.inf), MIN_PROBE_SECONDS)

    def fit(self, plan: Plan, warm_start: bool) -> None:
        """On the frozen body's features, and sets the plan's C. A `warm_start` for tuning needs only a subsample."""
        rows = self.data.train
        units = self.features.inputs.units.lengths[rows].sum()
        share = min(plan.share, MAX_PROBE_BYTES / (4 * units * self.features.body.config.width))
        if warm_start and not plan.refit:
            share = min(share, max(1000, 60 * self.outputs) / len(rows), 20_000 / units)
        strata = self._strata(rows)
        if share < 1:
            kept = ~hold_out([[str(row)] for row in rows], strata.tolist(), 1 - share, self.features.session.seed)
            rows, strata = rows[kept], strata[kept]
        sample = self.features.sample(rows)
        if self.rehearsal is None:
            max_C = DEFAULT_C if warm_start else math.inf  # a more confident head leaves the body too little gradient
            plan.C = select_C(stratified_folds(sample, strata), self.task.loss, self.outputs, max_C, self.seconds)
        self._probe(sample, plan, tuned=False).copy_to(self.head)

    def calibrate(self, plan: Plan, valid: Sample, tuned: bool, scale_logits: bool) -> np.ndarray:
        """Temperature scaling on the held-out rows → their logits, from before the head may learn from them too"""
        probe = LinearProbe.from_head(self.head)
        refit = plan.refit and (plan.C is not None or self.rehearsal is not None)
        if refit and tuned:  # a short run leaves the head behind the body
            probe = self._probe(self.features.sample(self.data.train), plan, tuned)
        logits = probe(valid.features)
        scale = self.task.inverse_temperature(logits, valid.targets, valid.units) if scale_logits else 1.0
        if refit:
            probe = self._probe(self.features.sample(np.arange(len(self.data.examples))), plan, tuned, probe)
        probe.copy_to(self.head, scale)
        return logits * scale

    def familiarity(self, plan: Plan, valid: Sample, probabilities: np.ndarray) -> dict[str, Tensor]:
        """Calibrated on the held-out rows, with prototypes that they had no part in."""
        sample = self.describing_sample(plan, self.data.train)
        found = prototypes(sample.features, sample.targets)
        held_out = signs(nearest_distances(valid.features, found), probabilities)
        familiarity = Familiarity.calibrate(found, self.outputs, held_out)
        return familiarity.to_tensors() if familiarity else {}

    def statistics(self, plan: Plan, earlier: ClassStatistics | None) -> ClassStatistics:
        """For later rehearsal."""
        sample = self.describing_sample(plan, np.arange(len(self.data.examples)))
        counts = class_groups(self.task, self.features.targets).sum(0)
        statistics = ClassStatistics.estimate(sample.features, class_groups(self.task, sample.targets), counts)
        return earlier.merge(statistics) if earlier else statistics

    def describing_sample(self, plan: Plan, rows: np.ndarray) -> Sample:
        """Those of the rows that are cached and, time allowing, enough more to describe every class."""
        rows = np.random.default_rng(0).permutation(rows)
        is_cached = np.isin(rows, list(self.features.by_row))
        rows = np.concatenate([rows[is_cached], rows[~is_cached]])
        strata = self._strata(rows)
        ranks = np.empty(len(rows), int)  # within each stratum
        ranks[np.argsort(strata, kind="stable")] = Layout(np.bincount(strata)).positions
        min_rows = MIN_STATISTICS_ROWS if plan.share == 1 or not is_cached.any() else 0
        wanted = (np.arange(len(rows)) < is_cached.sum()) | (ranks < min_rows)
        return self.features.sample(rows[wanted][np.argsort(ranks[wanted], kind="stable")[:MAX_STATISTICS_ROWS]])

    def _strata(self, rows: np.ndarray) -> np.ndarray:
        return np.unique(list(map(repr, self.task.strata(self.data.examples.take(rows)))), return_inverse=True)[1]

    def _probe(self, sample: Sample, plan: Plan, tuned: bool, start: LinearProbe | None = None) -> LinearProbe:
        if self.rehearsal is not None:  # a tuned body no longer gives the features that would be replayed
            return self.rehearsal.fit(sample, replay=not tuned, seconds=self.seconds)
        assert plan.C is not None
        return fit_probe(sample, self.task.loss, self.outputs, plan.C, self.seconds, start)
