"""Classification, with one label a row or several. The outputs are (rows, classes) probabilities."""

import math
import re
from abc import abstractmethod
from dataclasses import replace
from itertools import chain, islice

import numpy as np
import torch
from scipy import sparse
from scipy.special import expit, softmax
from torch import Tensor
from torch.nn import functional

from ...checkpoints.checkpoint import Settings
from ...console import log
from ...data.columns import label_key, merge_labels
from ...data.table import Table, cell_text, listed, unquoted
from ...data.tabular.missing import blank_missing
from ...errors import UserError
from ...metrics.baselines import PlainFeatures, best_baseline, linear_baseline
from ...metrics.scores import (
    Chance,
    class_scores,
    classification_scores,
    mean_is_positive,
    multilabel_scores,
    wilson_interval,
)
from ...ops import Layout, cross_entropy
from ...reports import Confusion, Figure
from ...reports import Rows as RowsFigure
from ...training.record import Scores
from ..inputs.protocol import Inputs, Row, Rows
from ..inputs.readers import Results
from .task import MAX_ROWS_SHOWN, Examples, Task, rarest_labels

LABEL_SMOOTHING = 0.1
MAX_PROBABILITY_COLUMNS = 20
LabelSet = tuple[str, ...]


def _numbers_first(label: str) -> tuple[float, str]:
    return (int(label), "") if re.fullmatch(r"-?\d{1,18}", label) else (math.inf, label)


class Classifier[Label](Task[Label, np.ndarray]):
    """What the two kinds of classification share: a list of classes, to which later training may add."""

    noun = "a classifier"
    rehearses = True
    labels_are_text = True  # in the data, as opposed to integers or Booleans

    @abstractmethod
    def flat_labels(self, examples: Examples[Label]) -> list[str]: ...

    def fit_settings(self, examples: Examples[Label]) -> Settings:
        known = self.settings.labels
        names = sorted(self._unknown(examples) if known else set(self.flat_labels(examples)), key=_numbers_first)
        if not known and len(names) < 2:
            raise UserError(f"{examples.source}: every label is {names[0]!r}. A classifier needs two classes or more.")
        if not known and not self.labels_are_text and names == ["False", "True"]:
            return replace(self.settings, labels=(False, True))
        were_integers = type(known[0]) is int if known else not self.labels_are_text
        if were_integers and all(re.fullmatch(r"-?\d+", name) for name in names):
            return replace(self.settings, labels=(*known, *map(int, names)))
        return replace(self.settings, labels=(*known, *names))

    def class_indices(self, labels: list[str]) -> np.ndarray:
        """Labels that are none of the classes are numbered past the end."""
        by_key = {label_key(name): index for index, name in enumerate(self.classes())}
        by_label = {label: by_key.setdefault(label_key(label), len(by_key)) for label in dict.fromkeys(labels)}
        return np.array([by_label[label] for label in labels], dtype=np.int64)

    def _unknown(self, examples: Examples[Label]) -> list[str]:
        labels = sorted(set(self.flat_labels(examples)))
        indices = self.class_indices(labels)
        return [label for label, index in zip(labels, indices, strict=True) if index >= len(self.settings.labels)]

    def foreign_labels(self, examples: Examples[Label]) -> list[str]:
        unknown = self._unknown(examples)
        return unknown if len(unknown) == len(set(self.flat_labels(examples))) else []

    def check_labels(self, examples: Examples[Label], strict: bool) -> None:
        source = examples.source
        unknown = self._unknown(examples)
        names = listed(unknown, 5)
        if self.foreign_labels(examples):
            raise UserError(f"{source} has the labels {names}, but the model's are {listed(self.classes(), 5)}.")
        if unknown and strict:
            raise UserError(f"{source} has labels that the training data lacks: {names}. Add or remove them.")
        if unknown:
            log.warning(f"  the model does not know {names}; those rows count as mistakes")

    def describe(self) -> str:
        return f"{len(self.settings.labels):,} classes"

    def decode(self, logits: np.ndarray, inputs: Inputs, rows: Rows) -> np.ndarray:
        return self.activation(logits)

    def ranked_labels(self, probabilities: np.ndarray, count: int) -> list[list[str | int]]:
        """Each row's likeliest labels, the likeliest first."""
        ranking = np.argsort(-probabilities, axis=1, kind="stable")[:, :count]
        return [[self.settings.labels[index] for index in indices] for indices in ranking.tolist()]

    def runners_up(self, probabilities: np.ndarray, count: int) -> Results:
        """Columns for the labels that rank from second to `count`."""
        descending = -np.sort(-probabilities, axis=1)
        columns: Results = {}
        for rank, labels in enumerate(zip(*self.ranked_labels(probabilities, count), strict=True), 1):
            if rank > 1:
                columns |= {f"top_{rank}": list(labels), f"top_{rank}_probability": descending[:, rank - 1].copy()}
        return columns

    def probability_columns(self, probabilities: np.ndarray) -> Results:
        labels = self.settings.labels if len(self.settings.labels) <= MAX_PROBABILITY_COLUMNS else ()
        return {f"probability_{label}": probabilities[:, index] for index, label in enumerate(labels)}


