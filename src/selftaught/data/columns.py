"""Which column holds the text and which the label. A role is inferred only where one reading is plausible."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from ..errors import UserError
from ..options import Columns
from .names import column_list
from .table import Table, cell_text, listed, name_key
from .text.conversations import refuse_conversations

_TEXT_NAME = re.compile(
    r"(text|sentence|document|review|comment|content|body|message|tweet|utterance|query|question|feedback)s?"
    r"|텍스트|문장|문서|리뷰|후기|댓글|내용|본문|질문|문의|발화"
)
_LABEL_NAME = re.compile(
    r"(label|target|intent|sentiment|topic|tag|emotion)s?|class|category|polarity|y"
    r"|라벨|레이블|분류|범주|카테고리|감정|감성|의도|정답|주제"
)
_SCORE_NAME = re.compile(r"(.*[ _-])?(score|rating|stars?|similarity)|점수|평점|별점|유사도")
_PAIRS = [("premise", "hypothesis"), ("anchor", "positive"), ("query", "passage"), ("question", "answer")]
_ID_NAME = re.compile(
    r"(.*[ _#-])?(id|idx|index|nr|uuid|url|번호|순번|아이디)|no\.?|#|_key"
    r"|unnamed: \d+|__index_level_\d+__"  # pandas' index, in CSV and in Parquet
)
_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,]*(e[-+]?\d+)?%?", re.IGNORECASE)
# Numbers, dates, addresses and codes such as "A-1042".
_NOT_WORDS = re.compile(r"[\W\d_TZ]*([AP]M)?|\w+://\S+|\S+@\S+|[!-~]*\d[!-~]*")
_MIN_LABEL_SAMPLE = 100
_MAX_SCANNED_COLUMNS = 5
_SENTENCE_BYTES = 30  # names, places and titles are shorter


def match_column(table: Table, name: str) -> str | None:
    """The column of this name, ignoring case and surrounding spaces unless one matches exactly."""
    if name in table.columns:
        return name
    matches = [column for column in table.columns if name_key(column) == name_key(name)]
    return matches[0] if len(matches) == 1 else None


def find_column(table: Table, name: str) -> str:
    column = match_column(table, name)
    if column is None:
        raise UserError(f"{table.name} has no column {name!r}. Its columns are {listed(table.columns)}.")
    return column


def text_columns(
    table: Table, text: Columns = None, *, ignore: Sequence[str] = (), prefer: Sequence[str] = (), pairs: bool = False
) -> list[str]:
    """The columns named, else those in `prefer` if all are present, else the one column of free text."""
    if text:
        return [find_column(table, name) for name in column_list(text)]
    columns = _without(table, ignore)
    if preferred := _preferred(table, prefer, columns):
        return preferred
    if len(columns) == 1:
        return columns
    sample = _text_sample(table, columns)
    named = [column for column in columns if _TEXT_NAME.fullmatch(name_key(column))]
    textual = [column for column in _with_words(sample) if not is_label_name(column)]
    pair = _named_as_pair(textual)
    if pairs and pair:
        return pair
    varied = [column for column in textual if column in named or _are_varied(sample[column])]
    sizes = {column: _mean_bytes(sample[column]) for column in varied or textual or named}
    min_size = min(max(sizes.values(), default=0) / 2, _SENTENCE_BYTES)
    found = [column for column, size in sizes.items() if column in named or size >= min_size]
    named = [column for column in found if column in named]
    if len(named) == 1:
        found = [column for column in found if column in named or sizes[column] > sizes[named[0]] / 2]
    if len(found) == 1:
        return found
    if found:
        raise UserError(f"{table.name}: the text could be in {listed(found)}. Name its column with --text.")
    raise UserError(f"{table.name}: none of {listed(table.columns)} looks like text. Name one with --text.")


def document_columns(table: Table, text: Columns, ignore: Sequence[str] = (), prefer: Sequence[str] = ()) -> list[str]:
    """The text for a language model to learn or be scored on."""
    text = text or _preferred(table, prefer, _without(table, ignore))
    refuse_conversations(table, text_columns(table, text) if text else _without(table, ignore), named=bool(text))
    columns = text_columns(table, text, ignore=ignore)
    head = table.head()
    for column in columns:
        if any(isinstance(cell, list | dict) for cell in head[column]):
            raise UserError(f"{table.name}: {column!r} holds lists or objects, not text. Write each as one text.")
    return columns


def text_or_pair_columns(
    table: Table, text: Columns, ignore: Sequence[str], prefer: Sequence[str] = (), label: str | None = None
) -> list[str]:
    """One column of text or two, which are not `label`."""
    ignored = column_list(ignore) + column_list(label or None)
    columns = text_columns(table, text, ignore=ignored, prefer=prefer, pairs=True)
    if len(columns) > 2:
        raise UserError(f"--text names {len(columns)} columns. Give one, or two for pairs.")
    if not text and columns != list(prefer):
        refuse_conversations(table, columns, named=True)
    return columns


def pair_columns(
    table: Table, source: str | None, target: str | None, *, ignore: Sequence[str] = (), prefer: Sequence[str] = ()
) -> list[str]:
    """A translator's source and target: those named, else `prefer`, else the two columns of text in order."""
    columns = _without(table, ignore)
    candidates = _preferred(table, prefer, columns)
    if len(candidates) != 2 or not {source, target} <= {None, *candidates}:
        candidates = _with_words(_text_sample(table, columns)) if len(columns) > 2 else columns
    others = [column for column in candidates if column not in (source, target)]
    unnamed = [source, target].count(None)
    if (unnamed and len(others) != unnamed) or (source and source == target):
        raise UserError(f"{table.name} has the columns {listed(table.columns)}. Name two with --source and --target.")
    return [others.pop(0) if name is None else name for name in (source, target)]


