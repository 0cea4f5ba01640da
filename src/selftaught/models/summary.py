"""A finished run's verdict in plain words."""

from typing import Any


def _share(scores: dict[str, Any], name: str, count: str) -> str:
    low, high = scores[name.removesuffix("_accuracy") + "_interval"]
    return f"{scores[name]:.1%} on {scores[count]:,} {count} (95% interval {low:.1%} to {high:.1%})"


def _headline(scores: dict[str, Any]) -> str:
    if "bleu" in scores:
        return f"BLEU: {scores['bleu']:.1f} and chrF {scores['chrf']:.1f}, on {scores['rows']:,} pairs"
    if "bits_per_byte" in scores:
        return f"loss: {scores['loss']:.3f}, which is {scores['bits_per_byte']:.3f} bits per byte"
    if "masked_tokens" in scores:
        return f"loss: {scores['loss']:.3f}, with {scores['accuracy']:.1%} of masked subwords restored"
    return f"accuracy: {_share(scores, 'accuracy', 'rows')}"


def verdict(record: dict[str, Any]) -> list[str]:
    scores = record.get("held_out")
    if not scores:
        return ["There was too little data to hold any out, so there is no score. Use `evaluate` on new data."]
    remedy = "Train for longer, or on more text."
    if "baseline_accuracy" in scores:
        baseline, wins = (
            f"accuracy: {scores['baseline_accuracy']:.1%}",
            scores["baseline_accuracy"] > scores["accuracy"],
        )
        remedy = "More labels, more unlabelled text or a published base model would help."
    elif "baseline_bleu" in scores:
        baseline = f"BLEU: {scores['baseline_bleu']:.1f} and chrF {scores['baseline_chrf']:.1f}"
        wins = scores["baseline_chrf"] > scores["chrf"]
    else:
        baseline, wins = f"loss: {scores['baseline_loss']:.3f}", scores["baseline_loss"] < scores["loss"]
    lines = [f"Starting {_headline(record['before'])}"] if "before" in record else []
    lines += [f"Held-out {_headline(scores)}", f"Baseline {baseline} ({scores['baseline']})"]
    if "pairs" in scores:
        lines.append(f"Next-sentence accuracy: {_share(scores, 'next_sentence_accuracy', 'pairs')}; chance is 50%")
    return [*lines, f"The baseline wins here. {remedy}"] if wins else lines
