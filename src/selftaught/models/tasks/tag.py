"""A tag for each word, and the entities that the tags mark."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from ...console import say
from ...data.columns import find_column, text_columns
from ...data.table import Table, cell_text, listed, name_key, unquoted
from ...data.words import Worded, covering, word_spans
from ...errors import UserError
from ...nn import HeadConfig
from ...ops import Layout, cross_entropy
from ...reports import Exhibit
from ..inputs import Columns, Inputs, Reader
from ..passages import Passages
from .entities import OUTSIDE, Entity, best_path, endings, entities_of, may_follow, parts, runs, tags_of
from .task import Examples, Task

LABEL_NAMES = ("tags", "ner_tags", "entities", "spans", "labels", "label", "ner")
LEANING = 0.5  # F1 is highest when a word is marked at somewhat less than even odds
OUTSIDE_WEIGHT = 0.3  # most words are outside every entity, and would teach it to miss the unfamiliar


class Marks(NamedTuple):
    entities: list[Entity]
    tags: list[str] | None  # None where the data gives only the entities


def _is_words(cell: Any) -> bool:
    return (
        isinstance(cell := unquoted(cell), list)
        and any(isinstance(word, str) for word in cell)
        and not any(isinstance(word, list | dict) for word in cell)
    )


def _entity(item: Any) -> Entity | None:
    if isinstance(item, dict):
        start, end = (item.get(key, item.get(f"{key}_offset")) for key in ("start", "end"))
        item = [start, end, next((item[key] for key in ("label", "type", "entity", "tag") if key in item), None)]
    fits = isinstance(item, list | tuple) and len(item) == 3 and all(type(edge) is int for edge in item[:2])
    return (item[0], item[1], cell_text(item[2]).strip()) if fits and item[2] is not None else None


def tag_columns(table: Table) -> list[str]:
    """The columns that hold entities, or a list as long as another column's list of words."""
    sample = {name: list(map(unquoted, cells)) for name, cells in table.sample(200, 2000).items()}
    sizes = {name: [len(cell) if isinstance(cell, list) else 0 for cell in cells] for name, cells in sample.items()}
    words = next(
        (name for name in sample if any(map(_is_words, sample[name])) and name_key(name) not in LABEL_NAMES), None
    )
    return [
        name
        for name, cells in sample.items()
        if any(isinstance(cell, list) and cell and _entity(cell[0]) for cell in cells)
        or (words not in (None, name) and np.equal(sizes[name], sizes[words or ""]).mean() > 0.5)
    ]