def label_column(
    table: Table,
    label: str | None = None,
    *,
    text: Sequence[str] = (),
    ignore: Sequence[str] = (),
    prefer: str | None = None,
) -> str:
    """The column named, else `prefer` if it is present, else the one column of labels."""
    if label is not None:
        column = find_column(table, label)
        if column in [match_column(table, name) for name in text]:
            raise UserError(f"{table.name}: {column!r} cannot be both text and label. Check --text and --label.")
        return column
    columns = _without(table, column_list(ignore) + column_list(text))
    if preferred := _preferred(table, column_list(prefer), columns):
        return preferred[0]
    if table.plain or not columns:
        raise UserError(f"{table.name} has no column of labels. Give a table with a text and a label per row.")
    sample = _text_sample(table, columns)
    for column in columns:
        is_sparse = len(sample[column]) < _MIN_LABEL_SAMPLE  # a sample can miss a few labels among many rows
        if is_sparse and (len(columns) <= _MAX_SCANNED_COLUMNS or is_label_name(column)):
            sample[column] = _filled_texts(table.filled_sample(column)[column])
    lists = [column for column, cells in table.head().items() if any(isinstance(cell, list) for cell in cells)]
    filled = [column for column in columns if sample[column] or column in lists or not len(table)]
    named = [column for column in filled if is_label_name(column)]
    others = [column for column in filled if not is_id(column)]
    repeating = [column for column in others if _are_repeated(sample[column])]
    # In a handful of rows no label need repeat.
    short = [column for column in others if len(table) <= 20 and _mean_bytes(sample[column]) <= 40]
    numeric = [column for column in others if sample[column] and all(map(is_number, sample[column]))]
    scores = [column for column in numeric if _SCORE_NAME.fullmatch(name_key(column))]
    found = named or repeating or scores
    empty = [column for column in columns if is_label_name(column) and column not in filled]
    if empty and (not found or (is_sheet(table) and match_column(table, "label") in empty)):
        raise UserError(f"{table.name} has no labels in {empty[0]!r} yet. Fill some in, or name others with --label.")
    if not found and len(others) == 1:
        found = short or numeric
    if len(found) == 1:
        return found[0]
    if found:
        raise UserError(f"{table.name}: the labels could be in {listed(found)}. Name their column with --label.")
    raise UserError(f"{table.name}: found no labels in {listed(columns)}. Name their column with --label.")