class Classify(Classifier[str]):
    measure = "accuracy"

    def parse_labels(self, rows: list[Row], cells: list[object], table: Table, column: str) -> list[str | None]:
        filled = [cell for cell in cells if cell_text(cell)]
        self.labels_are_text = not filled or any(isinstance(cell, str) for cell in filled)
        labels = blank_missing(list(map(cell_text, cells)), self.settings.labels)
        return [label or None for label in merge_labels(labels)]

    def flat_labels(self, examples: Examples[str]) -> list[str]:
        return examples.labels

    def strata(self, examples: Examples[str]) -> list[str]:
        return examples.labels

    def targets(self, examples: Examples[str], inputs: Inputs) -> np.ndarray:
        return self.class_indices(examples.labels)

    def loss(self, logits: Tensor, targets: np.ndarray, units: Layout, tuning: bool = False) -> tuple[Tensor, float]:
        return cross_entropy(logits, targets, LABEL_SMOOTHING if tuning else 0.0).sum(), len(targets)

    def validation_loss(self, logits: np.ndarray, targets: np.ndarray, units: Layout) -> float:
        """The Brier score: steadier than accuracy, and closer to it than the log loss is."""
        errors = softmax(logits * self.inverse_temperature(logits, targets, units), axis=1)
        errors[np.arange(len(targets)), targets] -= 1
        return float(np.square(errors).sum(1).mean())

    def columns(self, outputs: np.ndarray) -> Results:
        predicted = [self.settings.labels[index] for index in outputs.argmax(1)]
        return {"prediction": predicted, "probability": outputs.max(1)} | self.probability_columns(outputs)

    def scores(self, outputs: np.ndarray, examples: Examples[str]) -> Scores:
        truth, indices = self.class_indices(examples.labels), np.arange(outputs.shape[1])
        by_class = class_scores(outputs.argmax(1)[:, None] == indices, truth[:, None] == indices, self.classes())
        return classification_scores(outputs, truth) | {"classes": by_class}

    def baseline(self, train: Examples[str], valid: Examples[str], seconds: float) -> tuple[str, float]:
        split = np.arange(len(train)), len(train) + np.arange(len(valid))
        classes = self.class_indices(train.labels + valid.labels)
        return best_baseline(PlainFeatures(train.rows + valid.rows), classes, [split], seconds)

    def chance(self, outputs: np.ndarray, train: Examples[str], valid: Examples[str]) -> Chance:
        truth = self.class_indices(valid.labels)
        accuracy = float(np.mean(truth == np.bincount(self.class_indices(train.labels)).argmax()))
        lower_bound, _ = wilson_interval(int(np.sum(outputs.argmax(1) == truth)), len(truth))
        return Chance("the commonest label", accuracy, lower_bound > accuracy)

    def figures(self, outputs: np.ndarray, examples: Examples[str]) -> list[Figure]:
        truth, predicted = self.class_indices(examples.labels), outputs.argmax(1)
        confidence = outputs.max(1)
        errors = np.where(truth == predicted, 0, confidence)
        shown = {"label": examples.labels, "prediction": self.columns(outputs)["prediction"], "probability": confidence}
        return [
            Confusion("Labels and predictions", self.classes(), truth, predicted),
            self._weakest_classes(outputs, examples),
            self.worst_rows("The most confident mistakes", examples.rows, errors, **shown),
        ]

    def _weakest_classes(self, outputs: np.ndarray, examples: Examples[str]) -> Figure:
        by_class = self.scores(outputs, examples)["classes"]
        weakest = sorted(by_class, key=lambda name: by_class[name]["f1"])[:MAX_ROWS_SHOWN]
        columns = {"class": weakest, "rows": [by_class[name]["rows"] for name in weakest]}
        for measure in ("precision", "recall"):
            columns[measure] = [f"{by_class[name][measure]:.0%}" for name in weakest]
        return RowsFigure("The weakest classes", columns)


