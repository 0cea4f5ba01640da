"""The main job: a classifier from few labels and a pool, beside a probe, TF-IDF, LSA and SetFit.

Each figure is a mean over `rounds` draws of the labelled rows. The pool is the training texts, never the test texts.
"""

import tempfile
import time
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np

from .embedding import MINILM
from .finetuning import has_fast_bf16
from .harness import once, read_rows, table

BASES = Path("runs/benchmark")  # pretrained models are kept here, for the rows that share them
PRETRAINING_MINUTES = {"banking77": 1, "sst2": 1, "imdb": 2, "nsmc": 5}
SETFIT_SETTINGS = [(100, 2e-5), (100, 1e-4), (200, 2e-5)]  # steps of 16 pairs, and the learning rate
QUESTION_TYPES = {"ABBR": "abbreviation", "DESC": "description", "ENTY": "entity", "HUM": "human"}
QUESTION_TYPES |= {"LOC": "location", "NUM": "number"}


@cache
def load(data, name):
    """→ training and test rows, each a dict of `text` and `label`"""
    if name == "trec":
        parts = [(data / f"trec/{part}.txt").read_text("latin-1").splitlines() for part in ("train", "test")]
        return [
            [{"text": line.split(" ", 1)[1], "label": QUESTION_TYPES[line.split(":")[0]]} for line in lines]
            for lines in parts
        ]
    suffix = {"banking77": "csv", "sst2": "tsv"}.get(name, "tsv.gz")
    text, label = {"banking77": ("text", "category"), "nsmc": ("document", "label")}.get(name, ("text", "label"))
    parts = [read_rows(data / f"{name}/{part}.{suffix}") for part in ("train", "test")]
    return [[{"text": row[text], "label": row[label]} for row in rows if row[text].strip()] for rows in parts]


def texts(rows):
    return [row["text"] for row in rows]


def labels(rows):
    return [row["label"] for row in rows]


def draw(rows, count, seed):
    """At random and not by class, as a user's rows are."""
    return [rows[index] for index in np.random.default_rng(seed).permutation(len(rows))[:count]]


def probe(vectors, few, test_vectors, test):
    """Logistic regression at the best of three strengths, as judged on the test rows, which flatters it."""
    from sklearn.linear_model import LogisticRegression

    probes = [LogisticRegression(alpha=1 / C, max_iter=300).fit(vectors, labels(few)) for C in (1, 10, 100)]
    return max(fitted.score(test_vectors, labels(test)) for fitted in probes)


def lexical_peers(pool, test):
    """→ a function from labelled rows to the accuracies of TF-IDF and of LSA, both with the pool's statistics"""
    from sklearn.decomposition import TruncatedSVD
    from sklearn.preprocessing import normalize
    from sklearn.svm import LinearSVC

    from selftaught.data.text.lexical import tfidf_vectoriser

    vectoriser = tfidf_vectoriser(pool)
    svd = TruncatedSVD(200, random_state=0).fit(vectoriser.fit_transform(pool))
    test_weights = vectoriser.transform(texts(test))

    def accuracies(few):
        weights = vectoriser.transform(texts(few))
        svm = LinearSVC().fit(weights, labels(few)).score(test_weights, labels(test))
        reduced, test_reduced = (normalize(svd.transform(part)) for part in (weights, test_weights))
        return {"TF-IDF": svm, "LSA": probe(reduced, few, test_reduced, test)}

    return accuracies


def setfit():
    import datasets
    import setfit
    import transformers

    def run(few, test, steps, lr):
        start = time.perf_counter()
        model = setfit.SetFitModel.from_pretrained(MINILM, device="cpu")
        with tempfile.TemporaryDirectory() as folder:
            arguments = setfit.TrainingArguments(
                folder, max_steps=steps, body_learning_rate=lr, use_amp=has_fast_bf16(), save_strategy="no",
                report_to="none", show_progress_bar=False,
            )  # fmt: skip
            trainer = setfit.Trainer(model, arguments, datasets.Dataset.from_list(few))
            trainer.remove_callback(transformers.PrinterCallback)
            trainer.train()
        seconds = time.perf_counter() - start
        # Its own head is a logistic regression at C = 1, which with many classes is far too weak.
        return probe(model.encode(texts(few)), few, model.encode(texts(test)), test), seconds

    return run


