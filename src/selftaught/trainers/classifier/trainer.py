"""A classifier from few labels or none, from the names of its classes, and from a pool of unlabelled rows.

No label is held out for good. Cross-validation chooses among four methods, gives the score and calibrates the
probabilities; the method is then fitted to every label.
"""

import copy

import numpy as np
from scipy.special import softmax
from torch import Tensor

from ...checkpoints.checkpoint import Checkpoint
from ...console import log
from ...data.table import counted, listed
from ...few_labels.familiarity import Familiarity, nearest_distances, signs
from ...few_labels.labels import Labels
from ...few_labels.probe import LinearProbe, one_blas_thread
from ...few_labels.statistics import ClassStatistics
from ...metrics.baselines import PlainFeatures, Splits, best_baseline
from ...nn import Network
from ...reports import Figure
from ...training.budget import Budget
from ...training.loop import Job
from ...training.record import Record, Scores
from ..finetune.base import TaskTrainer
from ..finetune.labelled import BASELINE_SECONDS, BASELINE_SHARE
from ..finetune.rehearsal import class_groups
from .methods import NOTHING, Fit, Learner, Method
from .out_of_fold import Calibration
from .problem import Problem
from .selection import Selector


class FewLabelTrainer(TaskTrainer):
    @property
    def labels(self) -> Labels:
        return self.learner.labels(self.choice.method, NOTHING)

    @property
    def _tunes(self) -> bool | None:
        """None leaves it to cross-validation."""
        if self.options.freeze:
            return False
        budget = self.session.budget
        return True if self.tuning_flags or budget.steps or budget.epochs else None

    def start(self, record: Record) -> Checkpoint:
        self._set_up(record)
        with one_blas_thread():
            self.choice = self.selector.choose(self._tunes)
        method = self.choice.method
        budget = Budget(steps=self.learner.tuning(method).steps(self.labels)) if method.tuned else Budget()
        record.plan = method.to_plan(budget)
        self._announce(method)
        self.resuming = False
        return self.task.checkpoint

    def resume(self, checkpoint: Checkpoint) -> None:
        self._set_up(checkpoint.record)
        with one_blas_thread():
            self.choice = self.selector.settle_on(Method.from_plan(checkpoint.record.plan))
        self.task.checkpoint = checkpoint
        self.resuming = True

    def job(self, checkpoint: Checkpoint) -> Job | None:
        if not self.choice.method.tuned:
            return None
        return self.learner.job(self.choice.method, self.labels, checkpoint.network, self.resuming)

    def describe(self, checkpoint: Checkpoint) -> str:
        return f"on {counted(self.problem.num_seen if self.choice.method.schedule else len(self.labels.rows), 'row')}"

    def conclude(self, checkpoint: Checkpoint) -> tuple[Scores | None, list[Figure]]:
        method, out_of_fold = self.choice.method, self.choice.out_of_fold
        if method.tuned:
            fit = self.learner.finish(method, self.labels, checkpoint.network)
        else:
            fit = self.learner.fit(method, NOTHING)
        calibration = out_of_fold.calibration if out_of_fold else Calibration()
        probe = calibration.of_probe(fit.probe, self.problem.labels)
        probe.copy_to(checkpoint.network.heads[self.task.head])
        checkpoint.statistics = self._statistics(fit) | self._familiarity(fit, probe) | self.labelled_rows()
        self._note_rare_classes()
        return self._score(fit, probe)

    def _set_up(self, record: Record) -> None:
        task, session = self.task, self.session
        network = Network(copy.deepcopy(self.base.network.body), {str(task.head): task.head_config()})
        session.runtime.place(network)
        task.checkpoint = self.new_checkpoint(network, record)
        self.problem = problem = Problem(self.data, network, session, self.options.truncate)
        pool = f", {counted(len(problem.pool), 'unlabelled row')}" if len(problem.pool) else ""
        log.info(f"  classify: {counted(len(problem.truth), 'labelled row')}, {task.describe()}{pool}")
        if len(problem.pool) and not problem.has_pool:
            log.info(f"  left out {counted(len(problem.pool), 'row')} with no label: too few to learn from")
        self.learner = Learner(problem, self.options)
        self.selector = Selector(self.learner, session.budget.minutes or self.default_minutes)

    def _announce(self, method: Method) -> None:
        accuracies = self.selector.accuracies
        if not self.problem.folds:
            log.info(f"With too few labels to choose by, it takes {method.title}")
        elif accuracies[method.title] == max(accuracies.values()) or self._tunes:
            log.info(f"Chose {method.title}")
        else:
            log.info(f"Chose {method.title}, by the steadier Brier score (less is better); a near tie goes to tuning")

    def _statistics(self, fit: Fit) -> dict[str, Tensor]:
        groups = class_groups(self.task, fit.classes)
        return ClassStatistics.estimate(fit.features, groups, np.append(0, self.labels.counts)).to_tensors()

    def _familiarity(self, fit: Fit, probe: LinearProbe) -> dict[str, Tensor]:
        """Rows that were chosen for being typical would make it too strict, so a pool that was learned has a say."""

        def signs_of(rows: np.ndarray) -> np.ndarray:
            features = self.learner.features(fit, rows)
            return signs(nearest_distances(features, fit.prototypes), softmax(probe(features), axis=1))

        method, out_of_fold = self.choice.method, self.choice.out_of_fold
        held_out = learned = None
        if method.distils:  # distances in a fold's network, after its shorter run, say nothing of those in this one
            held_out = signs_of(self.problem.unseen_pool)
        elif method.schedule:
            learned = signs_of(self.problem.pool)
        if out_of_fold and out_of_fold.distances is not None and not method.distils:
            held_out = signs(out_of_fold.distances, out_of_fold.probabilities)
        familiarity = Familiarity.calibrate(fit.prototypes, self.labels.num_classes, held_out, learned)
        return familiarity.to_tensors() if familiarity else {}

    def _note_rare_classes(self) -> None:
        counts = self.labels.without_names().counts
        rare = [name for name, count in zip(self.task.classes(), counts, strict=True) if count < 2]
        if rare and len(self.problem.truth):
            log.info(f"More labels would help most for {listed(rare, 5)}, with one row or none")
        if len(rare) > len(self.problem.truth) / 20 and not self.session.classes:
            log.info("So many rare classes suggest that others have no row yet. --classes can list them all.")

    def _score(self, fit: Fit, probe: LinearProbe) -> tuple[Scores | None, list[Figure]]:
        """On the rows of --valid, or else out of fold."""
        problem, out_of_fold = self.problem, self.choice.out_of_fold
        if len(problem.valid):
            examples = self.data.examples.take(self.data.valid)
            outputs = softmax(probe(self.learner.features(fit, problem.valid)), axis=1)
            train = np.arange(len(problem.truth)) if len(problem.truth) > 1 else problem.labels.rows
            splits = [(train, problem.valid)]
            scores: Scores = {}
        elif out_of_fold:
            examples, outputs = problem.examples.take(out_of_fold.rows), out_of_fold.probabilities
            folds = [rows for rows in problem.folds if rows[0] in out_of_fold.rows]
            splits = [(problem.labels.without(rows).without_names().rows, rows) for rows in folds]
            scores = {"folds": len(splits)}
            if self.choice.method.distils and self.learner.distillation.shortens_folds:
                scores["shorter_runs"] = True
        else:
            return None, []
        name, accuracy = self._baseline(splits)
        baseline = self.task.checkpoint.record.baseline = {"baseline": name, "baseline_accuracy": accuracy}
        scores = self.task.scores(outputs, examples) | scores | baseline | {"methods": self.selector.accuracies}
        if len(problem.truth):
            scores |= self.chance(outputs, examples)
        return scores, self.task.figures(outputs, examples)

    def _baseline(self, splits: Splits) -> tuple[str, float]:
        problem, minutes = self.problem, self.session.budget.minutes
        seconds = BASELINE_SHARE * 60 * minutes if minutes else BASELINE_SECONDS
        known = np.concatenate([problem.labels.rows, problem.valid])
        classes = np.zeros(len(problem.rows), int)
        classes[problem.labels.rows] = problem.labels.classes
        classes[problem.valid] = problem.task.class_indices(self.data.examples.take(self.data.valid).labels)
        if self.base.reads_text:  # the pool adds to the statistics of words
            return best_baseline(problem.lexical, classes, splits, seconds)
        splits = [(known.searchsorted(train), known.searchsorted(test)) for train, test in splits]
        return best_baseline(PlainFeatures(list(problem.flat(known))), classes[known], splits, seconds)