class MultiLabel(Classifier[LabelSet]):
    measure = "f1"
    exclusive = False

    def parse_labels(self, rows: list[Row], cells: list[object], table: Table, column: str) -> list[LabelSet | None]:
        def split(cell: object) -> list[str]:
            items = unquoted(cell)
            if not isinstance(items, list | tuple):
                items = cell_text(cell).split(self.settings.label_sep or ",")
            if any(isinstance(item, dict | list) for item in items):
                raise UserError(
                    f"{table.name}: {column!r} holds objects, not the names of labels. "
                    "For a tagger, put them in `entities`, each with a start, an end and a label."
                )
            return [label for label in map(cell_text, items) if label.strip()]

        by_row = list(map(split, cells))
        flat = list(chain.from_iterable(by_row))
        merged = iter(merge_labels(blank_missing(flat, self.settings.labels)))
        lengths = {len(labels) for labels in by_row if labels}
        if set(flat) == {"0", "1"} and len(lengths) == 1 and max(lengths) > 1:
            raise UserError(f"{table.name}: {column!r} holds marks of 0 and 1. Give each row the names of its labels.")
        sets = [tuple(sorted(set(islice(merged, len(labels))) - {""})) for labels in by_row]
        # An empty list says that no label applies; a blank says nothing.
        return [labels if labels or unquoted(cell) == [] else None for labels, cell in zip(sets, cells, strict=True)]

    def fit_settings(self, examples: Examples[LabelSet]) -> Settings:
        if not any(examples.labels) and not self.settings.labels:
            raise UserError(f"{examples.source}: no row has a label, so there is nothing to learn.")
        return replace(super().fit_settings(examples), abstains=self.settings.abstains or not all(examples.labels))

    def flat_labels(self, examples: Examples[LabelSet]) -> list[str]:
        return list(chain.from_iterable(examples.labels))

    def strata(self, examples: Examples[LabelSet]) -> list[str]:
        return rarest_labels(examples.labels)

    def _indicators(self, examples: Examples[LabelSet]) -> np.ndarray:
        """(rows, classes) Booleans, with further columns for the labels that the model does not know"""
        indices = self.class_indices(self.flat_labels(examples))
        indicators = np.zeros((len(examples), max(len(self.settings.labels), indices.max(initial=0) + 1)), bool)
        indicators[Layout(list(map(len, examples.labels))).sequence_ids, indices] = True
        return indicators

    def targets(self, examples: Examples[LabelSet], inputs: Inputs) -> np.ndarray:
        return self._indicators(examples).astype(np.float32)

    def loss(self, logits: Tensor, targets: np.ndarray, units: Layout, tuning: bool = False) -> tuple[Tensor, float]:
        indicators = torch.as_tensor(targets, device=logits.device)
        return functional.binary_cross_entropy_with_logits(logits.float(), indicators, reduction="sum"), len(targets)

    def multi_hot(self, targets: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array(targets > 0)

    def activation(self, logits: np.ndarray) -> np.ndarray:
        return expit(logits)

    def soft_losses(self, logits: Tensor, soft_targets: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(logits, soft_targets, reduction="none").sum(1)

    def _threshold(self, probabilities: np.ndarray) -> np.ndarray:
        predicted = probabilities >= 0.5
        if not self.settings.abstains:
            predicted[np.arange(len(predicted)), probabilities.argmax(1)] = True
        return predicted

    def columns(self, outputs: np.ndarray) -> Results:
        predicted = [[self.settings.labels[index] for index in np.flatnonzero(row)] for row in self._threshold(outputs)]
        return {"prediction": predicted} | self.probability_columns(outputs)

    def empty_prediction(self) -> list[str]:
        return []

    def scores(self, outputs: np.ndarray, examples: Examples[LabelSet]) -> Scores:
        predicted, truth = self._threshold(outputs), self._indicators(examples)
        by_class = class_scores(predicted, truth[:, : predicted.shape[1]], self.classes())
        return multilabel_scores(predicted, truth) | {"classes": by_class}

    def baseline(self, train: Examples[LabelSet], valid: Examples[LabelSet], seconds: float) -> tuple[str, float]:
        name, logits = linear_baseline(train.rows, self._indicators(train), valid.rows, seconds)
        return name, self.scores(expit(logits), valid)["f1"]

    def chance(self, outputs: np.ndarray, train: Examples[LabelSet], valid: Examples[LabelSet]) -> Chance:
        """The guess is as many of the commonest labels as give the best F1."""
        counts = self._indicators(train).sum(0)
        order = np.argsort(-counts, kind="stable")
        half_f1 = counts[order].cumsum() / (counts.sum() + len(train) * np.arange(1, len(order) + 1))
        truth, predicted = self._indicators(valid), self._threshold(outputs)
        guess = np.zeros_like(truth)
        guess[:, order[: half_f1.argmax() + 1]] = True
        f1 = multilabel_scores(guess, truth)["f1"]
        # These sum to more than 0 exactly when the model's F1 is above the guess's.
        gains = 2 * (predicted & truth).sum(1) - f1 * (predicted.sum(1) + truth.sum(1))
        return Chance("the commonest labels", f1, mean_is_positive(gains))

    def figures(self, outputs: np.ndarray, examples: Examples[LabelSet]) -> list[Figure]:
        errors = np.abs(outputs - self._indicators(examples)).max(1) - 0.5
        shown = {"labels": examples.labels, "prediction": self.columns(outputs)["prediction"]}
        return [self.worst_rows("The most confident mistakes", examples.rows, errors, **shown)]
