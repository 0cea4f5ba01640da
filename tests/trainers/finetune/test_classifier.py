from itertools import cycle, permutations

import numpy as np
import pytest
from samples import labelled, texts, weights
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from torch.testing import assert_close

import selftaught
from selftaught.few_labels.probe import Sample, fit_probe
from selftaught.metrics.scores import wilson_interval
from selftaught.ops import Layout

NEW = labelled(400, seed=8)
MOODS = [row["mood"] for row in NEW]


@pytest.fixture(scope="module")
def seasoned():
    """Pretrained for long enough that its vectors tell the mood, the faintest topic in these reviews."""
    return selftaught.train("bert", texts(4000), steps=260)


def test_pretraining_and_a_few_labels_beat_the_baseline(seasoned):
    scores = selftaught.finetune(seasoned, labelled(60), valid=NEW).record["held_out"]
    assert scores["accuracy"] > max(scores["baseline_accuracy"], 0.8)


def test_evaluate_agrees_with_scikit_learn(classifier):
    scores, predicted, probabilities = classifier.evaluate(NEW), classifier.predict(NEW), classifier.predict_proba(NEW)
    assert scores["accuracy"] == metrics.accuracy_score(MOODS, predicted)
    assert scores["macro_f1"] == pytest.approx(metrics.f1_score(MOODS, predicted, average="macro"))
    assert scores["f1"] == pytest.approx(metrics.f1_score(MOODS, predicted, pos_label="good"))
    assert scores["loss"] == pytest.approx(metrics.log_loss(MOODS, probabilities), abs=1e-4)
    assert scores["roc_auc"] == pytest.approx(metrics.roc_auc_score(MOODS, probabilities[:, 1]))


def test_the_reported_score_is_the_saved_models(base):
    model = selftaught.finetune(base, labelled(100), valid=NEW, steps=6, precision="fp32")
    assert model.record["held_out"]["loss"] == pytest.approx(model.evaluate(NEW)["loss"], abs=1e-4)


def test_the_interval_is_wilsons():
    from scipy.stats import binomtest

    assert wilson_interval(7, 9) == pytest.approx(tuple(binomtest(7, 9).proportion_ci(method="wilson")), abs=1e-4)


@pytest.mark.parametrize("classes", [2, 4])
def test_the_probe_is_logistic_regression(classifier, classes):
    generator = np.random.default_rng(0)
    truth = generator.integers(classes, size=200)
    vectors = (generator.normal(size=(200, 8)) + np.eye(8)[truth] + 5).astype(np.float32)
    scaled = (vectors - vectors.mean(0)) / np.sqrt(vectors.var(0).sum())
    expected = (
        LogisticRegression(alpha=1 / 6 if classes == 2 else 1 / 3, tol=1e-6).fit(scaled, truth).predict_proba(scaled)
    )
    odds = np.exp(fit_probe(Sample(vectors, truth, Layout([1] * 200)), classifier.task.loss, classes, 3)(vectors))
    np.testing.assert_allclose(odds / odds.sum(1, keepdims=True), expected, atol=5e-3)


def test_temperature_scaling_undoes_overconfidence(classifier):
    generator = np.random.default_rng(0)
    logits = generator.normal(size=(5000, 3)) * 2
    truth = (logits + generator.gumbel(size=logits.shape)).argmax(1)
    assert classifier.task.inverse_temperature(4 * logits, truth, None) == pytest.approx(0.25, rel=0.1)


def test_tuning_improves_on_its_probe_and_freezing_leaves_the_body(base):
    orders = cycle(permutations(["lamp", "tent", "mug", "kettle"]))  # of which the frozen vectors show only a little
    rows = [
        {"text": f"{' '.join(order)} {text[:20]}", "label": order.index("lamp") < order.index("mug")}
        for text, order in zip(sorted(set(texts(400))), orders, strict=False)
    ]
    frozen, tuned = (selftaught.finetune(base, rows, **options) for options in ({"freeze": True}, {"epochs": 8}))
    before, after = (point["held_out"] for point in tuned.record["history"]["curve"])
    assert after < before / 2
    assert tuned.record["held_out"]["accuracy"] > 0.9 > frozen.record["held_out"]["accuracy"] > 0.55
    name = "body.blocks.0.attention.output.weight"
    assert weights(frozen)[name].equal(weights(base)[name]) and not weights(tuned)[name].equal(weights(base)[name])


def test_the_base_is_left_as_it_was(base, classifier):
    assert_close(weights(base), weights(selftaught.load(base.name)), atol=0, rtol=0)


def test_untidy_labels_rare_classes_and_blanks(base, capsys):
    rows = [
        {**row, "mood": row["mood"].upper() + " " * (n % 3)} if n % 4 == 0 else row
        for n, row in enumerate(labelled(30))
    ]
    model = selftaught.finetune(base, [*rows, {"review": "odd one", "mood": "007"}, {"review": "unsure", "mood": ""}])
    assert model.labels == ["007", "bad", "good"]
    assert "left out 1 row" in capsys.readouterr().err


def test_two_rows_are_enough(base):
    model = selftaught.finetune(base, {"text": ["What a lovely lamp!", "배송 최악이에요"], "label": ["good", "bad"]})
    assert model.predict(["What a lovely lamp!", "배송 최악이에요"]) == ["good", "bad"]


def test_pairs(base):
    rows = [{"a": row["review"], "b": "It came on a Tuesday.", "mood": row["mood"]} for row in labelled(200)]
    model = selftaught.finetune(base, rows, text=["a", "b"], steps=3)
    assert model.predict([(row["a"], row["b"]) for row in rows]) == model.predict(rows)
    with pytest.raises(selftaught.UserError, match="--text"):
        model.predict(["only one"])


def test_the_end_of_a_long_text_counts_unless_truncated(seasoned):
    opening = "It came on a Tuesday. " * 30
    rows = [{"text": opening + row["review"] * 4, "label": row["mood"]} for row in labelled(120)]
    model = selftaught.finetune(seasoned, rows, steps=4)
    assert model.evaluate(rows)["accuracy"] > 0.8
    assert len(set(model.predict(rows, truncate=True))) == 1


def test_unknown_labels_count_as_mistakes(classifier):
    rows = [*NEW[:9], {"review": "What a lovely lamp!", "mood": "so-so"}]
    assert classifier.evaluate(rows)["accuracy"] == pytest.approx(0.9 * classifier.evaluate(NEW[:9])["accuracy"])
    with pytest.raises(selftaught.UserError, match="the model's are 'bad', 'good'"):
        classifier.evaluate({"review": ["x", "y"], "mood": ["1", "0"]})


def test_integer_labels_come_back_as_integers(seasoned):
    rows = [{**row, "mood": int(row["mood"] == "good")} for row in labelled(40)]
    model = selftaught.finetune(seasoned, rows)
    assert model.labels == [0, 1] and np.mean(np.array(model.predict(rows)) == [row["mood"] for row in rows]) > 0.7


@pytest.mark.parametrize("verb", ["train", "finetune"])
def test_rows_that_are_also_validated_on_are_not_trained_on(base, capsys, verb):
    rows, first = list({row["review"]: row for row in labelled(60)}.values()), "bert" if verb == "train" else base
    getattr(selftaught, verb)(first, rows, valid=rows[:7], steps=1)
    assert "left out of training: 7 texts" in capsys.readouterr().err
    with pytest.raises(selftaught.UserError, match="the same texts"):
        getattr(selftaught, verb)(first, rows, valid=rows, steps=1)
