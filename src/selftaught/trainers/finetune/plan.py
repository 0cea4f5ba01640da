"""Whether to tune the body and for how long, and how many of the rows there is time to read first."""

import math
from collections.abc import Callable

import numpy as np

from ...console import duration, log
from ...training.budget import Budget
from ...training.record import Plan
from ..session import Session
from .labelled import FEW_LABELS, LabelledData
from .tuning import BATCH_SIZE, MIN_VALID_ROWS
from .tuning_recipe import Recipe

TARGET_STEPS = 400  # of a default run, as far as the recipe's epochs allow
READING_SHARE = 0.2  # of a budget in minutes, for reading the rows before tuning
PROBE_SHARE = 0.15  # and for one fit of the probe


def make_plan(
    session: Session,
    data: LabelledData,
    recipe: Recipe,
    tokens: int,
    freeze: bool | None,
    affordable: Callable[[Budget, float], Budget],
) -> Plan:
    """With `freeze` None and no budget, the body is tuned only if there are labels enough."""
    budget = session.budget
    batch_size = recipe.batch_size or BATCH_SIZE
    if freeze is None:
        freeze = not budget and len(data.valid) < MIN_VALID_ROWS
    reading_seconds = tokens * (recipe.flops / session.flops)
    if not budget:
        epochs = int(np.clip(round(TARGET_STEPS * batch_size / len(data.train)), *recipe.epochs))
        budget = Budget(epochs=epochs)
        if not freeze:
            seconds = reading_seconds * (1 + 2 * epochs)
            budget = affordable(budget, seconds * session.flops)
            if budget.minutes:
                log.info(f"  {Budget(epochs=epochs)} would take about {duration(seconds)}; ask for them with --epochs")
    share = 1.0
    if budget.minutes:
        time_left = 1 - session.group.broadcast(session.budget.elapsed()) / (60 * budget.minutes)
        reading_share = max(time_left - 2 * PROBE_SHARE, READING_SHARE) if freeze else READING_SHARE
        share = min(reading_share * 60 * budget.minutes / reading_seconds, 1)
    steps_per_epoch = len(data.train) // batch_size
    sees_every_row = share == 1 and (budget.total_steps(steps_per_epoch) or math.inf) >= steps_per_epoch
    refit = session.valid is None and len(data.examples) < FEW_LABELS and share == 1
    return Plan(budget, share, freeze=freeze, advance=sees_every_row and not freeze, refit=refit)
