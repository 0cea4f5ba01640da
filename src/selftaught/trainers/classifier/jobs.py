"""The two ways of tuning the body with few labels: contrastively on those, or on the pool's pseudo-labels."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...data.batching import fill
from ...few_labels.labels import Labels
from ...few_labels.probe import FOLDS, balanced
from ...models.inputs.protocol import Inputs
from ...models.inputs.text import TextWindows
from ...nn import Batch, Network, Transformer
from ...objectives.contrastive import supervised_contrastive
from ...ops import Layout
from ...options import Options
from ...training.distributed import Objective
from ...training.loop import Job, Phase
from ...training.optimiser import Group, Optimiser
from ..finetune.tuning_recipe import recipe_for
from .problem import Problem

BATCH_SIZE = 32
EMBEDDING_LR = 0.04  # as a share of the embeddings' deviation

CONTRASTIVE_STEPS = 8  # at least: more gained nothing from 64 or 192 labels, on MiniLM
CONTRASTIVE_EPOCHS = 1.5
CHEAP_FLOPS = 2e11  # a small network gets further steps: up to this cost, and to the limits below
MAX_CHEAP_STEPS = 400
MAX_TEXT_EPOCHS, MAX_ARRAY_EPOCHS = 6, 20

STEP_TOKENS = 1024
DISTILLATION_EPOCHS = 5
DISTILLATION_FLOPS = 6e12
DISTILLATION_SHARE = 0.25  # of --minutes, in place of those
FOLD_STEPS = 200  # a fold gets a shorter run: so many steps, or half an epoch if that is more
LONG_FOLDS = 3  # and in that case only so many are tested
MIN_DISTILLATION_STEPS = 100  # fewer leave a network behind its own frozen probe
LABELLED_SHARE = 0.1  # of the pool's size, that the labelled rows are repeated to
WORD_DROPOUT = 0.15


class Tuning(ABC):
    def __init__(self, problem: Problem, options: Options) -> None:
        self.problem = problem
        self.session = problem.session
        self.options = options
        self.token_flops = 3 * recipe_for(problem.task, options).flops  # forward and backward

    @property
    @abstractmethod
    def step_flops(self) -> float: ...

    @property
    def max_folds(self) -> int:
        return FOLDS

    @abstractmethod
    def steps(self, labels: Labels) -> int:
        """For a run on these labels: as many as --steps or --epochs say, or else as suit them."""

    def seconds(self, labels: Labels) -> float:
        """About how long that run takes, with reading the labelled rows afterwards."""
        reading_flops = self.problem.inputs.costs[self.problem.labels.rows].sum() * self.token_flops / 3
        step_seconds = 1.5 * self.step_flops / self.session.flops + 0.005  # small steps run below the peak speed
        return self.steps(labels) * step_seconds + reading_flops / self.session.flops

    @cached_property
    def _embedding_deviation(self) -> float:
        """Before any tuning, so that a resumed run has the same rate."""
        return float(self.problem.network.body.embeddings.tokens.weight.detach().std())

    def _groups(self, network: Network, embeddings: bool) -> list[Group]:
        """Every layer is tuned: with the lower half frozen, few labels gained a point less."""
        task = self.problem.task
        recipe = recipe_for(type(task)(replace(task.checkpoint, network=network)), self.options)
        groups = [recipe.body, *recipe.task_groups]
        if isinstance(network.body, Transformer):
            recipe.body.parameters = list(network.body.blocks.parameters())
            if embeddings:
                groups.append(Group([network.body.embeddings.tokens.weight], EMBEDDING_LR * self._embedding_deviation))
        return groups

    def _job(
        self,
        network: Network,
        groups: list[Group],
        objective: Objective,
        batches: Callable[[int], Sequence[object]],
        steps_per_epoch: int,
    ) -> Job:
        optimiser = Optimiser(groups)
        for parameter in optimiser.parameters:
            parameter.requires_grad_()
        phases = [Phase(objective, optimiser)]
        return Job(
            network, phases, batches, steps_per_epoch, self.session.seed, validations=1, warmup=0.1, cooldown=0.9
        )


class ContrastiveTuning(Tuning):
    """Draws rows of a class together, as SetFit does (Tunstall et al. 2022), but with every pair in a batch at once."""

    @property
    def batch_size(self) -> int:
        return max(self.options.batch_size or BATCH_SIZE, 4)

    @property
    def step_flops(self) -> float:
        labelled = self.problem.inputs.select(self.problem.labels.rows, max_tokens=1)
        return min(self.batch_size, len(labelled.costs)) * labelled.costs.mean() * self.token_flops

    def steps(self, labels: Labels) -> int:
        steps_per_epoch = len(labels.rows) / self.batch_size
        max_epochs = MAX_TEXT_EPOCHS if self.problem.task.checkpoint.reads_text else MAX_ARRAY_EPOCHS
        cheap = min(CHEAP_FLOPS / self.step_flops, max_epochs * steps_per_epoch, MAX_CHEAP_STEPS)
        fewest = CONTRASTIVE_STEPS * len(labels.rows) / len(self.problem.labels.rows)  # a fold has as many epochs
        default = round(max(fewest, CONTRASTIVE_EPOCHS * steps_per_epoch, cheap))
        return self.session.budget.total_steps(math.ceil(steps_per_epoch)) or default

    def job(self, network: Network, labels: Labels) -> Job:
        runtime = self.session.runtime
        body = runtime.for_training(network.requires_grad_(False)).body
        steps_per_epoch = math.ceil(len(labels.rows) / self.batch_size)

        def batches(step: int) -> list[tuple[Inputs, np.ndarray]]:
            """One pass on every rank holds the step, whose rows are each other's negatives. A text gives one window."""
            epoch, start = divmod(step * self.batch_size, len(labels.rows))
            orders = [_in_pairs(labels.classes, [self.session.seed, number]) for number in (epoch, epoch + 1)]
            members = np.array(list(dict.fromkeys(np.concatenate(orders)[start:]))[: self.batch_size])
            return [(self.problem.inputs.select(labels.rows[members], 1, seed=step), labels.classes[members])]

        def objective(batch: tuple[Inputs, np.ndarray]) -> tuple[Tensor, float]:
            return supervised_contrastive(batch[0].forward(body, runtime), batch[1])

        # A published model's embeddings are many, and moving the few that the labels reach gained nothing.
        groups = self._groups(network, embeddings=not self.problem.task.checkpoint.record.published)
        return self._job(network, groups, objective, batches, steps_per_epoch)


