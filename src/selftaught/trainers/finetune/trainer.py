"""Plain fine-tuning: one path from any pretrained model and labelled rows to any task.

The head starts as a linear probe on the frozen features, as in LP-FT (Kumar et al. 2022). The body is then tuned, and
is kept only if held-out rows favour it. Where labels are few, the head is finally fitted again on all of them.

A model that has the task already keeps its head and rehearses what it knew. Its body stays as it is, unless the new
rows cover every class.
"""

import copy
from dataclasses import replace

import numpy as np

from ...checkpoints.checkpoint import Checkpoint
from ...console import log
from ...data.table import counted, listed
from ...few_labels.familiarity import Familiarity
from ...few_labels.probe import LinearProbe
from ...few_labels.statistics import ClassStatistics, row_codes
from ...nn import Head, Network
from ...reports import Figure
from ...training.loop import Job
from ...training.record import Record, Scores
from .base import TaskTrainer
from .features import FeatureCache
from .head import HeadFitter
from .plan import make_plan
from .rehearsal import Rehearsal
from .tuning import tuning_job
from .tuning_recipe import recipe_for


class FineTuner(TaskTrainer):
    def start(self, record: Record) -> Checkpoint:
        checkpoint = self.new_checkpoint(self._network(), record)
        self._set_up(checkpoint)
        record.adds = self.rehearsal is not None
        if record.adds:
            self._note_known_rows(record)
        if len(self.data.valid):
            name, score = self._baseline()
            record.baseline = {"baseline": name, f"baseline_{self.task.measure}": score}
        freeze = None
        if self.options.freeze or self.is_partial:
            freeze = True
        elif self.tuning_flags:
            freeze = False
        plan = make_plan(self.session, self.data, self.recipe, self.features.costs.sum(), freeze, self.affordable)
        record.plan = plan
        if plan.advance:
            self.features.precompute_blocks(self.recipe.frozen_blocks)
        if self.fitter and self.needs_probe:
            self.fitter.fit(plan, warm_start=not plan.freeze)
        if plan.freeze:
            self._explain_freezing()
        return checkpoint

    def resume(self, checkpoint: Checkpoint) -> None:
        self._set_up(checkpoint)
        if checkpoint.record.plan.advance:
            self.features.precompute_blocks(self.recipe.frozen_blocks)

    def job(self, checkpoint: Checkpoint) -> Job | None:
        plan = checkpoint.record.plan
        if plan.freeze and (self.is_partial or not self.recipe.task_groups):
            return None
        return tuning_job(self.data, self.features, self.recipe, plan)

    def describe(self, checkpoint: Checkpoint) -> str:
        return f"on {counted(len(self.data.train), 'row')}"

    def conclude(self, checkpoint: Checkpoint) -> tuple[Scores | None, list[Figure]]:
        history, plan = checkpoint.record.history, checkpoint.record.plan
        tuned = history is not None and history.kept_step != 0
        if history is not None and history.kept_step != history.steps:  # the cache is from the last validation
            self.features.by_row.clear()
        if self.fitter and self.needs_probe and not tuned and not plan.freeze:  # so far it had only a warm start
            self.fitter.fit(plan, warm_start=False)
        scores, figures = self._score(checkpoint, tuned) if len(self.data.valid) else (None, [])
        earlier = self.rehearsal.statistics if self.rehearsal and not tuned else None
        # Alone, the statistics of partial rows would pass for all that the model knows.
        if self.fitter and self.task.rehearses and (earlier or not self.is_partial):
            checkpoint.statistics |= self.fitter.statistics(plan, earlier).to_tensors()
        if self.task.settings.task == "classify" and checkpoint.statistics:
            checkpoint.statistics |= self.labelled_rows()
            if self.fitter and earlier and (familiarity := Familiarity.from_tensors(self.base.statistics)):
                added = self.fitter.describing_sample(plan, np.arange(len(self.data.examples)))
                checkpoint.statistics |= familiarity.knowing(added.features, added.targets).to_tensors()
        return scores, figures

    def _network(self) -> Network:
        """A copy of the body, under a new head or under the one that it has for the task."""
        body = copy.deepcopy(self.base.network.body)
        name = self.task.head
        if name is None:
            return Network(body, {})
        if not self.data.adds:
            return Network(body, {name: self.task.head_config()})
        head = copy.deepcopy(self.base.network.heads[name])
        if self.task.rehearses:  # a probe will fill the last layer, which may have more classes now
            head.config = replace(head.config, outputs=self.task.head_config().outputs, bias=True)
            head.output = Head(body.config, head.config).output
        network = Network(body, {name: head.config})
        network.heads[name] = head
        return network

    def _set_up(self, checkpoint: Checkpoint) -> None:
        """What a new run and a resumed one both need."""
        data, task = self.data, self.task
        task.checkpoint = checkpoint
        self.session.runtime.place(checkpoint.network)  # a copied body and a new head may be on different devices
        rows = counted(len(data.examples), "labelled row")
        log.info(f"  {task.settings.task}: {rows}, {task.describe()}, {len(data.valid):,} held out")
        self.recipe = recipe_for(task, self.options)
        self.features = features = FeatureCache(task, data.examples, self.session, self.options.truncate)
        self.rehearsal = self._rehearsal() if data.adds and task.rehearses else None
        self.fitter = HeadFitter(features.head, data, features, self.rehearsal) if features.head else None
        # A trained head that cannot rehearse, such as an answerer's, knows more than a new probe could learn.
        self.needs_probe = task.rehearses or not data.adds
        # Rows that leave out much of what the model knows can neither tune its body nor calibrate its head.
        train_targets = features.targets[features.inputs.units.take(data.train)[0]]
        self.is_partial = self.rehearsal is not None and not self.rehearsal.is_covered_by(train_targets)

    def _rehearsal(self) -> Rehearsal:
        added = list(map(str, self.task.settings.labels[len(self.base.settings.labels) :]))
        adding = f", and adds {listed(added, 5)}" if added else ""
        log.info(f"  it keeps what {self.base_name} has learned{adding}; for another task, give --new-task")
        old_head = LinearProbe.from_head(self.base.network.heads[self.task.head])
        statistics = ClassStatistics.from_tensors(self.base.statistics) if self.base.statistics else None
        return Rehearsal(self.task, old_head, statistics, self.session.seed, self.features.of_random_inputs)

    def _explain_freezing(self) -> None:
        if self.is_partial and not self.base.statistics:
            remedy = "Add some of them to be safe."
            log.warning(f"{self.base_name} has no statistics of its earlier rows, so they are guessed. {remedy}")
        if self.options.freeze:
            log.info("The body stays frozen")
        elif self.is_partial:
            log.info("The body stays frozen: tuning it on these rows alone would undo what it has learned from others")
            if self.tuning_flags:
                log.warning(
                    f"So there is no use for {' and '.join(self.tuning_flags)}. Give rows of every class to tune it."
                )
        else:
            log.info("The body stays frozen: there are too few labels for tuning it to help")

    def _note_known_rows(self, record: Record) -> None:
        codes = row_codes(map(self.task.split_key, self.data.examples.take(self.data.valid).rows))
        if known := int(np.isin(codes, self.base.statistics.get("labelled", [])).sum()):
            rows = counted(known, "held-out row")
            record.warnings.append(f"{self.base_name} had learned {rows} already, so the score is too high.")

    def _baseline(self) -> tuple[str, float]:
        if self.rehearsal is None:
            return self.data.baseline(self.session.budget.minutes)
        # A plain model fitted to the new rows alone would lack the earlier classes.
        logits = self.rehearsal.old_logits(self.features.sample(self.data.valid).features)
        examples = self.data.examples.take(self.data.valid)
        outputs = self.task.decode(logits, self.features.inputs.select(self.data.valid), examples.rows)
        return "the model as it was", self.task.scores(outputs, examples)[self.task.measure]

    def _score(self, checkpoint: Checkpoint, tuned: bool) -> tuple[Scores, list[Figure]]:
        """Calibrates on the held-out rows, and scores them."""
        data, task = self.data, self.task
        valid = self.features.sample(data.valid)
        logits = valid.features
        if self.fitter:
            logits = self.fitter.calibrate(checkpoint.record.plan, valid, tuned, scale_logits=not self.is_partial)
        checkpoint.settings = task.calibrate_settings(logits, valid.targets)
        examples = data.examples.take(data.valid)
        inputs = self.features.inputs.select(data.valid)
        if self.rehearsal is None:
            checkpoint.settings = task.choose_decoding(logits, inputs, examples)
        outputs = task.decode(logits, inputs, examples.rows)
        if self.fitter and task.settings.task == "classify" and not self.is_partial:
            checkpoint.statistics = self.fitter.familiarity(checkpoint.record.plan, valid, outputs)
        scores = task.scores(outputs, examples) | checkpoint.record.baseline
        if "words" not in scores:
            scores.setdefault("rows", len(examples))
        if self.rehearsal is None:
            scores |= self.chance(outputs, examples)
        elif task.settings.labels:
            counts = task.multi_hot(valid.targets).sum(0)
            scores |= {"labels_scored": int(np.count_nonzero(counts)), "labels": len(counts)}
        return scores, task.figures(outputs, examples)
