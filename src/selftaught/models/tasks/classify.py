"""One label a row, or several."""

import math
import re
from collections.abc import Hashable
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from scipy.special import expit, softmax
from torch import Tensor
from torch.nn import functional

from ...console import say
from ...data.columns import label_key, merge_labels
from ...data.table import Table, cell_text, listed, unquoted
from ...errors import UserError
from ...ops import Layout, cross_entropy
from ...reports import Confusion, Exhibit
from ..baselines import linear_baseline
from ..inputs import Inputs
from ..metrics import classification_scores, share
from .task import Examples, Task

SMOOTHING = 0.1
FEW_A_CLASS = 20  # with so few, tuning gains less than it loses by holding rows out
MOST_PROBABILITY_COLUMNS = 20
PROBABILITIES = "_probabilities"  # a result whose name begins so is for the library, and is not written


def natural(label: str) -> tuple[float, str]:
    return (int(label), "") if re.fullmatch(r"-?\d{1,18}", label) else (math.inf, label)


class Classify(Task):
    name, noun, measure = "classify", "a classifier", "accuracy"
    typed = False  # the labels were integers, not text

    def truths(self, rows: list[Any], cells: list[Any], table: Table, column: str) -> list[Any]:
        self.typed = not any(isinstance(cell, str) for cell in cells)
        return [label or None for label in merge_labels(list(map(cell_text, cells)))]

    def mentions(self, examples: Examples) -> list[str]:
        return examples.truth

    def learn(self, examples: Examples) -> dict[str, Any]:
        classes = sorted(set(self.mentions(examples)), key=natural)
        if len(classes) < 2:
            raise UserError(
                f"{examples.source}: every label is {classes[0]!r}. A classifier needs two classes or more."
            )
        if self.typed and classes == ["False", "True"]:
            return {"labels": (False, True)}
        typed = self.typed and all(re.fullmatch(r"-?\d+", name) for name in classes)
        return {"labels": tuple(map(int, classes) if typed else classes)}

    def numbers(self, labels: list[str]) -> np.ndarray:
        """Each label's place among the classes. Labels that are none of them are numbered past the end."""
        places = {label_key(str(name)): place for place, name in enumerate(self.settings.labels)}
        found = {label: places.setdefault(label_key(label), len(places)) for label in dict.fromkeys(labels)}
        return np.array([found[label] for label in labels], dtype=np.int64)

    def check(self, examples: Examples, strict: bool) -> None:
        labels, classes = sorted(set(self.mentions(examples))), list(map(str, self.settings.labels))
        unknown = [label for label, place in zip(labels, self.numbers(labels), strict=True) if place >= len(classes)]
        source, names = examples.source, listed(unknown, 5)
        if unknown and unknown == labels:
            raise UserError(f"{source} has the labels {names}, but the model's are {listed(classes, 5)}.")
        if unknown and strict:
            raise UserError(f"{source} has labels that the training data lacks: {names}. Add or remove them.")
        if unknown:
            say(f"  the model does not know {names}; those rows count as mistakes")

    def strata(self, examples: Examples) -> list[Hashable]:
        return examples.truth

    def too_few_to_tune(self, rows: int) -> bool:
        return self.checkpoint.reads_text and rows <= FEW_A_CLASS * len(self.settings.labels)

    def targets(self, examples: Examples, inputs: Inputs) -> np.ndarray:
        return self.numbers(examples.truth)

    def loss(self, logits: Tensor, targets: np.ndarray, units: Layout, tuning: bool = False) -> tuple[Tensor, float]:
        return cross_entropy(logits, targets, SMOOTHING if tuning else 0.0).sum(), len(targets)

    def error(self, logits: np.ndarray, targets: np.ndarray, units: Layout) -> float:
        """The Brier score: steadier than accuracy, and closer to it than the log loss is."""
        errors = softmax(logits * self.calibration(logits, targets, units), axis=1)
        errors[np.arange(len(targets)), targets] -= 1
        return float(np.square(errors).sum(1).mean())

    def results(self, logits: np.ndarray, inputs: Inputs, rows: Any) -> dict[str, Any]:
        probabilities = softmax(logits, axis=1)
        predicted = [self.settings.labels[best] for best in probabilities.argmax(1)]
        return {"prediction": predicted, "probability": probabilities.max(1)} | self.columns(probabilities)

    def columns(self, probabilities: np.ndarray) -> dict[str, Any]:
        labels = self.settings.labels if len(self.settings.labels) <= MOST_PROBABILITY_COLUMNS else ()
        columns = {f"probability_{label}": probabilities[:, place] for place, label in enumerate(labels)}
        return columns | {PROBABILITIES: probabilities}

    def scores(self, results: dict[str, Any], examples: Examples) -> dict[str, Any]:
        return classification_scores(results[PROBABILITIES], self.numbers(examples.truth))

    def baseline(self, trained: Examples, held: Examples) -> tuple[str, float]:
        name, predicted = linear_baseline(trained.rows, self.numbers(trained.truth), held.rows)
        return name, float((predicted == self.numbers(held.truth)).mean())

    def exhibits(self, results: dict[str, Any], examples: Examples) -> list[Exhibit]:
        truth, predicted = self.numbers(examples.truth), results[PROBABILITIES].argmax(1)
        shown = {"label": examples.truth, "prediction": results["prediction"], "probability": results["probability"]}
        return [
            Confusion("Labels and predictions", list(map(str, self.settings.labels)), truth, predicted),
            self.mistakes(
                "The most confident mistakes", examples, results["probability"] * (truth != predicted), **shown
            ),
        ]