def _in_pairs(classes: np.ndarray, seed: list[int]) -> np.ndarray:
    """A random order in which rows come two of a class together, so that each has a positive among many classes."""
    generator = np.random.default_rng(seed)
    shuffled = generator.permutation(len(classes))
    by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
    pairs = np.cumsum(Layout(np.bincount(classes)).positions % 2 == 0) - 1
    return by_class[np.argsort(generator.permutation(len(classes))[pairs], kind="stable")]


class Distillation(Tuning):
    """The network learns the teacher's pseudo-labels under word dropout, as a noisy student (Xie et al. 2020).

    So it takes in what the other views know, and stays a plain network.
    """

    @property
    def _row_tokens(self) -> float:
        return self.problem.inputs.costs[: self.problem.num_seen].mean()

    @property
    def batch_size(self) -> int:
        return self.options.batch_size or max(round(STEP_TOKENS / self._row_tokens), 8)

    @property
    def step_flops(self) -> float:
        return self.batch_size * self._row_tokens * self.token_flops

    @property
    def _steps_per_epoch(self) -> int:
        return math.ceil(self.problem.num_seen / self.batch_size)

    @property
    def _full_steps(self) -> int:
        budget = self.session.budget
        flops = DISTILLATION_SHARE * 60 * budget.minutes * self.session.flops if budget.minutes else DISTILLATION_FLOPS
        default = min(DISTILLATION_EPOCHS * self._steps_per_epoch, math.ceil(flops / self.step_flops))
        return budget.total_steps(self._steps_per_epoch) or default

    @property
    def _fold_steps(self) -> int:
        return min(max(FOLD_STEPS, self._steps_per_epoch // 2), self._full_steps)

    @property
    def shortens_folds(self) -> bool:
        return self._fold_steps < self._full_steps

    @property
    def is_worthwhile(self) -> bool:
        """Not for a network so large that it would get only a few steps."""
        return DISTILLATION_FLOPS / self.step_flops >= MIN_DISTILLATION_STEPS or self._full_steps >= FOLD_STEPS

    @property
    def max_folds(self) -> int:
        return FOLDS if self._fold_steps <= FOLD_STEPS else LONG_FOLDS

    def steps(self, labels: Labels) -> int:
        is_fold = np.count_nonzero(labels.rows < labels.num_examples) < labels.num_examples
        return self._fold_steps if is_fold else self._full_steps

    def job(self, network: Network, labels: Labels, rows: np.ndarray, pseudo_labels: np.ndarray) -> Job:
        """`pseudo_labels` is (all rows, classes), of which it learns from `rows`."""
        session, inputs = self.session, self.problem.inputs
        runnable = session.runtime.for_training(network.requires_grad_(False))
        head = self.problem.task.head
        repeats = int(LABELLED_SHARE * len(rows) / len(labels.rows))
        rows = np.concatenate([rows, np.tile(labels.rows, repeats)])
        targets = balanced(pseudo_labels[rows])
        sampler = session.batch_sampler(len(rows), self.batch_size)

        def batches(step: int) -> list[tuple[Inputs, np.ndarray]]:
            members = sampler.at(step)
            generator = np.random.default_rng([session.seed, step])
            parts = [members[part] for part in fill(inputs.costs[rows[members]], session.pass_tokens)]
            selected = (inputs.select(rows[part], session.pass_tokens, seed=step) for part in parts)
            return [(_drop_words(batch, generator), targets[part]) for batch, part in zip(selected, parts, strict=True)]

        def objective(batch: tuple[Inputs, np.ndarray]) -> tuple[Tensor, float]:
            logits = runnable.heads[head](batch[0].forward(runnable.body, session.runtime)).float()
            return functional.cross_entropy(logits, torch.as_tensor(batch[1]).to(logits), reduction="sum"), len(logits)

        groups = self._groups(network, embeddings=True)
        groups.append(Group(list(network.heads[head].output.parameters()), 3 * groups[0].lr))
        return self._job(network, groups, objective, batches, sampler.steps_per_epoch)


def _drop_words(inputs: Inputs, generator: np.random.Generator) -> Inputs:
    """Each sequence keeps its first and last tokens, which may be the ones that are pooled."""
    if not isinstance(inputs, TextWindows):
        return inputs
    batch, layout = inputs.batch, inputs.batch.layout
    is_end = (layout.positions == 0) | (layout.positions == layout.lengths[layout.sequence_ids] - 1)
    kept = is_end | (generator.random(len(batch.ids)) > WORD_DROPOUT)
    lengths = np.bincount(layout.sequence_ids[kept], minlength=len(layout))
    segments = None if batch.segments is None else batch.segments[kept]
    return replace(inputs, batch=Batch(batch.ids[kept], Layout(lengths), segments))
