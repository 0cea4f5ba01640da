"""A fine-tuned classifier and its verbs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..console import say
from ..data.columns import label_column, label_key, merge_labels
from ..data.reading import read
from ..data.table import ReadOptions, Table, counted, listed
from ..errors import UserError
from .metrics import classification_scores
from .passages import Row
from .text import Columns, TextModel, announce


def labelled_rows(table: Table, columns: Sequence[str], label: str) -> tuple[list[Row], list[str]]:
    """The rows that have both a text and a label."""
    announce(table, text=columns, label=[label])
    rows = [row for batch in table.strings([*columns, label]) for row in batch]
    kept = [row for row in rows if row[-1].strip() and any(map(str.strip, row[:-1]))]
    if not kept:
        raise UserError(f"{table.name} has no row with both a text and a label in {label!r}.")
    if len(kept) < len(rows):
        say(f"  left out {counted(len(rows) - len(kept), 'row')} with no label or no text")
    return [row[:-1] for row in kept], merge_labels([row[-1] for row in kept])


def class_numbers(labels: Sequence[str], classes: Sequence[str], source: str, strict: bool = False) -> np.ndarray:
    """Each label's place among the classes. Labels that are none of them are numbered past the end."""
    places = {label_key(name): place for place, name in enumerate(classes)}
    unknown = sorted({label for label in labels if label_key(label) not in places})
    if len(unknown) == len(set(labels)):
        raise UserError(f"{source} has the labels {listed(unknown, 5)}, but the model's are {listed(classes, 5)}.")
    if unknown and strict:
        raise UserError(f"{source} has labels that the training data lacks: {listed(unknown, 5)}. Add or remove them.")
    if unknown:
        say(f"  the model does not know {listed(unknown, 5)}; those rows count as mistakes")
    places |= {label_key(name): len(classes) + place for place, name in enumerate(unknown)}
    return np.array([places[label_key(label)] for label in labels])


class Classifier(TextModel):
    noun = "a classifier"

    @property
    def labels(self) -> list[Any]:
        """The classes, in the order of `predict_proba`'s columns: strings, or integers if the data's were."""
        return list(self.checkpoint.settings.labels)

    def predict(self, data: Any, *, text: Columns = None, truncate: bool = False, **reading: Any) -> list[Any]:
        """The likeliest label for each row."""
        labels = self.labels
        return [labels[best] for best in self.predict_proba(data, text=text, truncate=truncate, **reading).argmax(1)]

    def predict_proba(self, data: Any, *, text: Columns = None, truncate: bool = False, **reading: Any) -> np.ndarray:
        """(rows, labels) probabilities"""
        return self._probabilities(self._rows(data, text, reading), truncate)

    def evaluate(
        self,
        data: Any,
        *,
        text: Columns = None,
        label: str | None = None,
        ignore: Sequence[str] = (),
        truncate: bool = False,
        **reading: Any,
    ) -> dict[str, Any]:
        """Accuracy with its 95% interval, macro F1, log loss and, for two classes, ROC-AUC."""
        table = read(data, ReadOptions.of(reading))
        columns = self.columns(table, text, ignore, label)
        column = label_column(table, label, text=columns, ignore=ignore, prefer=self.checkpoint.settings.label_column)
        rows, labels = labelled_rows(table, columns, column)
        truth = class_numbers(labels, list(map(str, self.labels)), table.name)
        return classification_scores(self._probabilities(rows, truncate), truth)

    def columns(
        self, table: Table, text: Columns = None, ignore: Sequence[str] = (), label: str | None = None
    ) -> list[str]:
        columns, trained_on = super().columns(table, text, ignore, label), self.checkpoint.settings.text_columns
        if trained_on and len(columns) != len(trained_on):
            raise UserError(f"{self.name} was trained on {listed(trained_on)}. Give --text once for each of them.")
        return columns

    def _probabilities(self, rows: Sequence[Row], truncate: bool) -> np.ndarray:
        if not rows:
            return np.zeros((0, len(self.labels)), dtype=np.float32)
        return self._head("classes", self._vectors(rows, truncate)).softmax(1).numpy()
