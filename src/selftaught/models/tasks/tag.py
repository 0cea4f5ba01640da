"""Token classification: a tag for each word, and the entities that the tags mark."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from ...checkpoints.checkpoint import Settings
from ...console import log
from ...data.columns import find_column, text_columns
from ...data.table import Table, cell_text, listed, name_key, unquoted
from ...data.text.words import CharacterText, PretokenizedText, are_characters, covering_tokens, is_blank, word_spans
from ...errors import UserError
from ...nn import HeadConfig
from ...ops import Layout, cross_entropy
from ...reports import Figure
from ...training.record import Scores
from ..inputs.protocol import Inputs, Row, Rows
from ..inputs.readers import Reader, Results
from ..inputs.text import TextWindows, is_causal, units_by_row
from . import bio
from .bio import OUTSIDE, Entity
from .tag_labels import LABEL_NAMES, TagLabel, is_word_list, parse_tag_labels, tag_columns
from .task import Examples, Task, rarest_labels

# F1 is highest when a word is marked at less than even odds, and the more so the lower it is (Lipton et al. 2014).
OUTSIDE_PENALTIES = (0.5, 0.0, 1.0, 1.5, 2.0)  # the first holds unless held-out rows favour another
MIN_VALID_ENTITIES = 50
OUTSIDE_WEIGHT = 0.3  # most words are outside every entity, and would teach it to miss the unfamiliar
MAX_SPLIT_WORDS = 0.02  # the share of entities that may end inside a word before subwords are tagged
MAX_SUFFIX = 12  # characters


class Tagging(NamedTuple):
    text: str
    tags: list[str]
    entities: list[Entity]
    probabilities: Sequence[float] = ()  # of the entities


def _is_combining(character: str) -> bool:
    """Whether it belongs with the character before: an accent, or the rest of a decomposed Korean syllable."""
    return bool(character) and (unicodedata.category(character)[0] == "M" or "\u1160" <= character <= "\u11ff")


def _suffixes(annotated: list[tuple[str, list[Entity]]]) -> set[str]:
    """What follows an entity within its word more often than it ends one, such as a Korean particle."""
    after, within = Counter[str](), Counter[str]()
    for text, entities in annotated:
        for start, end, _ in entities:
            after[re.split(r"\W", text[end : end + MAX_SUFFIX])[0]] += 1
            within.update(text[cut:end] for cut in range(max(start + 1, end - MAX_SUFFIX), end))
    return {suffix for suffix, count in after.items() if suffix and count > within[suffix]}


class Tag(Task[TagLabel, list[Tagging]]):
    noun = "a tagger"
    head = "tags"
    text_only = True
    per_token = True
    rehearses = True

    @property
    def tags(self) -> list[str]:
        return list(map(str, self.settings.labels))

    @property
    def marks_entities(self) -> bool:
        """As opposed to giving every word a class, such as its part of speech."""
        return OUTSIDE in self.settings.labels

    @property
    def measure(self) -> str:
        return "f1" if self.marks_entities else "accuracy"

    def reader(self, table: Table, text: list[str], ignore: Sequence[str], label: str | None = None) -> Reader:
        if table.columns[0] == "column1" and not table.paths and len(table.columns) > 1:
            raise UserError('Give texts as strings, or lists of words as {"tokens": [[...], [...]]}.')
        excluded = [name for name in (*ignore, label, *tag_columns(table)) if name]
        sample = table.sample(200)
        word_lists = [name for name in sample if any(map(is_word_list, sample[name]))]
        text = text or [name for name in word_lists if name not in excluded][:1]
        column, *others = text_columns(table, text, ignore=excluded, prefer=self.settings.text_columns)
        if others:
            raise UserError("A tagger reads one column. Give --text once.")
        if column not in word_lists:
            return Reader([column], lambda batch: [(cell_text(cell),) for cell in batch[column]])
        by_character = self.settings.tag_characters
        if self.training and not self.settings.labels:
            lists = filter(is_word_list, sample[column])
            by_character = are_characters([cell_text(item) for cell in lists for item in unquoted(cell)])

        def join(cell: object) -> PretokenizedText:
            items = unquoted(cell)
            words = list(map(cell_text, items)) if isinstance(items, list) else cell_text(cell).split()
            if by_character and sum(len(word) <= 1 for word in words) >= len(words) / 2:
                return CharacterText.of([word or " " for word in words], "")
            return PretokenizedText.of(words)

        return Reader([column], lambda batch: [(join(cell),) for cell in batch[column]])

    def label_column(self, table: Table, label: str | None, inputs: list[str], ignore: Sequence[str]) -> str | None:
        if label:
            return find_column(table, label)
        named = [name for name in table.columns if name_key(name) in LABEL_NAMES]
        candidates = [name for name in tag_columns(table) or named if name not in (*inputs, *ignore)]
        if self.settings.label_column in candidates:
            return self.settings.label_column
        if len(candidates) != 1:
            raise UserError(f"{table.name}: the tags could be in {listed(candidates or table.columns)}. Give --label.")
        return candidates[0]

    def parse_labels(self, rows: list[Row], cells: list[object], table: Table, column: str) -> list[TagLabel | None]:
        return parse_tag_labels(rows, cells, table.name)

    def fit_settings(self, examples: Examples[TagLabel]) -> Settings:
        marks_entities = self.marks_entities or any(OUTSIDE in (label.tags or ()) for label in examples.labels)
        sequences = []  # of tags, used as they are
        annotated = []  # texts with their entities, which become BIO tags
        for (text,), label in zip(examples.rows, examples.labels, strict=True):
            if label.tags is None or (isinstance(text, CharacterText) and marks_entities):
                annotated.append((text, label.entities))
            else:
                sequences.append(label.tags)
        settings = self._fit_tag_set(sequences, annotated, examples.source)
        if any(isinstance(text, CharacterText) for (text,) in examples.rows):
            settings = replace(settings, tag_characters=True, tag_subwords=settings.tag_subwords or not marks_entities)
        splits_word = [entity.end not in word_spans(text)[:, 1] for text, entities in annotated for entity in entities]
        if sum(splits_word) <= MAX_SPLIT_WORDS * len(splits_word):
            return settings
        return replace(settings, tag_subwords=True, endings=tuple(sorted({*settings.endings, *_suffixes(annotated)})))

    def _fit_tag_set(
        self, sequences: list[list[str]], annotated: list[tuple[str, list[Entity]]], source: str
    ) -> Settings:
        counts = Counter(chain.from_iterable(sequences))
        seen = set(counts)
        for _, entities in annotated:
            seen.update([OUTSIDE], (f"{prefix}-{entity.label}" for entity in entities for prefix in "BI"))
        tags = (*self.tags, *sorted(seen - set(self.tags), key=lambda tag: bio.split_tag(tag)[::-1]))
        if len(tags) < 2:
            raise UserError(f"{source}: every word's tag is {tags[0]!r}, so there is nothing to learn.")
        if OUTSIDE not in tags and max(counts.values()) > counts.total() / 2:
            remedy = "for entities, use tags such as O, B-PER and I-PER"
            log.warning(f"  no tag is O, so words are scored and not entities; {remedy}")
        transitions = {pair for sequence in sequences for pair in pairwise([OUTSIDE, *sequence])}
        is_bio = OUTSIDE in tags and all(tag[:2] in ("O", "B-", "I-") for tag in tags)
        strict = is_bio and all(bio.may_follow(*pair) for pair in transitions)
        if self.tags:
            return replace(self.settings, labels=tags, strict_tags=strict and self.settings.strict_tags)
        return replace(self.settings, labels=tags, strict_tags=strict, outside_penalty=OUTSIDE_PENALTIES[0])

    def classes(self) -> list[str]:
        return sorted({bio.split_tag(tag)[1] for tag in self.tags} - {""})

    def foreign_labels(self, examples: Examples[TagLabel]) -> list[str]:
        names = {entity.label for label in examples.labels for entity in label.entities}
        return sorted(names) if names.isdisjoint(self.classes()) else []

    def check_labels(self, examples: Examples[TagLabel], strict: bool) -> None:
        if foreign := self.foreign_labels(examples):
            names = listed(self.classes(), 6)
            raise UserError(f"{examples.source} marks {listed(foreign, 6)}, but the model marks {names}.")

    def strata(self, examples: Examples[TagLabel]) -> list[str]:
        return rarest_labels([[entity.label for entity in label.entities] for label in examples.labels])

    def describe(self) -> str:
        return f"{len(self.tags):,} tags"

    def head_config(self) -> HeadConfig:
        return HeadConfig(len(self.tags))

    def inputs(self, rows: Rows, truncate: bool) -> Inputs:
        return TextWindows.of_tokens(rows, self.checkpoint, self._choose_units)

    def _choose_units(self, text: str, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A token for each word or, where entities end inside words, for each subword."""
        spans = word_spans(text)
        if self.settings.tag_subwords and len(spans) and type(text) is not PretokenizedText:
            cuts = [end for end in tokens[:-1, 1].tolist() if not _is_combining(text[end : end + 1])]
            edges = np.union1d(spans, np.array(cuts, dtype=np.int64))
            pieces = np.stack([edges[:-1], edges[1:]], axis=1)
            spans = pieces[[not text[start].isspace() for start in pieces[:, 0]]]
        first, last = covering_tokens(tokens, spans)
        chosen = last if is_causal(self.checkpoint) else first  # a GPT has seen a whole word only at its last subword
        if not self.marks_entities:
            return chosen, spans
        # A word that the network cannot see is outside every entity, whatever its neighbours are.
        visible = (tokens[first, 0] < spans[:, 1]) & (tokens[first, 1] > spans[:, 0])
        visible &= np.array([not is_blank(text[start:end]) for start, end in spans.tolist()], dtype=bool)
        return chosen[visible], spans[visible]

    def targets(self, examples: Examples[TagLabel], inputs: Inputs) -> np.ndarray:
        tags = []
        for (text,), label, (_, spans) in zip(examples.rows, examples.labels, units_by_row(inputs), strict=True):
            if label.tags is None or (isinstance(text, CharacterText) and self.marks_entities):
                tags += bio.entities_to_tags(label.entities, spans)
            else:
                tags += bio.project_tags(label.tags, _item_spans(text), spans)
        indices = {tag: index for index, tag in enumerate(self.tags)}
        return np.array([indices.get(tag, indices.get(OUTSIDE, 0)) for tag in tags], dtype=np.int64)

    def loss(self, logits: Tensor, targets: np.ndarray, units: Layout, tuning: bool = False) -> tuple[Tensor, float]:
        losses = cross_entropy(logits, targets)
        if tuning and self.marks_entities:
            weights = np.where(targets == self.tags.index(OUTSIDE), OUTSIDE_WEIGHT, 1).astype(np.float32)
            losses = losses * torch.as_tensor(weights, device=logits.device)
        return losses.sum(), len(targets)

    def soft_targets(self, targets: np.ndarray, old_logits: np.ndarray, old_outputs: int) -> np.ndarray:
        """Rows that bring a new kind of entity may mark no other. Their O then leaves the other kinds as they were."""
        soft_targets = super().soft_targets(targets, old_logits, old_outputs)
        if OUTSIDE in self.tags[:old_outputs] and old_outputs < len(self.tags):
            kinds = [bio.split_tag(tag)[1] for tag in self.tags]
            marked = {kinds[index] for index in np.unique(targets)} - {""}
            ruled_out = [kind in marked for kind in kinds]
            outside = targets == self.tags.index(OUTSIDE)
            soft_targets[outside] = softmax(np.where(ruled_out, -np.inf, old_logits[outside]), axis=1)
        return soft_targets

    def choose_decoding(self, logits: np.ndarray, inputs: Inputs, examples: Examples[TagLabel]) -> Settings:
        if not self.marks_entities or sum(len(label.entities) for label in examples.labels) < MIN_VALID_ENTITIES:
            return self.settings

        def f1(settings: Settings) -> float:
            tagger = Tag(replace(self.checkpoint, settings=settings))
            return tagger.scores(tagger.decode(logits, inputs, examples.rows), examples)["f1"]

        return max((replace(self.settings, outside_penalty=penalty) for penalty in OUTSIDE_PENALTIES), key=f1)

    def decode(self, logits: np.ndarray, inputs: Inputs, rows: Rows) -> list[Tagging]:
        names = self.tags
        probabilities = softmax(logits, axis=1)
        allowed = bio.allowed_transitions(names) | (not self.settings.strict_tags)
        logits = logits - np.where(np.array(names) == OUTSIDE, self.settings.outside_penalty, 0.0)
        taggings = []
        for (text,), (units, spans) in zip(rows, units_by_row(inputs), strict=True):
            path = bio.viterbi(logits[units], allowed)
            confidence = probabilities[units][np.arange(len(path)), path]
            taggings.append(self._tagging(text, [names[index] for index in path], spans, confidence))
        return taggings

    def _tagging(self, text: str, tags: list[str], spans: np.ndarray, confidence: np.ndarray) -> Tagging:
        """From a tag for each unit to entities, and to a tag for each item if the text came as a list."""
        runs = bio.tag_runs(tags) if self.marks_entities else [Entity(at, at + 1, tag) for at, tag in enumerate(tags)]
        entities = []
        for run in runs:
            last_start, end = spans[run.end - 1].tolist()
            tail = text[last_start + 1 : end]  # the network cannot cut within its last unit
            end -= max((len(suffix) for suffix in self.settings.endings if tail.endswith(suffix)), default=0)
            entities.append(Entity(int(spans[run.start, 0]), end, run.label))
        if isinstance(text, CharacterText) and self.marks_entities:
            tags = bio.entities_to_tags(entities, text.spans)
        elif isinstance(text, PretokenizedText):
            tags = bio.project_tags(tags, spans, text.spans)
        return Tagging(text, tags, entities, [round(float(confidence[run.start : run.end].min()), 4) for run in runs])

    def columns(self, outputs: list[Tagging]) -> Results:
        def objects(tagging: Tagging) -> list[dict[str, str | float]]:
            return [
                {
                    "text": tagging.text[start:end],
                    "label": label,
                    "start": start,
                    "end": end,
                    "probability": probability,
                }
                for (start, end, label), probability in zip(tagging.entities, tagging.probabilities, strict=True)
            ]

        entities = list(map(objects, outputs))
        if isinstance(outputs[0].text, PretokenizedText):
            return {"prediction": [tagging.tags for tagging in outputs], "entities": entities}
        return {"prediction": entities}

    def clear_blank_rows(self, results: Results, rows: Rows) -> Results:
        return results  # a blank text has no words to mark

    def scores(self, outputs: list[Tagging], examples: Examples[TagLabel]) -> Scores:
        scores: Scores = {}
        if self.marks_entities:
            predicted = {(row, entity) for row, tagging in enumerate(outputs) for entity in tagging.entities}
            true = {(row, entity) for row, label in enumerate(examples.labels) for entity in label.entities}
            correct = len(predicted & true)
            scores["f1"] = 2 * correct / max(len(predicted) + len(true), 1)
            scores["precision"] = correct / max(len(predicted), 1)
            scores["recall"] = correct / max(len(true), 1)
            scores["entities"] = len(true)
        if all(label.tags for label in examples.labels):
            true_tags = np.array([tag for label in examples.labels for tag in label.tags or ()])
            scores["accuracy"] = float(np.mean(true_tags == [tag for tagging in outputs for tag in tagging.tags]))
        return scores | {"rows": len(examples)}

    def baseline(self, train: Examples[TagLabel], valid: Examples[TagLabel], seconds: float) -> tuple[str, float]:
        counts = defaultdict[str, Counter[str]](Counter)  # "" stands for any word
        for (text,), label in zip(train.rows, train.labels, strict=True):
            spans = _item_spans(text)
            for (start, end), tag in zip(spans, label.tags or bio.entities_to_tags(label.entities, spans), strict=True):
                counts[text[start:end]][tag] += 1
                counts[""][tag] += 1
        taggings = []
        for (text,) in valid.rows:
            spans = _item_spans(text)
            tags = [counts.get(text[start:end], counts[""]).most_common(1)[0][0] for start, end in spans]
            taggings.append(Tagging(text, tags, bio.tags_to_entities(tags, spans)))
        return "each word's commonest tag", self.scores(taggings, valid)[self.measure]

    def figures(self, outputs: list[Tagging], examples: Examples[TagLabel]) -> list[Figure]:
        def difference(text: str, entities: list[Entity], others: list[Entity]) -> list[str]:
            return [f"{text[start:end]} ({label})" for start, end, label in sorted(set(entities) - set(others))]

        pairs = list(zip(outputs, examples.labels, strict=True))
        missed = [difference(tagging.text, label.entities, tagging.entities) for tagging, label in pairs]
        spurious = [difference(tagging.text, tagging.entities, label.entities) for tagging, label in pairs]
        errors = np.add(list(map(len, missed)), list(map(len, spurious)))
        return [self.worst_rows("The rows with most mistakes", examples.rows, errors, missed=missed, mistaken=spurious)]


def _item_spans(text: str) -> np.ndarray:
    """(items, 2): of the words or characters that the text came as, or else of its words"""
    return text.spans if isinstance(text, PretokenizedText) else word_spans(text)
