"""A fine-tuned model and its verbs, whatever its task."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, Unpack

import numpy as np

from ..console import log
from ..data.columns import match_column
from ..data.names import column_list
from ..data.reading import read
from ..data.table import Cells, ReadOptions, Table, counted
from ..errors import UserError
from ..few_labels.familiarity import Familiarity
from ..options import Columns, Data, ReadKeywords, documented
from ..training.record import Scores
from .encoder import Encoder
from .inputs.protocol import Rows
from .inputs.readers import CHUNK_CHARACTERS, Results, RowFunction, log_columns
from .model import head_features
from .tasks import Task, task_class
from .tasks.classify import Classifier
from .text import TextModel

ToColumns = Callable[[Any], Results]  # from a task's outputs


def _raw(outputs: object) -> Results:
    return {"outputs": outputs}


class Predictor(Encoder):
    @property
    def noun(self) -> str:  # type: ignore[override]
        return self.task.noun

    @property
    def task(self) -> Task:
        return task_class(self.checkpoint.settings.task or "")(self.checkpoint)

    @property
    def labels(self) -> list[Any]:
        """The classes, in the order of `predict_proba`'s columns: strings, or integers if the data's were."""
        return list(self.checkpoint.settings.labels)

    @documented
    def predict(
        self,
        data: Data,
        *,
        text: Columns = None,
        ignore: Columns = (),
        truncate: bool = False,
        top: int | None = None,
        **reading: Unpack[ReadKeywords],
    ) -> list[Any]:
        """For each row: its label, labels, number, answer, or entities; for a list of words, their tags.

        A blank row gets None or, where a prediction is a list or a stretch of text, an empty one. With `top`, each row
        gets a list of its likeliest labels.
        """
        columns = self.task.columns
        if top is not None:
            classifier = self._ranking_task(top)

            def columns(outputs: np.ndarray) -> Results:
                return {"prediction": classifier.ranked_labels(outputs, top)}

        results = self._collect(self._bind, data, reading, columns=columns, text=text, ignore=ignore, truncate=truncate)
        return results.get("prediction", [])

    @documented
    def predict_proba(
        self,
        data: Data,
        *,
        text: Columns = None,
        ignore: Columns = (),
        truncate: bool = False,
        **reading: Unpack[ReadKeywords],
    ) -> np.ndarray:
        """(rows, labels) probabilities, which are NaN for a blank row"""
        if self.kind != "classifier":
            raise self._unsuitable("predict_proba", f"it is {self.noun}")
        results = self._collect(self._bind, data, reading, columns=_raw, text=text, ignore=ignore, truncate=truncate)
        return results.get("outputs", np.zeros((0, len(self.labels)), dtype=np.float32))

    @documented
    def predict_details(
        self,
        data: Data,
        *,
        text: Columns = None,
        ignore: Columns = (),
        truncate: bool = False,
        top: int | None = None,
        **reading: Unpack[ReadKeywords],
    ) -> Results:
        """Every column that the `predict` command writes."""
        return self._collect(self._bind_details, data, reading, text=text, ignore=ignore, truncate=truncate, top=top)

    def bind_predict(
        self,
        table: Table,
        *,
        text: Columns = None,
        ignore: Columns = (),
        truncate: bool = False,
        top: int | None = None,
    ) -> RowFunction:
        """A row's several labels are joined as they were in the training data."""
        predict = self._bind_details(table, text, ignore, truncate, top)
        separator = self.checkpoint.settings.label_sep

        def join_labels(cells: Cells) -> Results:
            results = predict(cells)
            if separator:
                results["prediction"] = [separator.join(map(str, labels)) for labels in results["prediction"]]
            return results

        return join_labels

    @documented
    def evaluate(
        self,
        data: Data,
        *,
        text: Columns = None,
        label: str | None = None,
        ignore: Columns = (),
        truncate: bool = False,
        **reading: Unpack[ReadKeywords],
    ) -> Scores:
        """The task's usual scores."""
        table = read(data, ReadOptions.of(reading))
        task = self.task
        ignore = column_list(ignore)
        trained_on = match_column(table, task.settings.label_column or "")
        reader = task.reader(table, column_list(text), ignore, label or trained_on)
        examples = task.examples(table, reader, task.label_column(table, label, reader.columns, ignore))
        task.check_labels(examples, strict=False)
        return task.scores(self._predict(examples.rows, _raw, truncate)["outputs"], examples)

    def _ranking_task(self, top: int) -> Classifier:
        task = self.task
        if not isinstance(task, Classifier):
            raise UserError(f"--top is for a classifier, and {self.name} is {self.noun}.")
        if not isinstance(top, Integral) or top < 1:
            raise UserError(f"--top must be a whole number, 1 or more, not {top!r}.")
        return task

    def _bind_details(
        self, table: Table, text: Columns, ignore: Columns, truncate: bool, top: int | None
    ) -> RowFunction:
        classifier = None if top is None else self._ranking_task(top)

        def columns(outputs: Any) -> Results:
            return self.task.columns(outputs) | (classifier.runners_up(outputs, top) if classifier and top else {})

        return self._bind(table, columns, text, ignore, truncate, Familiarity.from_tensors(self.checkpoint.statistics))

    def _bind(
        self,
        table: Table,
        columns: ToColumns,
        text: Columns,
        ignore: Columns,
        truncate: bool,
        familiarity: Familiarity | None = None,
    ) -> RowFunction:
        reader = self.task.reader(table, column_list(text), column_list(ignore))
        log_columns(table, **{reader.role: reader.columns})
        seen = blanks = 0

        def predict(cells: Cells) -> Results:
            nonlocal seen, blanks
            rows = reader.rows(cells)
            seen += len(rows)
            blanks += int(self.task.is_blank(rows).sum())
            if seen == len(table) and blanks:
                log.info(f"  left the prediction empty for {counted(blanks, 'blank row')}")
            return self._predict(rows, columns, truncate, familiarity)

        return predict

    def _predict(
        self, rows: Rows, columns: ToColumns, truncate: bool, familiarity: Familiarity | None = None
    ) -> Results:
        task = self.task

        def run(chunk: Rows) -> Results:
            inputs = task.inputs(chunk, truncate)
            if familiarity and task.head:
                vectors = self._read(inputs)
                outputs = task.decode(self.head_logits(task.head, vectors).numpy(), inputs, chunk)
                features = head_features(self._network.heads[task.head], vectors)
                unfamiliar = familiarity.is_unfamiliar(features, outputs).tolist()
                return task.clear_blank_rows(columns(outputs) | {"unfamiliar": unfamiliar}, chunk)
            logits = self._logits(task.head, inputs) if task.head else self._read(inputs)
            return task.clear_blank_rows(columns(task.decode(logits, inputs, chunk)), chunk)

        # A vector for each token takes far more memory than one for each row.
        return self._in_chunks(run, rows, CHUNK_CHARACTERS // 16 if task.per_token else CHUNK_CHARACTERS)


class TextPredictor(Predictor, TextModel):
    """It also has the verbs of every model of text."""