def ours():
    import sklearn.svm  # noqa: F401 - as SetFit's, its imports are not timed

    import selftaught.trainers.finetune.choice

    def run(base, few, test, options):
        start = time.perf_counter()
        model = selftaught.finetune(base, few or None, device="cpu", **options)
        seconds = time.perf_counter() - start
        reported = (model.record["held_out"] or {}).get("accuracy", np.nan)
        return model.evaluate(test)["accuracy"], seconds, reported, model.record["plan"]["method"]

    return run


class Results:
    """Each draw's figures, by the row and the column of a table."""

    def __init__(self):
        self.cells = defaultdict(lambda: defaultdict(list))

    def add(self, row, figures):
        for column, figure in figures.items():
            self.cells[row][column].append(figure)
        print(f"<!-- {row}: {figures} -->", flush=True)

    def add_ours(self, row, base, few, test, **options):
        _, (accuracy, seconds, reported, method), peak = once(ours, base, few, test, options)
        figures = {"selftaught": accuracy, "it reported": reported, "seconds": seconds, "peak MB": peak}
        self.add(row, figures | {"method": method})

    def show(self, title):
        def cell(column, figures):
            if not figures or isinstance(figures[0], str):
                return ", ".join(dict.fromkeys(figures))
            if np.isnan(figures).all():
                return ""
            return format(np.mean(figures), ",.0f" if column.endswith(("seconds", "MB")) else ".1%")

        columns = list(dict.fromkeys(column for cells in self.cells.values() for column in cells))
        rows = [[row, *(cell(column, cells[column]) for column in columns)] for row, cells in self.cells.items()]
        table(title, ["", *columns], rows)


def suggested(data, rounds):
    """The whole loop on Banking77: `suggest`, label, then `finetune` with the classes' names and the pool."""
    import selftaught

    train, test = load(data, "banking77")
    base, pool, results = selftaught.load(MINILM), texts(train), Results()
    test_vectors, lexical = base.embed(texts(test)), lexical_peers(pool, test)
    options = {"unlabelled": pool, "classes": sorted(set(labels(train)))}
    for seed in range(rounds):
        results.add_ours("no labels", MINILM, [], test, seed=seed, **options)
        for count in (154, 385):
            row = f"{count} labels"
            start = time.perf_counter()
            few = [train[number - 1] for number in base.suggest(pool, count, seed=seed)["row"]]
            results.add(row, {"`suggest`, seconds": time.perf_counter() - start})
            results.add_ours(row, MINILM, few, test, seed=seed, **options)
            at_random = draw(train, count, seed)
            results.add(
                row, {"probe": probe(base.embed(texts(few)), few, test_vectors, test), "LSA": lexical(few)["LSA"]}
            )
            results.add(row, {"probe, random rows": probe(base.embed(texts(at_random)), at_random, test_vectors, test)})
    results.show("MiniLM on Banking77, with suggested rows and the pool")


RANDOM_LABELS = {"sst2": 64, "trec": 192, "banking77": 154}


def random_labels(data, rounds):
    """With no pool."""
    import selftaught

    base, results = selftaught.load(MINILM), Results()
    for name, count in RANDOM_LABELS.items():
        train, test = load(data, name)
        test_vectors, lexical = base.embed(texts(test)), lexical_peers(texts(train), test)
        for seed in range(rounds):
            row, few = f"{name}, {count} labels", draw(train, count, seed)
            results.add_ours(row, MINILM, few, test, seed=seed)
            results.add(
                row, {"probe": probe(base.embed(texts(few)), few, test_vectors, test), "LSA": lexical(few)["LSA"]}
            )
    results.show("MiniLM with random labels")


