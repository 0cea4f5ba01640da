"""A classifier from few labels, the names of its classes and a pool."""

import csv
import random
from itertools import permutations

import numpy as np
import pytest
from samples import labelled, shapes, shop, texts, weights
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_fscore_support
from sklearn.preprocessing import normalize
from torch.testing import assert_close

import selftaught
from selftaught.data.classes import read_classes
from selftaught.training.loop import Loop

TOPICS = {
    "kettle": "kettle mug blender handle",
    "camera": "camera battery manual printer",
    "jacket": "jacket stitching fit colour",
    "tent": "tent backpack pillow chair",
}


def topical(count, seed):
    """Two words of a topic. Few rows show only some of the pairs, and the pool joins the rest to them."""
    chance = random.Random(seed)
    topics = chance.choices(list(TOPICS), k=count)
    return [
        {"text": f"{' and '.join(chance.sample(TOPICS[topic].split(), 2))} {chance.randrange(99)}", "label": topic}
        for topic in topics
    ]


POOL = [row["text"] for row in topical(400, 1)]
TEST = topical(200, 2)


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def topics(base, tmp_path_factory):
    return selftaught.finetune(base, topical(120, 3), tmp_path_factory.mktemp("topics"), freeze=True)


def test_names_and_a_pool_are_enough(base):
    alone = selftaught.finetune(base, classes=list(TOPICS))
    pooled = selftaught.finetune(base, POOL, classes=list(TOPICS))
    assert pooled.labels == sorted(TOPICS) and pooled.record["held_out"] is None
    assert pooled.evaluate(TEST)["accuracy"] > max(alone.evaluate(TEST)["accuracy"] + 0.2, 0.6)


def test_descriptions_stand_in_for_codes(base):
    described = dict(enumerate(TOPICS.values()))
    assert selftaught.finetune(base, classes=described).predict(list(TOPICS.values())) == ["0", "1", "2", "3"]
    with pytest.raises(selftaught.UserError, match="nothing to learn '0', '1'"):
        selftaught.finetune(base, POOL, classes=["0", "1"])


def test_blank_labels_are_a_pool_too(base):
    few = topical(16, 4)
    apart = selftaught.finetune(base, few, unlabelled=POOL, freeze=True)
    together = selftaught.finetune(base, few + [{"text": text, "label": ""} for text in POOL], freeze=True)
    assert apart.record["plan"]["method"] == "a probe and the pool"
    assert_close(weights(apart), weights(together))


@pytest.mark.parametrize("few", [None, topical(8, 4)], ids=["no labels", "some"])
def test_labels_in_the_pool_are_not_read(base, few):
    pools = POOL, [{"text": text, "label": "tent"} for text in POOL]
    first, second = (selftaught.finetune(base, few, unlabelled=pool, classes=TOPICS) for pool in pools)
    assert_close(weights(first), weights(second))


def test_a_few_labels_are_found_among_many_rows(base):
    rows = [{"text": f"row {number}", "kind": ""} for number in range(4100)]
    for number, row in zip(range(1, 27, 3), topical(9, 5), strict=True):  # a sample would take none of these
        rows[number] = {"text": row["text"], "kind": row["label"]}
    assert len(selftaught.finetune(base, rows, minutes=0.01).labels) > 2


def test_the_score_is_out_of_fold(base):
    """Labels that are noise can be learned by heart, and so can copies of a row, but neither shows in the score."""
    noise = [{"text": text, "label": random.Random(text).choice("AB")} for text in texts(40)]
    model = selftaught.finetune(base, noise * 2)
    scores = model.record["held_out"]
    assert scores["rows"] == 40 and scores["folds"] == 5 and not scores["beats_chance"]
    assert scores["accuracy"] < 0.7 and scores["accuracy"] == scores["methods"][model.record["plan"]["method"]]


def test_tuning_is_chosen_where_frozen_vectors_hide_the_classes(base):
    orders = list(permutations(["lamp", "tent", "mug", "kettle", "chair", "watch"]))
    random.Random(0).shuffle(orders)
    rows = [{"text": " ".join(order), "label": order.index("lamp") < order.index("mug")} for order in orders]
    model, frozen = (selftaught.finetune(base, rows[:300], freeze=freeze) for freeze in (False, True))
    assert model.record["plan"]["method"] == "contrastive tuning"
    assert model.evaluate(rows[300:])["accuracy"] > frozen.evaluate(rows[300:])["accuracy"] + 0.05


def test_a_network_learns_what_the_other_views_know_and_resumes_exactly(gpt, tmp_path, monkeypatch):
    options = {"unlabelled": POOL, "classes": list(TOPICS), "batch_size": 16, "steps": 30}
    few = topical(9, 6)
    whole = selftaught.finetune(gpt, few, **options)
    assert whole.record["plan"]["method"] == "tuning on the pool" and whole.evaluate(TEST)["accuracy"] > 0.9
    step = Loop._step
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Loop, "_step", lambda loop, stop: step(loop, loop.history.steps == 9))
        selftaught.finetune(gpt, few, tmp_path, **options)
    assert_close(weights(selftaught.finetune(gpt, few, tmp_path, resume=True, **options)), weights(whole))