class Tag(Task):
    name, noun, head = "tag", "a tagger", "tags"
    for_text_only = True

    @property
    def measure(self) -> str:  # type: ignore[override]
        return "f1" if OUTSIDE in self.settings.labels else "accuracy"

    @property
    def tags(self) -> list[str]:
        return list(map(str, self.settings.labels))

    def reader(self, table: Table, text: Columns, ignore: Sequence[str], label: str | None = None) -> Reader:
        if table.columns[0] == "column1" and not table.paths and len(table.columns) > 1:
            raise UserError('Give texts as strings, or lists of words as {"tokens": [[...], [...]]}.')
        ignored = [*ignore, *filter(None, [label]), *tag_columns(table)]
        worded = [name for name, cells in table.sample(200).items() if any(map(_is_words, cells))]
        columns = text_columns(
            table,
            text or [name for name in worded if name not in ignored][:1],
            ignore=ignored,
            prefer=self.settings.text_columns,
        )
        if len(columns) > 1:
            raise UserError("A tagger reads one column. Give --text once.")

        def row(cell: Any) -> tuple[str]:
            if columns[0] not in worded:
                return (cell_text(cell),)
            words = unquoted(cell)
            return (Worded.of(list(map(cell_text, words)) if isinstance(words, list) else cell_text(cell).split()),)

        return Reader(columns, lambda batch: list(map(row, batch[columns[0]])))

    def label_column(self, table: Table, label: str | None, read: Sequence[str], ignore: Sequence[str]) -> str | None:
        if label:
            return find_column(table, label)
        named = [name for name in table.columns if name_key(name) in LABEL_NAMES]
        found = [name for name in tag_columns(table) or named if name not in (*read, *ignore)]
        found = [name for name in found if name == self.settings.label_column] or found
        if len(found) != 1:
            raise UserError(f"{table.name}: the tags could be in {listed(found or table.columns)}. Give --label.")
        return found[0]

    def truths(self, rows: list[Any], cells: list[Any], table: Table, column: str) -> list[Any]:
        truths: list[Marks | None] = []
        for number, ((text,), cell) in enumerate(zip(rows, map(unquoted, cells), strict=True)):
            items, where = (
                cell if isinstance(cell, list) else cell_text(cell).split(),
                f"{table.name}, row {number + 1:,}",
            )
            if not items:  # an empty list says that there is no entity; a blank says nothing
                truths.append(Marks([], None) if cell == [] else None)
            elif isinstance(items[0], dict | list | tuple):
                truths.append(Marks([self._checked(item, text, where) for item in items], None))
            else:
                rows[number] = (text := text if isinstance(text, Worded) else Worded.of(text.split()),)
                if len(items) != len(text.spans):
                    raise UserError(f"{where}: {len(text.spans)} words but {len(items)} tags. Give one tag a word.")
                tags = [OUTSIDE if (tag := cell_text(item).strip()) in ("o", "-") else tag for item in items]
                truths.append(Marks(entities_of(tags, text.spans), tags) if all(tags) else None)
        return truths

    @staticmethod
    def _checked(item: Any, text: str, where: str) -> Entity:
        entity = _entity(item)
        if entity is None or not 0 <= entity[0] < entity[1] <= len(text):
            raise UserError(f"{where}: {cell_text(item)[:80]} is not a start, an end and a label within the text.")
        start, end, label = entity
        piece = text[start:end]
        return end - len(piece.lstrip()), start + len(piece.rstrip()), label

    def learn(self, examples: Examples) -> dict[str, Any]:
        given = [marks.tags for marks in examples.truth if marks.tags is not None]
        spanned = [
            (row[0], marks) for row, marks in zip(examples.rows, examples.truth, strict=True) if marks.tags is None
        ]
        tags = set(chain.from_iterable(given)) | ({OUTSIDE} if spanned else set())
        tags |= {f"{letter}-{label}" for _, marks in spanned for _, _, label in marks.entities for letter in "BI"}
        if len(tags) < 2:
            raise UserError(f"{examples.source}: every word's tag is {min(tags)!r}, so there is nothing to learn.")
        inside = [end not in word_spans(text)[:, 1] for text, marks in spanned for _, end, _ in marks.entities]
        if OUTSIDE not in tags and Counter(chain.from_iterable(given)).most_common(1)[0][1] > sum(map(len, given)) / 2:
            say(
                "  no tag is O, so words are scored and not entities; for entities, use tags such as O, B-PER and I-PER"
            )
        steps = {step for row in given for step in pairwise([OUTSIDE, *row])}
        bio = OUTSIDE in tags and all(tag[:2] in ("O", "B-", "I-") for tag in tags)
        strays = sum(parts(second)[0] == "I" and parts(first)[1] != parts(second)[1] for first, second in steps)
        labels = tuple(sorted(tags, key=lambda tag: parts(tag)[::-1]))
        learned = {"labels": labels, "strict_tags": bio and not strays, "leaning": LEANING}
        if sum(inside) <= 0.02 * len(inside):
            return learned
        return learned | {"tag_subwords": True, "endings": endings([(text, marks.entities) for text, marks in spanned])}

    def check(self, examples: Examples, strict: bool) -> None:
        labels, known = (
            {entity[2] for marks in examples.truth for entity in marks.entities},
            {parts(tag)[1] for tag in self.tags},
        )
        if labels and not labels & known:
            names = listed(sorted(known - {""}), 6)
            raise UserError(f"{examples.source} marks {listed(sorted(labels), 6)}, but the model marks {names}.")

    def strata(self, examples: Examples) -> list[Hashable]:
        counts = Counter(entity[2] for marks in examples.truth for entity in marks.entities)
        return [min((one[2] for one in marks.entities), key=counts.__getitem__, default="") for marks in examples.truth]

    def describe(self) -> str:
        return f"{len(self.tags):,} tags"

    def head_config(self) -> HeadConfig:
        return HeadConfig(len(self.tags))

    def inputs(self, rows: Any, truncate: bool) -> Inputs:
        causal = getattr(self.checkpoint.network.body.config, "causal", False)

        def choose(text: str, tokens: np.ndarray) -> tuple[Any, np.ndarray]:
            spans = word_spans(text)
            if self.settings.tag_subwords and len(spans) and not isinstance(text, Worded):
                cuts = [end for end in tokens[:-1, 1].tolist() if not _continues(text[end : end + 1])]
                edges = np.union1d(spans, np.array(cuts, dtype=np.int64))
                pieces = np.stack([edges[:-1], edges[1:]], axis=1)
                spans = pieces[[not text[start].isspace() for start in pieces[:, 0]]]
            return covering(tokens, spans)[int(causal)], spans  # a GPT has seen a whole word only at its last subword

        return Passages.of_tokens(rows, self.checkpoint, choose)

    def targets(self, examples: Examples, inputs: Inputs) -> np.ndarray:
        places = {tag: place for place, tag in enumerate(self.tags)}
        spans = np.split(inputs.spans, inputs.units.starts[1:-1])
        tags = (marks.tags or tags_of(marks.entities, own) for marks, own in zip(examples.truth, spans, strict=True))
        return np.array([places.get(tag, 0) for tag in chain.from_iterable(tags)], dtype=np.int64)

    def loss(self, logits: Tensor, targets: np.ndarray, units: Layout, tuning: bool = False) -> tuple[Tensor, float]:
        losses = cross_entropy(logits, targets)
        if tuning and OUTSIDE in self.tags:
            weights = np.where(targets == self.tags.index(OUTSIDE), OUTSIDE_WEIGHT, 1).astype(np.float32)
            losses = losses * torch.as_tensor(weights, device=logits.device)
        return losses.sum(), len(targets)

    def results(self, logits: np.ndarray, inputs: Inputs, rows: Any) -> dict[str, Any]:
        names, probabilities = self.tags, softmax(logits, axis=1)
        allowed = may_follow(names) | (not self.settings.strict_tags)
        results, logits = defaultdict[str, list](list), logits - self.settings.leaning * (np.array(names) == OUTSIDE)
        for (text,), (first, after) in zip(rows, pairwise(inputs.units.starts), strict=True):
            path, spans = best_path(logits[first:after], allowed), inputs.spans[first:after]
            tags, chances = [names[tag] for tag in path], probabilities[np.arange(first, after), path]
            marked = runs(tags) if OUTSIDE in names else [(word, word + 1, tag) for word, tag in enumerate(tags)]
            entities = []
            for low, high, label in marked:
                start, end, chance = int(spans[low, 0]), int(spans[high - 1, 1]), float(chances[low:high].min())
                last = text[int(spans[high - 1, 0]) + 1 : end]  # the network cannot cut within its last unit
                end -= max((len(one) for one in self.settings.endings if last.endswith(one)), default=0)
                entities.append(
                    {
                        "text": text[start:end],
                        "label": label,
                        "start": start,
                        "end": end,
                        "probability": round(chance, 4),
                    }
                )
            results["prediction"].append(tags if isinstance(text, Worded) else entities)
            results["entities" if isinstance(rows[0][0], Worded) else "_entities"].append(entities)
            results["_tags"].append(tags)
        return dict(results)

    def scores(self, results: dict[str, Any], examples: Examples) -> dict[str, Any]:
        found, scores = _found(results), dict[str, Any]()
        if OUTSIDE in self.tags:
            wanted = [set(marks.entities) for marks in examples.truth]
            right = sum(len(ours & theirs) for ours, theirs in zip(found, wanted, strict=True))
            guessed, marked = (sum(map(len, side)) for side in (found, wanted))
            scores = {"f1": 2 * right / max(guessed + marked, 1), "precision": right / max(guessed, 1)}
            scores |= {"recall": right / max(marked, 1), "entities": marked}
        if all(marks.tags for marks in examples.truth):
            given = list(chain.from_iterable(marks.tags for marks in examples.truth))
            scores["accuracy"] = float(np.mean(np.array(given) == list(chain.from_iterable(results["_tags"]))))
        return scores | {"rows": len(examples)}

    def baseline(self, trained: Examples, held: Examples) -> tuple[str, float]:
        def words(text: str) -> list[str]:
            return [text[start:end] for start, end in word_spans(text)]

        counts = defaultdict[str, Counter[str]](Counter)
        for (text,), marks in zip(trained.rows, trained.truth, strict=True):
            for word, tag in zip(words(text), marks.tags or tags_of(marks.entities, word_spans(text)), strict=True):
                counts[word][tag] += 1
                counts[""][tag] += 1
        tags = [[counts.get(word, counts[""]).most_common(1)[0][0] for word in words(text)] for (text,) in held.rows]
        entities = [entities_of(own, word_spans(text)) for own, (text,) in zip(tags, held.rows, strict=True)]
        named = [[dict(zip(("start", "end", "label"), one, strict=True)) for one in own] for own in entities]
        return "each word's commonest tag", self.scores({"_tags": tags, "_entities": named}, held)[self.measure]

    def exhibits(self, results: dict[str, Any], examples: Examples) -> list[Exhibit]:
        pairs = [
            (set(marks.entities) - own, own - set(marks.entities))
            for marks, own in zip(examples.truth, _found(results), strict=True)
        ]
        missed, wrong = (
            [
                [f"{text[start:end]} ({label})" for start, end, label in sorted(pair[side])]
                for (text,), pair in zip(examples.rows, pairs, strict=True)
            ]
            for side in (0, 1)
        )
        counts = [sum(map(len, pair)) for pair in pairs]
        return [self.mistakes("The rows with most mistakes", examples, counts, missed=missed, mistaken=wrong)]


def _continues(character: str) -> bool:
    """Whether it belongs with the character before: an accent, or the rest of a decomposed Korean syllable."""
    return bool(character) and (unicodedata.category(character)[0] == "M" or "\u1160" <= character <= "\u11ff")


def _found(results: dict[str, Any]) -> list[set[Entity]]:
    entities = results.get("entities") or results["_entities"]
    return [{(one["start"], one["end"], one["label"]) for one in own} for own in entities]
