"""Choosing the method by cross-validation: first among the cheap ones, then each costly one against the best so far."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ...console import log, progress
from ...few_labels.familiarity import nearest_distances
from ...few_labels.self_training import SCHEDULES, Schedule
from .jobs import DISTILLATION_FLOPS, MAX_FOLD_STEPS, MIN_DISTILLATION_STEPS
from .methods import Learner, Method
from .out_of_fold import OutOfFold

OTHER_C = (100.0, 1.0)
# Leads are in standard errors. Few rows are noisy, so what usually holds is given the benefit of the doubt.
CLEAR_LEAD = 1.0  # for leaving a default, or for giving up on tuning before its last fold
MIN_ROWS_TO_GIVE_UP = 50
ENOUGH_ROWS = 500  # tuning is tested on no further folds
NOTHING = np.arange(0)


@dataclass
class Choice:
    method: Method
    out_of_fold: OutOfFold | None  # None where there are too few labels for folds
    steps: int = 0


class Selector:
    def __init__(self, learner: Learner, minutes: float) -> None:
        self.learner = learner
        self.problem = learner.problem
        self.session = self.problem.session
        self.minutes = minutes
        self.accuracies: dict[str, float] = {}  # of each method that was tested, by its title

    def choose(self, tune: bool | None, title: str | None = None) -> Choice:
        """`tune` forbids or demands tuning. A resumed run names the method that it had chosen, by its `title`."""
        if not self.problem.folds:
            method = Method(schedule=SCHEDULES[0] if self.problem.has_pool else None, tuned=bool(tune))
            return Choice(method, None, self._steps(method) if tune else 0)
        best = probe = self._best_probe()
        rivals = [replace(probe.method, tuned=True)]
        if self.problem.has_pool:
            pooled = self._test(replace(probe.method, schedule=self._best_schedule(probe.method)))
            best = pooled if _lead(pooled, probe) > 0 else probe
            student = replace(pooled.method, tuned=True)
            if tune:
                rivals = [student]
            elif self._steps(student) >= min(MIN_DISTILLATION_STEPS, self.learner.distillation.steps(math.inf)):
                rivals.insert(0, student)
        for method in rivals if tune is not False else []:
            if tune or title == method.title:
                return self._test(method, self._affordable_folds(method) or 1)
            if title is None and (folds := self._affordable_folds(method)):
                rival = self._test(method, folds, best)
                best = rival if _lead(rival, best) > 0 else best
        return best

    def _best_probe(self) -> Choice:
        labels = self.problem.labels
        best = self._test(Method(), say=False)
        can_drop_names = len(labels.rows) > labels.num_examples and labels.without_names().counts.all()
        for change in [{"names": False}] * bool(can_drop_names) + [{"C": C} for C in OTHER_C]:
            if self._seconds_left() > 30 * self.minutes:
                rival = self._test(replace(best.method, **change), say=False)
                best = rival if _lead(rival, best) > CLEAR_LEAD else best
        self._say(best)
        return best

    def _best_schedule(self, method: Method) -> Schedule:
        """By the teacher's own predictions for held-out examples, which are to it as the pool's rows are."""
        problem = self.problem

        def error(schedule: Schedule) -> float:
            parts = [
                problem.teacher.predict(self.learner.labels(method, rows), schedule)[rows] for rows in problem.folds
            ]
            tested = OutOfFold(problem.labels, np.concatenate(problem.folds), np.log(np.concatenate(parts)))
            log.debug(f"{schedule} {tested.accuracy:.3f} {tested.brier_scores.mean():.3f} {problem.teacher.weights}")
            return 1 - tested.accuracy + float(tested.brier_scores.mean())  # sharpening keeps little but the order

        return self.session.group.broadcast(min(SCHEDULES, key=error))

    def _test(self, method: Method, folds: int | None = None, best: Choice | None = None, say: bool = True) -> Choice:
        """On the first `folds`. It stops once the method is clearly behind the `best`."""
        problem = self.problem
        tested = problem.folds[:folds]
        logits, distances = [], []
        with progress(f"Testing {method.title}") as show:
            for number, held_out in enumerate(tested, 1):
                fit = self.learner.fit(method, held_out, self._steps(method, held_out) if method.tuned else 0)
                features = self.learner.features(fit, held_out)
                logits.append(fit.probe(features))
                distances.append(nearest_distances(features, fit.means))
                rows = np.concatenate(tested[:number])
                out_of_fold = OutOfFold(problem.labels, rows, np.concatenate(logits), np.concatenate(distances))
                choice = Choice(
                    method, self.session.group.broadcast(out_of_fold), self._steps(method) if method.tuned else 0
                )
                if best and len(rows) >= MIN_ROWS_TO_GIVE_UP and _lead(choice, best) < -CLEAR_LEAD:
                    break
                show(number / len(tested), f"fold {number}")
        if say:
            self._say(choice)
        log.debug(
            f"{method} {out_of_fold.brier_scores.mean():.3f} {best and _lead(choice, best)} {choice.steps} {self.session.budget.elapsed():.0f}s"
        )
        return choice

    def _say(self, choice: Choice) -> None:
        assert choice.out_of_fold is not None
        accuracy, rows = choice.out_of_fold.accuracy, len(choice.out_of_fold.rows)
        self.accuracies[choice.method.title] = accuracy
        log.info(f"  {choice.method.title}: {accuracy:.1%} of {rows:,} rows, out of fold")

    def _steps(self, method: Method, held_out: np.ndarray = NOTHING) -> int:
        """A fold's run is no longer than the last one, which is as long as --steps or --epochs say."""
        learner, budget = self.learner, self.session.budget
        labels = learner.labels(method, held_out)
        if method.schedule is None:
            return budget.total_steps(
                math.ceil(len(labels.rows) / learner.contrastive.batch_size)
            ) or learner.contrastive.steps(labels)
        flops = (
            20 * budget.minutes * self.session.flops if budget.minutes else DISTILLATION_FLOPS
        )  # a third of the time
        steps_per_epoch = math.ceil(self.problem.num_seen / learner.distillation.batch_size)
        steps = budget.total_steps(steps_per_epoch) or learner.distillation.steps(flops)
        return min(steps, MAX_FOLD_STEPS) if len(held_out) else steps

    def _affordable_folds(self, method: Method) -> int:
        """How many can be tested, with time left for the last run."""
        folds = self.problem.folds
        tuning = self.learner.contrastive if method.schedule is None else self.learner.distillation
        step_seconds = 1.5 * tuning.step_flops / self.session.flops + 0.005
        reading_seconds = (
            self.problem.inputs.costs[self.problem.labels.rows].sum() * tuning.token_flops / 3 / self.session.flops
        )
        last_seconds, fold_seconds = (
            reading_seconds + step_seconds * self._steps(method, rows) for rows in (NOTHING, folds[0])
        )
        affordable = int((0.9 * self._seconds_left() - last_seconds) / fold_seconds)
        count = min(affordable, math.ceil(ENOUGH_ROWS / len(folds[0])), len(folds))
        if count < len(folds) and count * len(folds[0]) < MIN_ROWS_TO_GIVE_UP:
            log.info(f"  {method.title}: there is no time to test it; more --minutes would allow that")
            return 0
        return count

    def _seconds_left(self) -> float:
        return 60 * self.minutes - self.session.group.broadcast(self.session.budget.elapsed())


def _lead(choice: Choice, other: Choice) -> float:
    assert choice.out_of_fold is not None and other.out_of_fold is not None
    return choice.out_of_fold.lead_over(other.out_of_fold)