def test_a_rare_class_is_predicted(base):
    rows = [row for row in topical(300, 7) if row["label"] != "tent"]
    rows += [{"text": text, "label": "outdoors"} for text in ("tent and pillow 1", "backpack and chair 2")]
    model = selftaught.finetune(base, rows, freeze=True)
    plain = LogisticRegression(alpha=0.1).fit(normalize(base.embed(rows)), [row["label"] for row in rows])
    rare = [row["text"] for row in TEST if row["label"] == "tent"]
    assert model.predict(rare).count("outdoors") > np.sum(plain.predict(normalize(base.embed(rare))) == "outdoors") + 10


def test_tables_and_images_take_a_pool(table_autoencoder, autoencoder):
    sales = shop(300, seed=3)
    model = selftaught.finetune(table_autoencoder, sales[:30], label="item", unlabelled=sales[30:], freeze=True)
    assert (
        model.evaluate(shop(100, seed=4))["accuracy"] > 0.8
        and "a probe and the pool" in model.record["held_out"]["methods"]
    )
    few, test = shapes(40, 5), shapes(200, 7)
    pooled = selftaught.finetune(autoencoder, few, unlabelled=shapes(300, 6)["images"])
    probe = selftaught.finetune(autoencoder, few, freeze=True)
    assert len(pooled.record["held_out"]["methods"]) == 4
    assert pooled.evaluate(test)["accuracy"] > probe.evaluate(test)["accuracy"]


def test_a_pool_that_cannot_be_used_is_not_passed_over_in_silence(base, topics, capsys):
    amounts = [{"text": text, "label": number / 7} for number, text in enumerate(POOL[:30])]
    with pytest.raises(selftaught.UserError, match="--unlabelled is for a classifier"):
        selftaught.finetune(base, amounts, unlabelled=POOL)
    selftaught.finetune(topics, topical(5, 8), unlabelled=POOL)
    assert "no use for --unlabelled" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "contents", "encoding"),
    [
        ("c.txt", "배송\t택배가 늦어요, 안 와요\r\n\r\n 환불 \r\n", "cp949"),
        ("c.tsv", "class\tdescription\n배송\t택배가 늦어요, 안 와요\n환불\t\n", "utf-16"),
        ("c.csv", 'Label,Description\n배송,"택배가 늦어요, 안 와요"\n환불,\n', "utf-8-sig"),
    ],
)
def test_classes_as_people_save_them(tmp_path, name, contents, encoding):
    (tmp_path / name).write_bytes(contents.encode(encoding))
    assert read_classes(tmp_path / name) == {"배송": "택배가 늦어요, 안 와요", "환불": ""}


def test_unfamiliar_rows_are_marked_and_few_others(topics):
    loaded = selftaught.load(topics.name)
    assert np.mean(loaded.predict_details(TEST)["unfamiliar"]) < 0.15
    assert np.mean(loaded.predict_details(texts(50))["unfamiliar"]) > 0.7
    assert loaded.predict_details(["", "kettle"])["unfamiliar"][0] is None


def test_a_class_that_is_added_becomes_familiar(topics):
    reviews = texts(40)
    added = selftaught.finetune(topics, [{"text": text, "label": "review"} for text in reviews[:20]])
    before, after = (np.mean(model.predict_details(reviews[20:])["unfamiliar"]) for model in (topics, added))
    assert after < before - 0.3


def test_the_runners_up(topics):
    probabilities, details = topics.predict_proba(TEST), topics.predict_details(TEST, top=9)
    ranked = [[topics.labels[index] for index in row] for row in np.argsort(-probabilities)]
    assert topics.predict(TEST, top=2) == [labels[:2] for labels in ranked]
    assert details["top_4"] == [labels[3] for labels in ranked] and "top_5" not in details
    np.testing.assert_allclose(details["top_2_probability"], np.sort(probabilities)[:, -2])


def test_each_class_has_scikit_learns_scores(classifier):
    rows = labelled(100, 9)
    expected = precision_recall_fscore_support([row["mood"] for row in rows], classifier.predict(rows), average=None)
    by_class = classifier.evaluate(rows)["classes"]
    np.testing.assert_allclose([list(by_class[label].values()) for label in ("bad", "good")], np.transpose(expected))


