"""The ways to a classifier, each of which can be fitted to any part of the labels."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ...few_labels.familiarity import MAX_PROTOTYPES, prototypes
from ...few_labels.labels import Labels
from ...few_labels.probe import DEFAULT_C, LinearProbe, fit_balanced_probe
from ...few_labels.self_training import Schedule, sharpen
from ...nn import Network
from ...options import Options
from ...training.budget import Budget
from ...training.loop import Job, Loop
from ...training.record import Plan
from .jobs import ContrastiveTuning, Distillation, Tuning
from .problem import Problem

POOL_WEIGHT = 0.2  # of a pseudo-labelled row in a probe, beside a labelled one
MAX_POOL_MASS = 2000  # of them all
NOTHING = np.arange(0)


@dataclass(frozen=True)
class Method:
    C: float = DEFAULT_C
    names: bool = True  # the classes' names and descriptions count as labelled rows
    schedule: Schedule | None = None  # of self-training on the pool
    tuned: bool = False

    @classmethod
    def from_plan(cls, plan: Plan) -> Self:
        schedule = None if plan.rounds is None else Schedule(plan.rounds, plan.graph)
        return cls(plan.C or DEFAULT_C, plan.names, schedule, tuned=not plan.freeze)

    def to_plan(self, budget: Budget) -> Plan:
        plan = Plan(budget, freeze=not self.tuned, C=self.C, method=self.title, names=self.names)
        return replace(plan, rounds=self.schedule.rounds, graph=self.schedule.graph) if self.schedule else plan

    @property
    def distils(self) -> bool:
        return self.tuned and self.schedule is not None

    @property
    def title(self) -> str:
        if self.schedule is None:
            return "contrastive tuning" if self.tuned else "a probe"
        return "tuning on the pool" if self.tuned else "a probe and the pool"


@dataclass
class Fit:
    """Its logits are as if classes were equally common, and are not calibrated."""

    network: Network | None  # None where the body is frozen
    probe: LinearProbe
    features: np.ndarray  # (rows, width) of rows that describe the classes
    classes: np.ndarray  # (rows,)
    pooled: bool = False  # most of those classes are pseudo-labels

    @cached_property
    def prototypes(self) -> np.ndarray:
        """A pool gives only means, since a cluster of its own may be of a class that is missing."""
        return prototypes(self.features, self.classes, 1 if self.pooled else MAX_PROTOTYPES)


class Learner:
    def __init__(self, problem: Problem, options: Options) -> None:
        self.problem = problem
        self.contrastive = ContrastiveTuning(problem, options)
        self.distillation = Distillation(problem, options)

    def labels(self, method: Method, held_out: np.ndarray) -> Labels:
        labels = self.problem.labels.without(held_out)
        return labels if method.names else labels.without_names()

    def features(self, fit: Fit, rows: np.ndarray) -> np.ndarray:
        return self.problem.frozen[rows] if fit.network is None else self.problem.read(fit.network, rows)

    def tuning(self, method: Method) -> Tuning:
        return self.contrastive if method.schedule is None else self.distillation

    def fit(self, method: Method, held_out: np.ndarray) -> Fit:
        """From all but the `held_out` examples. A method that tunes does so on a copy of the network."""
        labels = self.labels(method, held_out)
        if not method.tuned:
            return self._fit_frozen(method, labels)
        session = self.problem.session
        network = copy.deepcopy(self.problem.network)
        budget = Budget(steps=self.tuning(method).steps(labels))
        job = replace(self.job(method, labels, network), is_trial=True)
        Loop(job, budget, session.runtime, None, group=session.group).run()
        return self.finish(method, labels, network)

    def job(self, method: Method, labels: Labels, network: Network, resuming: bool = False) -> Job:
        if method.schedule is None:
            return self.contrastive.job(network, labels)
        rows, pseudo_labels = self._pseudo_labels(method.schedule, labels)
        if not resuming:
            self._pool_probe(labels, rows, pseudo_labels).copy_to(network.heads[self.problem.task.head])
        return self.distillation.job(network, labels, np.setdiff1d(rows, self.problem.unseen_pool), pseudo_labels)

    def finish(self, method: Method, labels: Labels, network: Network) -> Fit:
        """After its job. Contrastive tuning leaves the head to be fitted."""
        features = self.problem.read(network, labels.rows)
        if method.schedule is None:
            probe = fit_balanced_probe(features, labels.one_hot, method.C)
        else:
            probe = LinearProbe.from_head(network.heads[self.problem.task.head])
        return Fit(network, probe, features, labels.classes)

    def _fit_frozen(self, method: Method, labels: Labels) -> Fit:
        frozen = self.problem.frozen
        if method.schedule is None:
            features = frozen[labels.rows]
            return Fit(None, fit_balanced_probe(features, labels.one_hot, method.C), features, labels.classes)
        rows, pseudo_labels = self._pseudo_labels(method.schedule, labels)
        probe = self._pool_probe(labels, rows, pseudo_labels)
        return Fit(None, probe, frozen[rows], pseudo_labels[rows].argmax(1), pooled=True)

    def _pseudo_labels(self, schedule: Schedule, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
        """The rows to learn from, the labelled ones first, and the (all rows, classes) targets."""
        pseudo_labels = sharpen(self.problem.teacher.predict(labels, schedule), labels)
        return np.concatenate([labels.rows, self.problem.pool]), pseudo_labels

    def _pool_probe(self, labels: Labels, rows: np.ndarray, pseudo_labels: np.ndarray) -> LinearProbe:
        masses = pseudo_labels[rows]
        masses[len(labels.rows) :] *= min(POOL_WEIGHT, MAX_POOL_MASS / len(self.problem.pool))
        return fit_balanced_probe(self.problem.frozen[rows], masses)
