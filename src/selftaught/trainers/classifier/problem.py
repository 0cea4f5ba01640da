"""A classification problem with few labels: its rows, their frozen features, and the views of them."""

from functools import cached_property

import numpy as np

from ...console import log
from ...data.table import listed
from ...data.tabular.codec import ColumnCodec
from ...errors import UserError
from ...few_labels.labels import Labels, name_as_text
from ...few_labels.self_training import Teacher
from ...few_labels.statistics import row_codes
from ...few_labels.views import DenseView, View, WordView, stack
from ...metrics.baselines import PlainFeatures
from ...models.inputs.protocol import Row
from ...models.tasks.classify import Classify
from ...nn import Network
from ..finetune.features import read_features
from ..finetune.labelled import LabelledData
from ..session import Session

MIN_CROSS_VALIDATED = 10  # labelled rows
MIN_POOL = 20
MAX_UNSEEN = 600


class Problem:
    """Rows are numbered: the labelled examples, the classes' names and descriptions, the pool, and those of --valid."""

    def __init__(self, data: LabelledData, network: Network, session: Session, truncate: bool) -> None:
        assert isinstance(data.task, Classify)
        self.task = task = data.task
        self.network = network
        self.session = session
        self.examples = data.examples.take(data.train)
        self.truth = task.class_indices(self.examples.labels)
        names, named_classes = self._names()
        classes = np.concatenate([self.truth, np.array(named_classes, int)])
        codes = row_codes(map(task.split_key, self.examples.rows))
        self.labels = Labels.of(classes, len(task.classes()), codes, declared=bool(session.classes))
        self._check_classes()
        self.rows: list[Row] = [*self.examples.rows, *names, *data.pool]
        self.pool = np.arange(len(classes), len(self.rows))
        self.valid = len(self.rows) + np.arange(len(data.valid))
        self.rows += data.examples.take(data.valid).rows
        self.inputs = task.inputs(self.rows, truncate)
        folds = self.labels.folds(session.seed)
        self.folds = folds if sum(map(len, folds)) >= MIN_CROSS_VALIDATED else []

    @property
    def has_pool(self) -> bool:
        return len(self.pool) >= MIN_POOL

    @property
    def unseen_pool(self) -> np.ndarray:
        """The part of the pool that a network is not tuned on, which then shows what new rows look like to it."""
        return self.pool[: min(len(self.pool) // 10, MAX_UNSEEN)]

    @property
    def num_seen(self) -> int:
        """The rows before those of --valid, which take no part in learning."""
        return len(self.rows) - len(self.valid)

    def read(self, network: Network, rows: np.ndarray) -> np.ndarray:
        return read_features(network.body, network.heads[self.task.head], self.inputs, rows, self.session)

    @cached_property
    def frozen(self) -> np.ndarray:
        """(rows, width)"""
        return self.read(self.network, np.arange(len(self.rows)))

    @cached_property
    def lexical(self) -> PlainFeatures:
        return PlainFeatures(self.rows)

    def flat(self, rows: np.ndarray) -> np.ndarray:
        """Table rows or images, as a linear model takes them."""
        return self.task.checkpoint.array_codec.flat(np.stack([self.rows[row] for row in rows]))

    @cached_property
    def teacher(self) -> Teacher:
        seen = slice(self.num_seen)
        views: list[View] = [DenseView(self.frozen[seen])]
        record, codec = self.task.checkpoint.record, self.task.checkpoint.codec
        # With no labels to weigh the views by, a published model is better alone.
        if self.task.checkpoint.reads_text and (self.folds or not record.published):
            views += [DenseView(self.lexical.lsa[seen]), WordView(self.lexical.raw[seen])]
        elif isinstance(codec, ColumnCodec):
            views.append(DenseView(self.flat(np.arange(self.num_seen))))
        if not self.folds or len(views) == 1:
            return Teacher(views, np.ones(len(views), np.float32))
        return Teacher(views, stack(views, self.labels, self.folds)[0])

    def _names(self) -> tuple[list[Row], list[int]]:
        """Each class's name, if it is words, and its description: as rows of text, with their classes."""
        checkpoint = self.task.checkpoint
        if not checkpoint.reads_text or len(checkpoint.settings.text_columns) > 1:
            return [], []
        rows: list[Row] = []
        classes = []
        for index, name in enumerate(self.task.classes()):
            for text in filter(None, [name_as_text(name), self.session.classes.get(name)]):
                rows.append((text,))
                classes.append(index)
        return rows, classes

    def _check_classes(self) -> None:
        names = self.task.classes()
        unknown = [names[index] for index in np.flatnonzero(self.labels.counts == 0)]
        if not unknown:
            return
        reads_names = self.task.checkpoint.reads_text and len(self.task.settings.text_columns) == 1
        remedy = "Label a row of each" + (", or describe it after a tab in --classes." if reads_names else ".")
        if len(names) - len(unknown) < 2:
            raise UserError(f"There is nothing to learn {listed(unknown, 5)} from. {remedy}")
        log.warning(f"  there is nothing to learn {listed(unknown, 5)} from, so they will not be predicted. {remedy}")