def setfit_peer(data, rounds):
    """On the draws of `random_labels`. For each set, its settings are the best on the test rows in the first draw."""
    results = Results()
    for name, count in RANDOM_LABELS.items():
        train, test = load(data, name)
        trials = {setting: once(setfit, draw(train, count, 0), test, *setting)[1] for setting in SETFIT_SETTINGS}
        print(f"<!-- {trials} -->")
        best = max(trials, key=trials.get)
        for seed in range(rounds):
            accuracy, seconds = once(setfit, draw(train, count, seed), test, *best)[1] if seed else trials[best]
            results.add(f"{name}, {count} labels", {"SetFit": accuracy, "seconds": seconds, "steps, rate": str(best)})
    results.show("SetFit from MiniLM with random labels")


def own_base(data, kind, name):
    """→ its folder, its unlabelled texts, and the training and test rows. NSMC lends it the test texts not scored."""
    import selftaught

    train, test = load(data, name)
    pool = texts(train + test[5000:])
    folder = BASES / f"{kind}-{name}"
    if not (folder / "selftaught.json").exists():
        selftaught.train(kind, pool, folder, minutes=PRETRAINING_MINUTES[name])
    return str(folder), pool, train, test[:5000]


def own_bert(data, rounds):
    results = Results()
    for name, counts in {"banking77": [500], "sst2": [500], "imdb": [500], "nsmc": [500, 1000]}.items():
        base, pool, train, test = own_base(data, "bert", name)
        lexical = lexical_peers(pool, test)
        for count in counts:
            for seed in range(rounds):
                row, few = f"{name}, {count:,} labels", draw(train, count, seed)
                results.add_ours(row, base, few, test, unlabelled=pool, seed=seed)
                results.add(row, lexical(few))
    results.show("Our own BERT, with its pretraining text as the pool")


def own_others(data, rounds):
    results = Results()
    for kind in ("gpt", "elmo"):
        base, pool, train, test = own_base(data, kind, "banking77")
        for seed in range(rounds):
            results.add_ours(kind, base, draw(train, 500, seed), test, unlabelled=pool, seed=seed)
    results.show("Our own GPT and ELMo on Banking77, with 500 labels and the pool")


def doubts(data, rounds):
    """`unfamiliar` with 20 classes left out, and `--recheck` with 40 labels changed at random."""
    import selftaught

    train, test = load(data, "banking77")
    base, classes, results = selftaught.load(MINILM), sorted(set(labels(train))), Results()
    for seed in range(rounds):
        generator = np.random.default_rng(seed)
        left_out = set(generator.choice(classes, 20, replace=False))
        is_new = np.isin(labels(test), list(left_out))
        for count in (1000, len(train)):
            row, few = f"{count:,} rows", draw(train, count, seed)
            model = selftaught.finetune(base, [row for row in few if row["label"] not in left_out], seed=seed)
            marked = np.array(model.predict_details(texts(test))["unfamiliar"])
            results.add(row, {"marked, of other classes": marked[is_new].mean(), "of its own": marked[~is_new].mean()})
            for index, right in enumerate(few[:40]):
                few[index] = right | {"label": str(generator.choice(np.setdiff1d(classes, [right["label"]])))}
            found = np.array(base.suggest(few, 50, recheck=True, seed=seed)["row"]) <= 40
            results.add(row, {"mistakes in the first 50": found.sum() / 40})
    results.show("MiniLM on Banking77: unfamiliar rows and wrong labels")


def suggesting():
    import selftaught

    return lambda pool: len(selftaught.load(MINILM).suggest(pool, 154))


def large_pool(data, rounds):
    """Distinct texts are made by joining halves of Banking77's."""
    train, test = load(data, "banking77")
    words, results = [text.split() for text in texts(train)], Results()
    for count in (2000, 20_000, 200_000):
        pairs = np.random.default_rng(0).integers(len(words), size=(count, 2))
        pool = [" ".join(words[a][: len(words[a]) // 2] + words[b][len(words[b]) // 2 :]) for a, b in pairs]
        seconds, _, peak = once(suggesting, pool)
        results.add(f"{count:,}", {"`suggest`, seconds": seconds, "`suggest`, MB": peak})
        results.add_ours(f"{count:,}", MINILM, draw(train, 154, 0), test[::10], unlabelled=pool)
    results.show("MiniLM with 154 labels, by the size of the pool")
