"""`finetune`: from a pretrained model and labelled rows to a classifier.

The head starts as a logistic probe on the frozen vectors. The body is then tuned, and the tuned body is kept
only if held-out rows favour it. Where labels are few, the head is finally fitted again on all of them.
"""

import copy
import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from ..checkpoints.checkpoint import Checkpoint
from ..console import duration, progress, say
from ..data.packing import Order, fill
from ..data.splitting import hold_out
from ..data.table import counted
from ..nn import HeadConfig, Network, pool
from ..ops import cross_entropy
from ..training.budget import Budget
from ..training.loop import Job, Phase
from ..training.optimiser import Group, Optimiser
from .classifier import Classifier
from .labelled import Labelled, read_labelled
from .linear import BASELINE, Probe, baseline_accuracy, best_strength, calibrate, calibrated_error
from .metrics import classification_scores
from .passages import Passages
from .recipes import reading_flops
from .training import Training

FEW_LABELS = 5000
ENOUGH_TO_JUDGE = 30  # held-out rows; with fewer, the default is to leave the body as it is
FEW_A_CLASS = 20  # and with so few, tuning gains less than it loses by holding rows out
MOST_STRENGTH = 10.0  # of a probe that will be tuned: a surer one leaves too little gradient
STEP_ROWS = 32
DEFAULT_MINUTES = 20  # at most
MOST_FOR_LINEAR = 20_000  # rows for a probe that will be tuned, and for the baseline
SMOOTHING = 0.1
BODY_RATE, HEAD_RATE = 3e-4, 1e-3  # the body's at a width of 384 and six layers


def logits_of(network: Network, pooling: str, passages: Passages) -> Tensor:
    vectors = pool(network.body(passages.batch), passages.batch.layout, pooling)
    return network.heads["classes"](passages.join(vectors))


