"""A bi-encoder, whose cosines follow scored pairs or pick out matching ones. The outputs are (pairs, 2, width)."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...checkpoints.checkpoint import Settings
from ...data.columns import find_column, is_id, is_number, label_column, pair_columns
from ...data.table import Table, cell_text
from ...data.tabular.missing import is_missing
from ...data.text.lexical import tfidf_vectoriser
from ...errors import UserError
from ...metrics.baselines import Features
from ...metrics.scores import Z_95, Chance, proportion, regression_scores, wilson_interval
from ...objectives.contrastive import info_nce
from ...ops import Layout
from ...reports import Figure
from ...training.record import Scores
from ..inputs.protocol import Inputs, Row, Rows
from ..inputs.readers import Reader, Results
from ..inputs.text import TextPairs, text_windows
from .regress import Regress, refuse_constant
from .task import Examples

LOGIT_SCALE = 20  # the inverse temperature of InfoNCE
MAX_CANDIDATES = 1000  # among which a text's match is looked for, when scoring
FEW_SCORES = 100  # need not span the scale, so a model that has one keeps it


def _cosines(vectors: Tensor | np.ndarray) -> Tensor:
    """(2 · pairs, width) or (pairs, 2, width) → (pairs,)"""
    first, second = torch.as_tensor(vectors).float().reshape(-1, 2, vectors.shape[-1]).unbind(1)
    return functional.cosine_similarity(first, second)


def _top1_correct(queries: Features, candidates: Features, rows: list[Row]) -> np.ndarray:
    """(pairs,) whether the candidate nearest to each query has the text of its match"""
    matches = np.array([row[1] for row in rows], dtype=object)
    correct = []
    for start in range(0, len(rows), MAX_CANDIDATES):
        part = slice(start, start + MAX_CANDIDATES)
        nearest = np.asarray((queries[part] @ candidates[part].T).argmax(1)).ravel()
        correct.append(matches[part][nearest] == matches[part])
    return np.concatenate(correct)


def _holds_numbers(cells: Sequence[object]) -> bool:
    texts = [text.strip() for text in map(cell_text, cells) if not is_missing(text)]
    return bool(texts) and all(map(is_number, texts))


class Similarity(Regress):
    noun = "a similarity model"
    head = None
    text_only = True
    needs_both_texts = True
    rehearses = False
    unscored = False  # the rows last read were pairs that match, with no scores

    @property
    def measure(self) -> str:
        return "accuracy" if self.unscored else "spearman"

    def reader(self, table: Table, text: list[str], ignore: Sequence[str], label: str | None = None) -> Reader:
        if text and len(text) != 2:
            raise UserError("Similarity is between two texts. Give --text twice.")
        excluded = [*ignore, label] if label else ignore
        with contextlib.suppress(UserError):  # the general search may yet find them
            text = text or pair_columns(table, None, None, ignore=excluded, prefer=self.settings.text_columns)
        reader = super().reader(table, text, ignore, label)
        if len(reader.columns) != 2:
            raise UserError(f"{table.name}: similarity needs two columns of text. Name them with --text, twice.")
        return reader

    def label_column(self, table: Table, label: str | None, inputs: list[str], ignore: Sequence[str]) -> str | None:
        """The scores, if any column could hold them."""
        excluded = [*inputs, *(find_column(table, name) for name in ignore)]
        sample = table.sample(200)
        numeric = [name for name in sample if name not in excluded and not is_id(name) and _holds_numbers(sample[name])]
        if label is None and not numeric:
            return None
        others = [name for name in table.columns if name not in (*numeric, *inputs)]
        return label_column(table, label, text=inputs, ignore=others, prefer=self.settings.label_column)

    def split_key(self, row: Row) -> Sequence[str]:
        return sorted(row, key=str.casefold)  # a cosine is the same either way round

    def parse_labels(self, rows: list[Row], cells: list[object], table: Table, column: str) -> list[float | None]:
        self.unscored = not column
        return [1.0] * len(rows) if self.unscored else super().parse_labels(rows, cells, table, column)

    def fit_settings(self, examples: Examples[float]) -> Settings:
        line = self.settings.line
        if self.unscored:
            line = Settings.line
        elif line == Settings.line or len(examples) >= FEW_SCORES:
            refuse_constant(examples)
            line = float(np.ptp(examples.labels)), float(min(examples.labels))
        return replace(self.settings, normalize=True, line=line)

    def describe(self) -> str:
        return "pairs that match" if self.unscored else "scored pairs"

    def inputs(self, rows: Rows, truncate: bool) -> Inputs:
        return TextPairs(text_windows([(text,) for row in rows for text in row], self.checkpoint, truncate))

    def targets(self, examples: Examples[float], inputs: Inputs) -> np.ndarray:
        """From 0 for the lowest score to 1 for the highest, once for each text."""
        return np.repeat(super().targets(examples, inputs), 2)

    def loss(self, logits: Tensor, targets: np.ndarray, units: Layout, tuning: bool = False) -> tuple[Tensor, float]:
        if self.unscored:
            return info_nce(logits, LOGIT_SCALE) * len(units), len(units)
        return (_cosines(logits) - torch.as_tensor(targets[::2], device=logits.device)).square().sum(), len(units)

    def validation_loss(self, logits: np.ndarray, targets: np.ndarray, units: Layout) -> float:
        if self.unscored:
            return super().validation_loss(logits, targets, units)
        return 1 - regression_scores(self.predictions(logits), targets[::2])["spearman"]

    def calibrate_settings(self, logits: np.ndarray, targets: np.ndarray) -> Settings:
        """With the least-squares line from cosines to the user's scores."""
        cosines = _cosines(logits).double().numpy()
        if self.unscored or np.ptp(cosines) < 1e-4 or len(cosines) < 10:
            return self.settings
        extent, lowest = self.settings.line
        slope, offset = np.polyfit(cosines, targets[::2] * extent + lowest, 1).tolist()
        return replace(self.settings, line=(slope, offset)) if slope > 0 else self.settings

    def decode(self, logits: np.ndarray, inputs: Inputs, rows: Rows) -> np.ndarray:
        return logits.reshape(len(rows), 2, -1)

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        return super().predictions(_cosines(outputs).numpy())

    def columns(self, outputs: np.ndarray) -> Results:
        return super().columns(outputs) | {"cosine": _cosines(outputs).numpy()}

    def scores(self, outputs: np.ndarray, examples: Examples[float]) -> Scores:
        if not self.unscored:
            return super().scores(outputs, examples)
        vectors = functional.normalize(torch.from_numpy(outputs), dim=-1).numpy()
        correct = _top1_correct(vectors[:, 0], vectors[:, 1], examples.rows)
        return proportion("accuracy", correct) | {"rows": len(correct)}

    def baseline(self, train: Examples[float], valid: Examples[float], seconds: float) -> tuple[str, float]:
        texts = [text for row in train.rows for text in row]
        first, second = map(tfidf_vectoriser(texts).fit(texts).transform, zip(*valid.rows, strict=True))
        if self.unscored:
            return "TF-IDF cosines", float(_top1_correct(first, second, valid.rows).mean())
        cosines = np.asarray(first.multiply(second).sum(1)).ravel()
        return "TF-IDF cosines", regression_scores(cosines, np.array(valid.labels))["spearman"]

    def chance(self, outputs: np.ndarray, train: Examples[float], valid: Examples[float]) -> Chance:
        score = self.scores(outputs, valid)[self.measure]
        if not self.unscored:  # without a relation, a rank correlation has a variance of 1 / (n - 1)
            return Chance("chance", 0.0, score * (len(valid) - 1) ** 0.5 > Z_95)
        guess = 1 / min(len(valid), MAX_CANDIDATES)
        return Chance("chance", guess, wilson_interval(round(score * len(valid)), len(valid))[0] > guess)

    def figures(self, outputs: np.ndarray, examples: Examples[float]) -> list[Figure]:
        if not self.unscored:
            return super().figures(outputs, examples)
        cosines = _cosines(outputs).numpy()
        return [self.worst_rows("The matches furthest apart", examples.rows, 1 - cosines, cosine=cosines)]