def merge_labels(labels: Sequence[str]) -> list[str]:
    """Labels that differ only in case, surrounding spaces or Unicode form take their commonest spelling."""
    spellings: Counter[str] = Counter()
    counts = Counter(labels)
    for label, count in counts.items():
        spellings[unicodedata.normalize("NFC", label).strip()] += count
    commonest: dict[str, str] = {}
    for spelling, _ in spellings.most_common():
        commonest.setdefault(label_key(spelling), spelling)
    merged = {label: commonest[label_key(label)] for label in counts}
    return [merged[label] for label in labels]


def label_key(label: str) -> str:
    """The form in which labels are compared. "1.0" is "1", since pandas saves it so in a column with missing values."""
    key = unicodedata.normalize("NFC", label).strip().casefold()
    return key[:-2] if re.fullmatch(r"-?\d+\.0", key) else key


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_id(column: str) -> bool:
    return _ID_NAME.fullmatch(name_key(column)) is not None


def is_sheet(table: Table) -> bool:
    """Whether it has the columns that `suggest` adds."""
    return bool(match_column(table, "row") and match_column(table, "label"))


def is_label_name(column: str) -> bool:
    return _LABEL_NAME.fullmatch(name_key(column)) is not None


def is_usual_name(cell: str) -> bool:
    """Whether a cell is a common name for a column of texts, labels or row numbers."""
    key = name_key(cell)
    return key in ("id", "번호") or (key != "y" and bool(_TEXT_NAME.fullmatch(key) or _LABEL_NAME.fullmatch(key)))


def _named_as_pair(columns: list[str]) -> list[str] | None:
    """The only two columns with names such as sentence1 and sentence2, or premise and hypothesis."""
    keys = {name_key(column): column for column in columns}
    partners = [(key, re.sub(r"(?<=[ _])a$", "b", key.replace("1", "2"))) for key in keys]
    found = [[keys[a], keys[b]] for a, b in [*partners, *_PAIRS] if a != b and a in keys and b in keys]
    return found[0] if len(found) == 1 else None


def _without(table: Table, names: Sequence[str]) -> list[str]:
    dropped = {find_column(table, name) for name in column_list(names)}
    return [column for column in table.columns if column not in dropped]


def _preferred(table: Table, names: Sequence[str], allowed: list[str]) -> list[str]:
    """The table's columns of these names if all are allowed, else none."""
    matches = [match_column(table, name) or name for name in names]
    return matches if set(matches) <= set(allowed) else []


def _filled_texts(cells: list[object]) -> list[str]:
    stripped = (cell_text(cell).strip() for cell in cells if not isinstance(cell, list | dict))
    return [text for text in stripped if text]


def _text_sample(table: Table, columns: list[str]) -> dict[str, list[str]]:
    """Each column's filled cells, as text."""
    sample = table.sample()
    return {column: _filled_texts(sample[column]) for column in columns}


def _with_words(sample: dict[str, list[str]]) -> list[str]:
    """The columns that mostly hold words, and are no IDs."""

    def are_words(cells: list[str]) -> bool:
        return sum(not _NOT_WORDS.fullmatch(cell[:80]) for cell in cells) > len(cells) / 2

    return [column for column, cells in sample.items() if are_words(cells) and not is_id(column)]


def _are_varied(cells: list[str]) -> bool:
    return len(set(cells)) > min(len(cells) / 2, 200)


def _are_repeated(labels: list[str]) -> bool:
    return 1 < len(set(map(label_key, labels))) <= 0.8 * len(labels)


def _mean_bytes(cells: list[str]) -> float:
    # Bytes, because a Korean or Chinese character says as much as two or three Latin ones.
    return sum(len(cell.encode(errors="replace")) for cell in cells) / max(len(cells), 1)