def test_the_loop_at_the_command_line(base, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth = {row["text"]: row["label"] for row in topical(400, 1)}
    (tmp_path / "pool.txt").write_text("\n".join(POOL))
    assert command("suggest", base.name, "pool.txt", "-n", 12, "--out", "sheet.csv")[0] == 0
    sheet = rows_of(tmp_path / "sheet.csv")
    assert list(sheet[0]) == ["text", "row", "label"] and len({row["text"] for row in sheet}) == 12
    assert all(POOL[int(row["row"]) - 1] == row["text"] and not row["label"] for row in sheet)
    assert {truth[row["text"]] for row in sheet} == set(TOPICS)
    status, _, messages = command("finetune", base.name, "sheet.csv", "--out", "none")
    assert status and "no labels in 'label' yet" in messages

    lines = [f"{row['text']},{row['row']},{truth[row['text']] if n else ''}\n" for n, row in enumerate(sheet)]
    (tmp_path / "sheet.csv").write_text("".join(["text,row,label\n", *lines]))
    status, _, messages = command("suggest", base.name, "pool.txt", "--out", "sheet.csv")
    assert status and "has labels in it" in messages
    assert command("finetune", base.name, "sheet.csv", "--unlabelled", "pool.txt", "--freeze", "--out", "m")[0] == 0
    assert command("suggest", "m", "pool.txt", "-n", 400, "--out", "next.csv")[0] == 0
    offered = {row["text"] for row in rows_of(tmp_path / "next.csv")}
    assert offered == set(POOL) - {row["text"] for row in sheet[1:]}
    assert command("predict", "m", "pool.txt", "--top", 2, "--out", "answers.csv")[0] == 0
    assert {"unfamiliar", "top_2", "top_2_probability"} < set(rows_of(tmp_path / "answers.csv")[0])


def test_a_classifier_suggests_what_it_is_unsure_of(topics):
    chosen = topics.suggest(POOL, 10)["text"]
    assert topics.predict_proba(chosen).max(1).mean() < np.quantile(topics.predict_proba(POOL).max(1), 0.25)


def test_rows_that_have_a_label_are_not_suggested(base):
    rows = [row if row["label"] != "tent" and n % 9 == 0 else row | {"label": ""} for n, row in enumerate(TEST)]
    chosen = [number - 1 for number in base.suggest(rows, 20)["row"]]
    assert not any(rows[index]["label"] for index in chosen)
    assert "tent" in {TEST[index]["label"] for index in chosen[:5]}


def test_a_sheet_in_another_folder_still_finds_its_images(autoencoder, command, tmp_path, monkeypatch):
    from PIL import Image

    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    for number, image in enumerate(shapes(20)["images"]):
        Image.fromarray(image).save(f"photos/{number}.png")
    assert command("suggest", autoencoder.name, "photos", "-n", 4, "--out", "work/sheet.csv")[0] == 0
    assert len(autoencoder.embed(tmp_path / "work/sheet.csv")) == 4


def test_recheck_puts_planted_mistakes_first(base):
    rows = [{"text": "", "label": "tent"}, *topical(150, 9), {"text": "kettle and mug 5", "label": "X"}]
    right = {number: rows[number - 1]["label"] for number in (5, 50, 99)}
    for number, label in right.items():
        rows[number - 1]["label"] = "tent" if label != "tent" else "camera"
    sheet = base.suggest(rows, recheck=True)
    assert len(sheet["row"]) == 151
    assert dict(zip(sheet["row"][:3], sheet["prediction"], strict=False)) == right


def test_a_sheet_joins_a_file_with_other_columns(base, tmp_path):
    (tmp_path / "own.csv").write_text("id,review,mood\n1,a lovely lamp,good\n2,an ugly tent,bad\n")
    (tmp_path / "sheet.csv").write_text("text,row,label\nIt came on a Tuesday.,7,neutral\nthe kettle,9,\n")
    model = selftaught.finetune(base, [tmp_path / "sheet.csv", tmp_path / "own.csv"])
    assert model.predict(["It came on a Tuesday.", "an ugly tent"]) == ["neutral", "bad"]


def test_the_classes_of_a_sheet_need_not_repeat(base):
    sheet = [{"text": text, "row": row, "label": f"intent {row}"} for row, text in enumerate(texts(25))]
    assert len(selftaught.finetune(base, sheet, freeze=True).labels) == 25


def test_labels_that_are_none_of_the_classes_are_not_dropped(base):
    with pytest.raises(selftaught.UserError, match="'sentiment' seems to hold labels"):
        selftaught.finetune(base, {"text": texts(4), "sentiment": [0, 1, 0, 1]}, classes=["good", "bad"])


def test_an_unfilled_sheet_is_not_learned_from_another_column(base):
    sheet = [{"text": text, "stars": row % 5, "row": row, "label": ""} for row, text in enumerate(texts(30))]
    with pytest.raises(selftaught.UserError, match="no labels in 'label' yet"):
        selftaught.finetune(base, sheet)


def test_pairs_of_a_text_and_a_label_with_a_typing_mistake(base, capsys):
    pairs = [(row["text"], row["label"]) for row in topical(30, 3)]
    model = selftaught.finetune(base, [*pairs, ("the tent", "tnet")], freeze=True)
    assert model.labels == [*sorted(TOPICS), "tnet"] and model.predict(["the tent"])[0] in model.labels
    assert "'tnet'. Is it meant to be 'tent'?" in capsys.readouterr().err


def test_a_score_on_rows_that_it_knew_is_not_passed_off_as_new(topics):
    assert (
        "already, so the score is too high"
        in selftaught.finetune(topics, topical(120, 3), freeze=True).record["warnings"][0]
    )
