"""Tuning the body by gradient descent under the task's own loss: the job for the loop."""

import math

import numpy as np
from torch import Tensor

from ...data.batching import fill
from ...few_labels.probe import LinearProbe
from ...models.inputs.protocol import Inputs
from ...training.loop import Job, Phase
from ...training.optimiser import Group, Optimiser
from ...training.record import Plan
from .features import FeatureCache
from .labelled import LabelledData
from .tuning_recipe import Recipe

BATCH_SIZE = 32  # rows; down to 8 where they would hold more than BATCH_TOKENS
BATCH_TOKENS = 4096
MIN_VALID_ROWS = 30  # fewer cannot show whether tuning helps


def tuning_job(data: LabelledData, features: FeatureCache, recipe: Recipe, plan: Plan) -> Job:
    task, session = data.task, features.session
    network = task.checkpoint.network
    runnable = session.runtime.for_training(network.requires_grad_(False))
    groups = [] if plan.freeze else [recipe.body]
    groups += recipe.task_groups
    if features.head is not None:
        groups.append(Group(list(features.head.output.parameters()), recipe.head_lr))
    optimiser = Optimiser(groups)
    for parameter in optimiser.parameters:
        parameter.requires_grad_()
    batch_size = recipe.batch_size or int(np.clip(BATCH_TOKENS // features.costs.mean(), 8, BATCH_SIZE))
    sampler = session.batch_sampler(len(data.train), batch_size)

    def micro_batches(step: int) -> list[Inputs]:
        rows = data.train[sampler.at(step)]
        parts = fill(features.costs[rows], session.pass_tokens)
        return [features.inputs.select(rows[part], 2 * session.pass_tokens, seed=step) for part in parts]

    def objective(inputs: Inputs) -> tuple[Tensor, float]:
        vectors = inputs.forward(runnable.body, session.runtime)
        logits = runnable.heads[task.head](vectors) if task.head else vectors
        return task.loss(logits, features.targets[inputs.unit_indices], inputs.units, tuning=True)

    def validate() -> float:
        features.by_row.clear()
        valid = features.sample(data.valid)
        logits = LinearProbe.from_head(features.head)(valid.features) if features.head else valid.features
        return task.validation_loss(logits, valid.targets, valid.units) if np.isfinite(logits).all() else math.nan

    closing_tokens = features.costs.sum() if plan.refit else features.costs[data.valid].sum()
    return Job(
        network,
        [Phase(objective, optimiser)],
        micro_batches,
        sampler.steps_per_epoch,
        session.seed,
        validate if len(data.valid) >= MIN_VALID_ROWS else None,
        validations=1,
        warmup=0.1,
        cooldown=0.9,
        closing_seconds=2 + closing_tokens * recipe.flops / session.flops,
    )
