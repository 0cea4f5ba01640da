"""The pieces of learning from few labels, on arrays."""

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import kneighbors_graph

from selftaught.few_labels.graph import NEIGHBOURS, neighbour_graph
from selftaught.few_labels.labels import Labels, class_shares, name_as_text
from selftaught.few_labels.probe import fit_balanced_probe
from selftaught.few_labels.self_training import SCHEDULES, Teacher
from selftaught.few_labels.views import DenseView, WordView, stack, standardised
from selftaught.objectives.contrastive import SUPERVISED_TEMPERATURE, supervised_contrastive


def blobs(classes, width=40, separation=3.0):
    noise = np.random.default_rng(0).normal(size=(len(classes), width))
    return (noise + separation * np.eye(width)[classes]).astype(np.float32)


def test_the_balanced_probe_is_scikit_learns():
    classes = np.repeat([0, 1, 2], [60, 20, 5])
    vectors = standardised(blobs(classes, 6))
    expected = LogisticRegression(alpha=0.1, class_weight="balanced", tol=1e-6).fit(vectors, classes)
    logits = fit_balanced_probe(vectors, np.eye(3, dtype=np.float32)[classes])(vectors)
    np.testing.assert_allclose(torch.tensor(logits).softmax(1), expected.predict_proba(vectors), atol=0.01)


def test_the_graph_joins_nearest_neighbours():
    vectors = blobs(np.arange(80) % 4)
    graph, nearest = neighbour_graph(vectors).toarray(), kneighbors_graph(vectors, NEIGHBOURS, metric="cosine")
    assert np.array_equal(graph > 1e-6, (nearest + nearest.T).toarray() > 0)
    np.testing.assert_allclose(graph.sum(1), 1, rtol=1e-5)


def test_self_training_beats_the_labels_alone_where_classes_are_clusters():
    classes = np.arange(800) % 8
    teacher = Teacher([DenseView(blobs(classes, separation=4.0))], np.ones(1, np.float32))
    labels = Labels.of(classes[:16], 8, np.arange(16))
    best, *_, alone = (np.mean(teacher.predict(labels, schedule).argmax(1) == classes) for schedule in SCHEDULES)
    assert best > alone + 0.1


def test_a_view_of_noise_gets_little_weight():
    classes = np.arange(120) % 3
    views = [DenseView(blobs(classes)), DenseView(blobs(classes, 30, separation=0))]
    labels = Labels.of(classes, 3, np.arange(120))
    weights, _ = stack(views, labels, labels.folds(0))
    assert weights[1] < weights[0] / 4


def test_shares_are_even_unless_the_counts_show_otherwise():
    by_chance = np.random.default_rng(0).multinomial(150, np.ones(75) / 75)
    np.testing.assert_allclose(class_shares(by_chance), 1 / 75, rtol=0.3)
    np.testing.assert_allclose(class_shares(np.array([90, 8, 2])), [0.9, 0.08, 0.02], atol=0.02)


def test_folds_are_stratified_and_keep_copies_together():
    labels = Labels.of(np.arange(100) % 2, 2, np.arange(100) % 50)
    folds = labels.folds(0)
    assert sorted(np.concatenate(folds)) == list(range(50))
    for rows in folds:
        assert labels.classes[rows].sum() == 5
        assert set(labels.without(rows).rows) == set(range(100)) - {*rows, *(rows + 50)}


@pytest.mark.parametrize(
    ("name", "text"),
    [("card_arrival", "card arrival"), ("BookFlight", "Book Flight"), ("배송", "배송"), ("물", "물")]
    + [(code, None) for code in ("3", "-1", "B", "c12", "LABEL_0", "Yes", "False")],
)
def test_only_names_that_are_words_are_read(name, text):
    assert name_as_text(name) == text


def test_the_supervised_contrastive_loss_is_the_papers():
    vectors, classes = torch.randn(6, 4), np.array([0, 0, 0, 1, 1, 2])
    similarities = (torch.cosine_similarity(vectors[:, None], vectors, dim=2) / SUPERVISED_TEMPERATURE).exp()
    expected = 0
    for anchor in range(5):
        others = [row for row in range(6) if row != anchor]
        positives = [row for row in others if classes[row] == classes[anchor]]
        expected -= (similarities[anchor, positives] / similarities[anchor, others].sum()).log().mean()
    loss, count = supervised_contrastive(vectors, classes)
    assert count == 5 and float(loss) == pytest.approx(float(expected), rel=1e-4)


def test_a_teacher_that_trusts_only_its_words_still_has_a_graph():
    classes = np.arange(60) % 2
    views = [DenseView(blobs(classes)), WordView(sparse.csr_array(np.eye(2, dtype=np.float32)[classes]))]
    teacher = Teacher(views, np.array([0.001, 2], np.float32))
    assert np.mean(teacher.predict(Labels.of(classes[:4], 2, np.arange(4)), SCHEDULES[0]).argmax(1) == classes) > 0.9


@pytest.mark.parametrize("declared", [True, False])
def test_a_fold_knows_the_name_of_a_class_without_rows_only_if_it_was_declared(declared):
    labels = Labels.of(np.array([0, 0, 1, 0, 1]), 2, np.arange(3), declared)  # three examples, then two names
    assert labels.without(np.array([2])).counts.tolist() == [3, int(declared)]
