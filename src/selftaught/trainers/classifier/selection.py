"""Choosing the method by cross-validation: first among the cheap ones, then each costly one against the best so far."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ...console import log, progress
from ...few_labels.familiarity import nearest_distances
from ...few_labels.self_training import SCHEDULES, Schedule
from .methods import NOTHING, Learner, Method
from .out_of_fold import OutOfFold

OTHER_C = (100.0, 1.0)
MIN_ROWS_TO_JUDGE = 50
ENOUGH_ROWS = 500  # tuning is tested on no further folds
# Leads are in standard errors. Few rows are noisy, so what usually holds gets the benefit of the doubt.
CLEAR_LEAD = 1.0  # for leaving a default, or for giving up on tuning before its last fold
TUNING_HANDICAP = 0.5  # it gains more from the labels that a fold lacks than a probe does
DISTILLATION_HANDICAP = 1.5  # its folds get only a part of its steps


@dataclass
class Choice:
    method: Method
    out_of_fold: OutOfFold | None  # None where there are too few labels for folds

    @property
    def handicap(self) -> float:
        if self.method.distils:
            return DISTILLATION_HANDICAP
        return TUNING_HANDICAP if self.method.tuned else 0.0

    def lead_over(self, other: Choice) -> float:
        assert self.out_of_fold is not None and other.out_of_fold is not None
        return self.out_of_fold.lead_over(other.out_of_fold) + self.handicap - other.handicap


class Selector:
    def __init__(self, learner: Learner, minutes: float) -> None:
        self.learner = learner
        self.problem = learner.problem
        self.session = self.problem.session
        self.seconds = 60 * minutes
        self.accuracies: dict[str, float] = {}  # of each method that was tested, by its title

    def choose(self, tune: bool | None) -> Choice:
        """`tune` forbids or demands tuning."""
        problem = self.problem
        if not problem.folds:
            return Choice(Method(schedule=SCHEDULES[0] if problem.has_pool else None, tuned=bool(tune)), None)
        best = self._best_probe()
        rivals = [replace(best.method, tuned=True)]
        if problem.has_pool and self._seconds_left() < self.seconds / 4:
            log.warning("  there is no time left to learn from the unlabelled rows; give more --minutes")
        elif problem.has_pool:
            pooled = self._say(self._test(replace(best.method, schedule=self._best_schedule(best.method))))
            best = pooled if pooled.lead_over(best) > 0 else best
            if tune or self.learner.distillation.is_worthwhile:
                rivals.insert(0, replace(pooled.method, tuned=True))
        if tune:
            return self.settle_on(rivals[0])
        for method in rivals if tune is None else []:
            folds = self._affordable_folds(method)
            if folds < len(problem.folds) and folds * len(problem.folds[0]) < MIN_ROWS_TO_JUDGE:
                log.info(f"  {method.title}: there is no time to test it; more --minutes would allow that")
                continue
            rival = self._say(self._test(method, folds, best))
            best = rival if rival.lead_over(best) > 0 else best
        return best

    def settle_on(self, method: Method) -> Choice:
        """For a method that tunes, and is settled already: by a flag, or by the run that is being resumed."""
        if not self.problem.folds:
            return Choice(method, None)
        return self._say(self._test(method, max(self._affordable_folds(method), 1)))

    def _best_probe(self) -> Choice:
        labels = self.problem.labels
        best = self._test(Method())
        can_drop_names = len(labels.rows) > labels.num_examples and labels.without_names().counts.all()
        if can_drop_names:
            best = self._unless_clearly_beaten(best, Method(names=False))
        for C in OTHER_C:
            best = self._unless_clearly_beaten(best, replace(best.method, C=C))
        return self._say(best)

    def _unless_clearly_beaten(self, default: Choice, method: Method) -> Choice:
        if self._seconds_left() < self.seconds / 2:
            return default
        rival = self._test(method)
        return rival if rival.lead_over(default) > CLEAR_LEAD else default

    def _best_schedule(self, method: Method) -> Schedule:
        """By the teacher's own predictions for held-out examples, which are to it as the pool's rows are."""
        folds, teacher = self.problem.folds, self.problem.teacher

        def error(schedule: Schedule) -> float:
            parts = [teacher.predict(self.learner.labels(method, rows), schedule)[rows] for rows in folds]
            tested = OutOfFold(self.problem.labels, np.concatenate(folds), np.log(np.concatenate(parts)))
            return 1 - tested.accuracy + float(tested.brier_scores.mean())  # sharpening keeps little but the order

        errors = {}
        for schedule in reversed(SCHEDULES):  # the cheapest first
            errors[schedule] = error(schedule)
            if self._seconds_left() < self.seconds / 3:
                break
        return self.session.group.broadcast(min(errors, key=errors.__getitem__))

    def _test(self, method: Method, folds: int | None = None, best: Choice | None = None) -> Choice:
        """On the first `folds`. It stops once the method is clearly behind the `best`."""
        tested = self.problem.folds[:folds]
        logits, distances = [], []
        with progress(f"Testing {method.title}") as show:
            for number, held_out in enumerate(tested, 1):
                fit = self.learner.fit(method, held_out)
                features = self.learner.features(fit, held_out)
                logits.append(fit.probe(features))
                distances.append(nearest_distances(features, fit.prototypes))
                rows = np.concatenate(tested[:number])
                out_of_fold = OutOfFold(self.problem.labels, rows, np.concatenate(logits), np.concatenate(distances))
                choice = Choice(method, self.session.group.broadcast(out_of_fold))
                if best and len(rows) >= MIN_ROWS_TO_JUDGE and choice.lead_over(best) < -CLEAR_LEAD:
                    break
                show(number / len(tested), f"fold {number}")
        return choice

    def _say(self, choice: Choice) -> Choice:
        assert choice.out_of_fold is not None
        accuracy, rows = choice.out_of_fold.accuracy, len(choice.out_of_fold.rows)
        self.accuracies[choice.method.title] = accuracy
        brier_score = choice.out_of_fold.brier_scores.mean()
        log.info(f"  {choice.method.title}: {accuracy:.1%} of {rows:,} rows out of fold, Brier score {brier_score:.3f}")
        return choice

    def _affordable_folds(self, method: Method) -> int:
        """How many are worth testing and leave time for the last run."""
        folds = self.problem.folds
        tuning = self.learner.tuning(method)
        last_seconds = tuning.seconds(self.learner.labels(method, NOTHING))
        fold_seconds = tuning.seconds(self.learner.labels(method, folds[0]))
        affordable = int((0.9 * self._seconds_left() - last_seconds) / fold_seconds)
        return max(min(affordable, math.ceil(ENOUGH_ROWS / len(folds[0])), tuning.max_folds, len(folds)), 0)

    def _seconds_left(self) -> float:
        return self.seconds - self.session.group.broadcast(self.session.budget.elapsed())
