"""A fine-tuned classifier and its verbs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..data.columns import label_column
from ..data.reading import read
from ..data.table import ReadOptions, Table, listed
from ..errors import UserError
from .labelled import class_numbers, labelled_rows
from .metrics import classification_scores
from .passages import Row
from .text import Columns, TextModel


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
