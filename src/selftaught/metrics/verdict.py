"""A finished run's verdict in plain words."""

from typing import NamedTuple

from ..data.table import counted
from ..training.record import History, Record, Scores


class Measure(NamedTuple):
    title: str
    format: str
    greater_is_better: bool


class _Measures(dict[str, Measure]):
    def __missing__(self, name: str) -> Measure:
        """Any other speaks for itself, as in scikit-learn: an _error or a _loss is to be minimised."""
        return Measure(name.replace("_", " "), ".4g", not name.endswith(("_error", "_loss")))


# Where a baseline has several scores, the first of these is the one compared.
MEASURES = _Measures(
    chrf=Measure("chrF", ".1f", True),
    accuracy=Measure("accuracy", ".1%", True),
    f1=Measure("F1", ".1%", True),
    spearman=Measure("Spearman correlation", ".3f", True),
    rmse=Measure("root mean squared error", ".4g", False),
    error=Measure("reconstruction error", ".4g", False),
    patch_distance=Measure("distance between real and generated patches", ".3g", False),
    loss=Measure("loss", ".3f", False),
)


def measure_of(scores: Scores) -> str:
    return next(name for name in (*MEASURES, *scores) if f"baseline_{name}" in scores)


def format_score(scores: Scores, key: str) -> str:
    return format(scores[key], MEASURES[key.removeprefix("baseline_").removeprefix("chance_")].format)


def baseline_wins(scores: Scores) -> bool:
    measure = measure_of(scores)
    lead = scores[f"baseline_{measure}"] - scores[measure]
    return lead > 0 if MEASURES[measure].greater_is_better else lead < 0


def caveat(record: Record) -> str | None:
    """Why the held-out score is not to be trusted as a success, whatever the baseline's."""
    scores = record.held_out or {}
    if scores.get("labels_scored", 0) < scores.get("labels", 0):
        return (
            f"The score is of the new rows alone, and covers {scores['labels_scored']:,} of the model's "
            f"{scores['labels']:,} labels. To check the others, `evaluate` it on rows of every kind."
        )
    if scores.get("beats_chance", True):
        return None
    guess = format_score(scores, f"chance_{measure_of(scores)}")
    rows = counted(scores["rows"], "held-out row")
    remedy = "Check the labels, or add more."
    return f"It is no better than {scores['chance']} ({guess}), as far as {rows} can show. {remedy}"


def _remedy(record: Record) -> str:
    history = record.history or History()
    if record.request.get("lr"):
        return "Try another --lr, or leave it out."
    if "task" not in record.request:
        overfitted = 0 < (history.kept_step or 0) < history.steps
        return "More data would help; more time would not." if overfitted else "Train for longer, or on more data."
    if record.adds:
        return "Keep the earlier model, or give more rows."
    if record.request["freeze"]:
        return "Leave out --freeze, or give more labels."
    if record.request["minutes"] and history.kept_step != 0 and record.epochs < 1:
        return "More --minutes would help."
    if record.published:
        return "More labels would help, or a base model that is larger or knows more of this kind of text."
    if record.reads_text:
        return "More labels, more unlabelled data or a published base model would help."
    return "More labels would help, or a base model trained for longer or with a larger --code-size."


def _interval_note(interval: list[float]) -> str:
    return f" (95% interval {interval[0]:.1%} to {interval[1]:.1%})"


def _headline(scores: Scores) -> str:
    measure = measure_of(scores)
    line = f"{MEASURES[measure].title}: {format_score(scores, measure)}"
    if "bleu" in scores:
        return f"BLEU: {scores['bleu']:.1f} and chrF {scores['chrf']:.1f}, on {scores['rows']:,} pairs"
    if "bits_per_byte" in scores:
        return f"{line}, which is {scores['bits_per_byte']:.3f} bits per byte"
    if "masked_tokens" in scores:
        return f"{line}, with {scores['accuracy']:.1%} of masked subwords restored"
    unit = next(noun for noun in ("rows", "words", "images") if noun in scores)
    interval = scores.get(f"{measure}_interval")
    return f"{line} on {counted(scores[unit], unit[:-1])}{_interval_note(interval) if interval else ''}"


def verdict(record: Record) -> list[str]:
    scores = record.held_out
    if not scores:
        lack = "There were too few labels" if record.plan.method else "There was too little data"
        unscored = f"{lack} to hold any out, so there is no score. Use `evaluate` on new data."
        return [unscored, *record.warnings]
    measure = measure_of(scores)
    baseline = f"{MEASURES[measure].title}: {format_score(scores, f'baseline_{measure}')}"
    if "baseline_bleu" in scores:
        baseline = f"BLEU: {scores['baseline_bleu']:.1f} and chrF {scores['baseline_chrf']:.1f}"
    lines = [f"Starting {_headline(record.before)}"] if record.before else []
    covered = f", for {scores['labels_scored']:,} of {scores['labels']:,} labels" if "labels" in scores else ""
    folds = ", by cross-validation" if "folds" in scores else ""
    lines += [f"Held-out {_headline(scores)}{covered}{folds}", f"Baseline {baseline} ({scores['baseline']})"]
    if scores.get("shorter_runs"):
        lines.append("The folds had shorter runs than the model itself, so it is likely to score a little higher.")
    if "pairs" in scores:
        accuracy = f"{scores['next_sentence_accuracy']:.1%} on {scores['pairs']:,} pairs"
        lines.append(
            f"Next-sentence accuracy: {accuracy}{_interval_note(scores['next_sentence_interval'])}; chance is 50%"
        )
    if "active_units" in scores:
        lines.append(f"Latent units in use: {scores['active_units']} of {scores['code_size']}")
    if reason := caveat(record):
        lines.append(reason)
    elif record.adds:
        lines.append("The score is of the new rows alone. To check what it knew before, `evaluate` it on earlier rows.")
    if baseline_wins(scores):
        lines.append(f"The baseline wins here. {_remedy(record)}")
    return lines + record.warnings
