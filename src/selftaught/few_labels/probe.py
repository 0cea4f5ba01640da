"""The linear probe: a linear layer fitted to frozen features under any task's loss, such as logistic regression's."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import torch
from scipy.optimize import minimize
from threadpoolctl import ThreadpoolController
from torch import Tensor
from torch.nn import functional

from ..nn import Head
from ..ops import Layout

# C is scikit-learn's inverse regularisation strength, for features scaled to length 1.
DEFAULT_C = 10.0
LARGER_C = (30.0, 100.0, 300.0)
SMALLER_C = (3.0, 1.0, 0.3)
LOGIT_SCALES = (1.0, 1.2, 1.45, 1.75, 2.1)  # inverse temperatures
FOLDS = 5
BALANCED_ITERATIONS = 30  # with no rare class to slow it, L-BFGS settles early
INTERCEPT_SCALING = 0.2  # the bias is one more feature, of the size of the others, so that one step length suits all
Loss = Callable[[Tensor, np.ndarray, Layout], tuple[Tensor, float]]


_thread_pools = cache(ThreadpoolController)  # finding them takes longer than a small fit


def one_blas_thread() -> AbstractContextManager[object]:
    """Where NumPy's and PyTorch's work alternates, the threads of each would spin while the other's run."""
    return _thread_pools().limit(limits=1, user_api="blas")


@dataclass
class Sample:
    features: np.ndarray  # (units, width)
    targets: np.ndarray  # (units, ...)
    units: Layout  # how many each row has

    def take(self, rows: np.ndarray) -> Sample:
        indices, units = self.units.take(rows)
        return Sample(self.features[indices], self.targets[indices], units)


@dataclass
class LinearProbe:
    weight: np.ndarray  # (outputs, width)
    bias: np.ndarray  # (outputs,)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return features @ self.weight.T + self.bias

    @classmethod
    def from_head(cls, head: Head) -> Self:
        weight = head.output.weight.detach().cpu().numpy().copy()
        bias = head.output.bias
        return cls(weight, np.zeros(len(weight), np.float32) if bias is None else bias.detach().cpu().numpy().copy())

    def copy_to(self, head: Head, scale: float = 1.0) -> None:
        for parameter, values in zip(head.output.parameters(), (self.weight, self.bias), strict=True):
            parameter.data.copy_(torch.from_numpy(values * scale))


def fit_probe(
    sample: Sample,
    loss: Loss,
    outputs: int,
    C: float,
    seconds: float = math.inf,
    start: LinearProbe | None = None,
    iterations: int = 150,
) -> LinearProbe:
    """Minimises Σ loss + ‖weight‖² / 2C by L-BFGS, for no more than `seconds`."""
    mean = sample.features.mean(0)
    centred = torch.from_numpy(sample.features - mean)
    scale = float(centred.square().sum(1).mean().sqrt()) + 1e-6
    features = torch.cat([centred / scale, torch.full((len(centred), 1), INTERCEPT_SCALING)], dim=1)

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weight = torch.from_numpy(parameters.reshape(outputs, -1)).float()
        logits = (features @ weight.T).requires_grad_()
        total, count = loss(logits, sample.targets, sample.units)
        weight[:, -1] = 0  # the bias has no penalty
        gradient = torch.autograd.grad(total, logits)[0].T @ features + weight / C
        value = float(total.detach()) + float(weight.square().sum()) / (2 * C)
        return value / count, gradient.double().numpy().ravel() / count

    times: list[float] = []  # from the end of the first iteration, which may have compiled a kernel

    def stop_when_late(_: np.ndarray) -> None:
        times.append(time.monotonic())
        if times[-1] - times[0] > seconds:
            raise StopIteration

    initial = np.zeros(outputs * features.shape[1])
    if start is not None:
        initial = np.column_stack([start.weight * scale, start(mean) / INTERCEPT_SCALING]).ravel()
    with one_blas_thread(), torch.enable_grad():
        options = {"maxiter": iterations, "gtol": 2e-5, "ftol": 1e-6}
        result = minimize(objective, initial, jac=True, method="L-BFGS-B", callback=stop_when_late, options=options)
    optimum = result.x.reshape(outputs, -1)
    weight = (optimum[:, :-1] / scale).astype(np.float32)
    return LinearProbe(weight, (optimum[:, -1] * INTERCEPT_SCALING - weight @ mean).astype(np.float32))


def balanced(masses: np.ndarray) -> np.ndarray:
    """(rows, classes) weighted targets, rescaled so that every class that has any has the same total"""
    totals = masses.sum(0)
    return masses * (totals.mean() / totals.clip(0.1))


def fit_balanced_probe(features: np.ndarray, masses: np.ndarray, C: float = DEFAULT_C) -> LinearProbe:
    """Logistic regression, as if classes were equally common. `masses` is how much each row counts for each class."""

    def loss(logits: Tensor, targets: np.ndarray, _: Layout) -> tuple[Tensor, float]:
        return functional.cross_entropy(logits, torch.from_numpy(targets), reduction="sum"), total

    sample = Sample(features, balanced(masses), Layout(np.ones(len(features))))
    total = float(sample.targets.sum())
    return fit_probe(sample, loss, masses.shape[1], C, iterations=BALANCED_ITERATIONS)


def stratified_folds(sample: Sample, strata: np.ndarray) -> list[tuple[Sample, Sample]]:
    """(train, test) for as many of the folds as it takes to test some 400 units"""
    fold_of = np.argsort(np.argsort(strata, kind="stable")) % FOLDS
    folds = []
    for fold in range(min(math.ceil(400 * FOLDS / len(sample.features)), FOLDS)):
        train = fold_of != fold
        test = ~train & np.isin(strata, strata[train])
        if test.any() and train.sum() > 1:
            folds.append((sample.take(np.flatnonzero(train)), sample.take(np.flatnonzero(test))))
    return folds


def select_C(folds: list[tuple[Sample, Sample]], loss: Loss, outputs: int, max_C: float, seconds: float) -> float:
    """By cross-validation, or the default if the first fits use up the `seconds`."""
    warm_starts: dict[int, LinearProbe] = {}

    @cache
    def test_losses(C: float) -> np.ndarray:
        """At each of `LOGIT_SCALES`."""
        losses = np.zeros(len(LOGIT_SCALES))
        for fold, (train, test) in enumerate(folds):
            warm_starts[fold] = fit_probe(train, loss, outputs, C, seconds / len(folds), warm_starts.get(fold))
            logits = torch.from_numpy(warm_starts[fold](test.features))
            losses += [float(loss(scale * logits, test.targets, test.units)[0]) for scale in LOGIT_SCALES]
        return losses

    deadline = time.monotonic() + seconds

    def line_search(candidates: list[float], scales: slice) -> float:
        best = DEFAULT_C
        for C in candidates:
            best_loss = test_losses(best)[scales].min()
            if time.monotonic() > deadline or best_loss <= test_losses(C)[scales].min():
                break
            best = C
        return best

    # Outwards from the default, since small values are all alike and noise would decide among them.
    # A larger one must win at its best temperature too: calibration sees to mere confidence anyway.
    larger = line_search([C for C in LARGER_C if max_C >= C], slice(None))
    return larger if larger != DEFAULT_C else line_search(list(SMALLER_C), slice(1))
