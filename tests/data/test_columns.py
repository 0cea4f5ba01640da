import unicodedata

import pytest

from selftaught.data.columns import find_column, label_column, label_key, merge_labels, text_columns
from selftaught.data.reading import read
from selftaught.errors import UserError

TEXTS = [f"this is what customer {number} had to say" for number in range(10)]
KOREAN = [f"{number}번째 손님은 배송이 늦었다고 했다" for number in range(10)]
MOODS = ["good", "bad"] * 5


@pytest.mark.parametrize(
    ("columns", "text", "label"),
    [
        ({"id": range(10), "document": KOREAN, "label": [0, 1] * 5}, "document", "label"),
        ({"text": TEXTS, "category": [f"intent_{n}" for n in range(10)]}, "text", "category"),
        (
            {"번호": range(10), "날짜": [f"2024-01-1{n}" for n in range(10)], "의견": KOREAN, "평가": MOODS},
            "의견",
            "평가",
        ),
        ({"mood": MOODS, "who": list("abcdefghij"), "said": TEXTS}, "said", "mood"),
        (
            {"link": [f"https://example.org/{'x' * 40}{n}" for n in range(10)], "a": TEXTS, "b": MOODS},
            "a",
            "b",
        ),
        ({"said": TEXTS[:3], "mood": ["good", "bad", "fair"]}, "said", "mood"),
        ({"Text": TEXTS, "stars": [1, 5] * 5, "Label": MOODS}, "Text", "Label"),
        ({"label": [], "text": []}, "text", "label"),
    ],
)
def test_roles_are_inferred(columns, text, label):
    table = read(columns)
    assert text_columns(table) == [text]
    assert label_column(table, text=[text]) == label


def test_labels_in_a_sorted_file():
    table = read({"said": TEXTS * 1000, "mood": ["bad"] * 5000 + ["good"] * 5000, "site": ["shop"] * 10_000})
    assert label_column(table, text=["said"]) == "mood"


def test_two_columns_of_text():
    table = read({"Text": TEXTS, "reply": KOREAN})
    with pytest.raises(UserError, match=r"'Text', 'reply'.*--text"):
        text_columns(table, prefer=["absent"])
    assert text_columns(table, " text") == text_columns(table, ignore=["REPLY"]) == ["Text"]
    assert text_columns(table, prefer=["reply", "text"]) == ["reply", "Text"]


def test_two_columns_of_labels():
    table = read({"text": TEXTS, "mood": MOODS, "stars": [1, 5] * 5})
    with pytest.raises(UserError, match=r"'mood', 'stars'.*--label"):
        label_column(table, text=["text"])
    assert label_column(table, prefer="Mood") == label_column(table, text=["text"], ignore=["stars"]) == "mood"
    with pytest.raises(UserError, match="both"):
        label_column(table, "text", text=["text"])


def test_nothing_plausible():
    with pytest.raises(UserError, match="--text"):
        text_columns(read({"a": [1, 2], "b": [3, 4]}))
    with pytest.raises(UserError, match="--label"):
        label_column(read({"id": range(10), "text": TEXTS}), text=["text"])
    with pytest.raises(UserError, match="no column of labels"):
        label_column(read(TEXTS))


def test_find_column():
    table = read({"a": [1], "A": [2], "리뷰": [3]})
    assert find_column(table, "A") == "A"
    assert find_column(table, unicodedata.normalize("NFD", "리뷰 ")) == "리뷰"
    with pytest.raises(UserError, match="'a', 'A', '리뷰'"):
        find_column(table, "b")


def test_merge_labels():
    labels = ["spam", "Spam ", " Spam", unicodedata.normalize("NFD", "긍정"), "1", "1.0", "01", ""]
    assert merge_labels(labels) == ["Spam", "Spam", "Spam", "긍정", "1", "1", "01", ""]
    assert label_key(" SPAM") == label_key("spam")
