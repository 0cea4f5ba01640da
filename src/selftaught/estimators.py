"""Our models as scikit-learn estimators, for a `Pipeline` or cross-validation."""

from __future__ import annotations

from typing import Self, Unpack, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted, column_or_1d

from . import api
from .api import AnyModel
from .data.readers.memory import memory_table
from .errors import UserError
from .kinds import KINDS
from .options import Data, MachineKeywords, Place
from .training.record import Json


def _class_labels(y: Data) -> np.ndarray:
    labels = column_or_1d(y, warn=True)
    # From `y` itself, since an array of strings would spell a NaN among them as "nan".
    cells = memory_table(y if isinstance(y, list | tuple) or hasattr(y, "iloc") else labels)
    missing = [row for row, cell in enumerate(cells.column(cells.columns[0]), 1) if not cell.strip()]
    if missing:
        raise UserError(
            f"y is NaN, None or blank in {len(missing):,} of its rows, first in row {missing[0]:,}. Drop them."
        )
    if labels.dtype == object and not isinstance(labels[0], str):
        labels = np.array(labels.tolist())
    kind = type_of_target(labels, "y")
    if kind not in ("binary", "multiclass"):
        raise UserError(f'y is {kind}, not classes. To predict a number, use finetune(..., task="regress").')
    return labels


class _Estimator(BaseEstimator):
    """`model` is a model, its folder or its hub name; or a kind such as "bert", which `fit` pretrains on its rows."""

    model: AnyModel | Place
    pretraining: Json | None

    def _base(self, rows: Data, **machine: Unpack[MachineKeywords]) -> AnyModel:
        if isinstance(self.model, str) and self.model in KINDS:
            return api.train(self.model, rows, **self.pretraining or {})
        if hasattr(self.model, "checkpoint"):
            return cast(AnyModel, self.model)
        return api.load(self.model, **machine)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.allow_nan = tags.input_tags.one_d_array = True
        return tags


class Embedder(TransformerMixin, _Estimator):
    """Texts, rows or images → vectors"""

    def __init__(self, model: AnyModel | Place, *, precision: str = "auto", pretraining: Json | None = None) -> None:
        self.model = model
        self.precision = precision
        self.pretraining = pretraining

    def fit(self, X: Data, y: Data = None) -> Self:
        self.model_ = self._base(X, precision=self.precision)
        return self

    def transform(self, X: Data) -> np.ndarray:
        check_is_fitted(self)
        return self.model_.embed(X)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        width = self.model_.checkpoint.network.body.config.width
        return np.array([f"embedding_{index}" for index in range(width)], dtype=object)


class Classifier(ClassifierMixin, _Estimator):
    """`fit` is `selftaught.finetune` on a new task. A blank row is predicted as None, with NaN probabilities."""

    def __init__(
        self,
        model: AnyModel | Place,
        *,
        freeze: bool = False,
        epochs: float | None = None,
        seed: int = 0,
        pretraining: Json | None = None,
    ) -> None:
        self.model = model
        self.freeze = freeze
        self.epochs = epochs
        self.seed = seed
        self.pretraining = pretraining

    def fit(self, X: Data, y: Data) -> Self:
        from .data.reading import read
        from .few_labels.labels import name_as_text

        self.classes_, indices = np.unique(_class_labels(y), return_inverse=True)
        table = read(X)
        label = "selftaught's label"
        labelled = table.with_column(label, indices.ravel().tolist())
        options: Json = {"freeze": self.freeze, "epochs": self.epochs, "seed": self.seed}
        names = {index: name_as_text(str(name)) or "" for index, name in enumerate(self.classes_)}
        if any(names.values()) and len(names) > 1 and self.epochs is None:
            options["classes"] = names
        self.model_ = api.finetune(self._base(table), labelled, label=label, task="classify", new_task=True, **options)
        return self

    def predict_proba(self, X: Data) -> np.ndarray:
        check_is_fitted(self)
        probabilities = self.model_.predict_proba(X)
        # A class may have had only blank texts, and so be unknown to the model.
        all_classes = np.zeros((len(probabilities), len(self.classes_)), np.float32)
        all_classes[:, self.model_.labels] = probabilities
        all_classes[np.isnan(probabilities).any(1)] = np.nan
        return all_classes

    def predict(self, X: Data) -> np.ndarray:
        probabilities = self.predict_proba(X)
        blank = np.isnan(probabilities).any(1)
        predicted = self.classes_[probabilities.argmax(1)]
        return np.where(blank, np.array(None), predicted.astype(object)) if blank.any() else predicted

    def score(self, X: Data, y: Data, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy on the rows that are not blank, as `evaluate` gives it."""
        probabilities = self.predict_proba(X)
        blank = np.isnan(probabilities).any(1)
        weights = np.where(blank, 0.0, 1.0 if sample_weight is None else sample_weight)
        return float(accuracy_score(y, self.classes_[probabilities.argmax(1)], sample_weight=weights))