class MultiLabel(Classify):
    name, measure = "multilabel", "f1"

    def truths(self, rows: list[Any], cells: list[Any], table: Table, column: str) -> list[Any]:
        def parts(cell: Any) -> list[str]:
            listing = unquoted(cell)
            if not isinstance(listing, list | tuple):
                listing = cell_text(cell).split(self.settings.label_sep or ",")
            return [label for label in map(cell_text, listing) if label.strip()]

        split = list(map(parts, cells))
        merged = iter(merge_labels(list(chain.from_iterable(split))))
        if (
            len({len(labels) for labels in split if labels}) == 1
            and set(chain.from_iterable(split)) == {"0", "1"}
            and max(map(len, split)) > 1
        ):
            raise UserError(f"{table.name}: {column!r} holds marks of 0 and 1. Give each row the names of its labels.")
        truths = [tuple(sorted(set(islice(merged, len(labels))))) for labels in split]
        # An empty list says that no label applies; a blank says nothing.
        return [one if one or unquoted(cell) == [] else None for one, cell in zip(truths, cells, strict=True)]

    def learn(self, examples: Examples) -> dict[str, Any]:
        if not any(examples.truth):
            raise UserError(f"{examples.source}: no row has a label, so there is nothing to learn.")
        return super().learn(examples) | {"abstains": not all(examples.truth)}

    def mentions(self, examples: Examples) -> list[str]:
        return list(chain.from_iterable(examples.truth))

    def strata(self, examples: Examples) -> list[Hashable]:
        """By each row's rarest label."""
        counts = dict(zip(*np.unique(self.mentions(examples), return_counts=True), strict=True))
        return [min(labels, key=counts.__getitem__, default="") for labels in examples.truth]

    def targets(self, examples: Examples, inputs: Inputs) -> np.ndarray:
        numbers = self.numbers(self.mentions(examples))
        marks = np.zeros((len(examples), max(len(self.settings.labels), numbers.max(initial=0) + 1)), np.float32)
        marks[Layout(list(map(len, examples.truth))).owners, numbers] = 1
        return marks

    def loss(self, logits: Tensor, targets: np.ndarray, units: Layout, tuning: bool = False) -> tuple[Tensor, float]:
        wanted = torch.as_tensor(targets, device=logits.device)
        return functional.binary_cross_entropy_with_logits(logits.float(), wanted, reduction="sum"), len(targets)

    error = Task.error

    def results(self, logits: np.ndarray, inputs: Inputs, rows: Any) -> dict[str, Any]:
        probabilities, labels = expit(logits), self.settings.labels
        chosen = probabilities >= 0.5
        if not self.settings.abstains:
            chosen[np.arange(len(chosen)), probabilities.argmax(1)] = True
        predicted = [[labels[place] for place in np.flatnonzero(row)] for row in chosen]
        return {"prediction": predicted, "_chosen": chosen} | self.columns(probabilities)

    def scores(self, results: dict[str, Any], examples: Examples) -> dict[str, Any]:
        from sklearn.metrics import f1_score

        truth = self.targets(examples, None).astype(bool)
        chosen = np.pad(results["_chosen"], [(0, 0), (0, truth.shape[1] - len(self.settings.labels))])
        micro, macro = (float(f1_score(truth, chosen, average=way, zero_division=0)) for way in ("micro", "macro"))
        return {"f1": micro, "macro_f1": macro, **share("accuracy", (truth == chosen).all(1)), "rows": len(truth)}

    def baseline(self, trained: Examples, held: Examples) -> tuple[str, float]:
        name, logits = linear_baseline(trained.rows, self.targets(trained, None).astype(int), held.rows)
        return name, self.scores(self.results(logits, None, None), held)["f1"]

    def exhibits(self, results: dict[str, Any], examples: Examples) -> list[Exhibit]:
        errors = np.abs(results[PROBABILITIES] - self.targets(examples, None)).max(1) - 0.5
        shown = {"labels": examples.truth, "prediction": results["prediction"]}
        return [self.mistakes("The most confident mistakes", examples, errors, **shown)]