class FineTuning:
    def __init__(self, training: Training, data: Labelled, checkpoint: Checkpoint, truncate: bool) -> None:
        self.training, self.data, self.checkpoint = training, data, checkpoint
        self.network, self.head = checkpoint.network, checkpoint.network.heads["classes"]
        self.passages = Passages.of(data.rows, checkpoint, truncate)
        self.lengths = self.passages.row_lengths
        # Seconds to read one token, for planning. A training step takes three times as long.
        self.token_seconds = reading_flops(self.network.body.config) / training.runtime.flops()
        self.frozen: np.ndarray | None = None  # every row's features, while the body is untouched

    def features(self, rows: np.ndarray) -> np.ndarray:
        """What the head's last layer sees of these rows."""
        if self.frozen is not None:
            return self.frozen[rows]
        model, parts = Classifier(self.checkpoint, self.training.runtime, self.checkpoint.record["base"]), []
        with progress("Reading") as show:
            for part in fill(self.lengths[rows], 8 * self.training.pass_tokens):
                parts.append(model.pooled(self.passages.select(rows[part])))
                show(part.stop / len(rows), f"{part.stop:,} rows")
        vectors = np.concatenate(parts)
        with torch.no_grad():
            return self.head.features(torch.from_numpy(vectors).to(self.head.output.weight)).cpu().numpy()

    def set_head(self, probe: Probe, factor: float = 1.0) -> None:
        self.head.output.weight.data.copy_(torch.from_numpy(probe.weight * factor))
        self.head.output.bias.data.copy_(torch.from_numpy(probe.bias * factor))

    def start(self, freeze: bool) -> dict[str, Any]:
        """Fits the probe, and returns the plan for the rest."""
        data, budget, seconds = self.data, self.training.budget, self.lengths.sum() * self.token_seconds
        if not budget:
            steps_per_epoch = math.ceil(len(data.trained) / STEP_ROWS)
            budget = Budget(epochs=int(np.clip(round(600 / steps_per_epoch), 2, 4)))
            freeze |= len(data.held) < ENOUGH_TO_JUDGE or len(data.trained) <= FEW_A_CLASS * len(data.classes)
            if not freeze and (whole := seconds * (1 + 2 * (budget.epochs or 0))) > 60 * DEFAULT_MINUTES:
                say(f"  {budget} would take about {duration(whole)}; ask for them with --epochs")
                budget = Budget(DEFAULT_MINUTES)
        # The probe gets a random part of the rows if reading them all would take much of the budget.
        share = min((0.8 if freeze else 0.2) * 60 * budget.minutes / seconds, 1) if budget.minutes else 1
        rows = data.trained
        if share < 1 or (len(rows) > MOST_FOR_LINEAR and not freeze):
            share = min(share, MOST_FOR_LINEAR / len(rows))
            picked = hold_out(
                [data.rows[row] for row in rows], data.truth[rows].tolist(), 1 - share, self.training.seed
            )
            rows = rows[~picked]
        else:
            self.frozen = self.features(np.arange(len(data.rows)))
        vectors, truth = self.features(rows), data.truth[rows]
        strength = best_strength(vectors, truth, len(data.classes), math.inf if freeze else MOST_STRENGTH)
        self.set_head(Probe.fit(vectors, truth, len(data.classes), strength))
        refit = self.training.valid is None and len(data.rows) < FEW_LABELS and share == 1
        return {"budget": budget.limits, "freeze": freeze, "strength": strength, "refit": refit}

    def job(self) -> Job:
        data, training, config = self.data, self.training, self.network.body.config
        tuned = partial(logits_of, training.runtime.for_training(self.network), self.checkpoint.settings.pooling)
        self.network.requires_grad_(False)
        top = self.network.body.blocks[-max(config.layers // 2, 3) :]  # tuning the lower half too gains nothing
        blocks, head = list(top.requires_grad_().parameters()), self.head.output.requires_grad_()
        rate = BODY_RATE * min(384 / config.width * (6 / config.layers) ** 0.5, 2)
        optimiser = Optimiser([Group(blocks, rate, 0.01), Group(list(head.parameters()), HEAD_RATE)])
        order = Order(len(data.trained), int(np.clip(4096 // self.lengths.mean(), 8, STEP_ROWS)), training.seed)
        most_windows = max(2 * training.pass_tokens // self.checkpoint.settings.window, 1)

        def split(rows: np.ndarray, seed: int = 0) -> list[tuple[Passages, np.ndarray]]:
            parts = [rows[part] for part in fill(self.lengths[rows], training.pass_tokens)]
            return [(self.passages.select(part, most_windows, seed), data.truth[part]) for part in parts]

        def objective(batch: tuple[Passages, np.ndarray]) -> tuple[Tensor, float]:
            return cross_entropy(tuned(batch[0]), batch[1], SMOOTHING).sum(), len(batch[1])

        def validate() -> float:
            # Tuning makes a model overconfident before it makes it wrong, and confidence can be mended.
            logits = torch.cat([tuned(passages) for passages, _ in split(data.held)]).float().cpu().numpy()
            return calibrated_error(logits, data.truth[data.held]) if np.isfinite(logits).all() else math.nan

        reread = self.lengths.sum() if self.checkpoint.record["plan"]["refit"] else self.lengths[data.held].sum()
        return Job(
            self.network,
            [Phase(objective, optimiser)],
            lambda step: split(data.trained[order.at(step)], step),
            order.steps_per_epoch,
            training.seed,
            validate if len(data.held) >= ENOUGH_TO_JUDGE else None,
            validations=1,
            warm_up=0.1,
            cool_down=0.9,
            closing_seconds=1 + reread * self.token_seconds,
        )

    def conclude(self) -> dict[str, Any] | None:
        """Scores the held-out rows, calibrates on them, and only then lets the head learn from them."""
        data, plan = self.data, self.checkpoint.record["plan"]
        if not len(data.held):
            return None
        fit = partial(Probe.fit, classes=len(data.classes), strength=plan["strength"])
        if plan["refit"]:
            vectors = self.features(np.arange(len(data.rows)))
            probe, held_vectors = fit(vectors[data.trained], data.truth[data.trained]), vectors[data.held]
        else:
            probe = Probe(*(one.detach().cpu().numpy() for one in self.head.output.parameters()))
            held_vectors = self.features(data.held)
        logits, truth = probe(held_vectors), data.truth[data.held]
        factor = calibrate(logits, truth)
        self.set_head(fit(vectors, data.truth) if plan["refit"] else probe, factor)
        return classification_scores(softmax(logits * factor, axis=1), truth) | self.checkpoint.record["baseline"]


def _baseline(data: Labelled) -> dict[str, Any]:
    if not len(data.held):
        return {}
    trained = np.random.default_rng(0).permutation(data.trained)[:MOST_FOR_LINEAR]
    texts, tests = ([" ".join(data.rows[row]) for row in rows] for rows in (trained, data.held))
    accuracy = baseline_accuracy(texts, data.truth[trained], tests, data.truth[data.held])
    return {
        "baseline": BASELINE + (f", on {len(trained):,} of the rows" if len(trained) < len(data.trained) else ""),
        "baseline_accuracy": accuracy,
    }


def finetune(
    training: Training,
    base: Checkpoint,
    base_name: str,
    label: str | None,
    task: str | None,
    freeze: bool,
    truncate: bool,
) -> Checkpoint:
    data, saved = read_labelled(training, label, task), training.run.saved
    request = training.request(data=data.digest(), model=base_name, freeze=freeze, truncate=truncate)
    if saved and training.run.state is None:
        return saved
    say(f"  {counted(len(data.rows), 'labelled row')} in {len(data.classes):,} classes, {len(data.held):,} held out")
    if saved:
        checkpoint = saved
    else:
        network = Network(copy.deepcopy(base.network.body), {"classes": HeadConfig(len(data.classes), norm=True)})
        settings = replace(
            base.settings, labels=tuple(data.classes), text_columns=tuple(data.columns), label_column=data.label
        )
        record = {"base": base_name, "request": request, "baseline": _baseline(data)}
        checkpoint = Checkpoint("classifier", network, base.tokenizer, settings, record)
    tuning = FineTuning(training, data, checkpoint, truncate)
    if not saved:
        checkpoint.record["plan"] = tuning.start(freeze)
    plan = checkpoint.record["plan"]
    if plan["freeze"]:
        say("Fitted a head on the frozen vectors" + ("" if freeze else ": too few labels for tuning the rest to help"))
    else:
        say(f"{'Resuming' if saved else 'Fine-tuning'} for {Budget(**plan['budget'])}")
        if training.fit(checkpoint, tuning.job()).kept_step != 0:
            tuning.frozen = None
    training.finish(checkpoint, tuning.conclude())
    return checkpoint
