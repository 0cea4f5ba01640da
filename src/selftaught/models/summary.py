"""A finished run's verdict in plain words."""

from typing import Any


def verdict(record: dict[str, Any]) -> list[str]:
    scores = record.get("held_out")
    if not scores:
        return ["There was too little data to hold any out, so there is no score. Use `evaluate` on new data."]
    if "baseline_accuracy" in scores:
        low, high = scores["accuracy_interval"]
        lines = [
            f"Held-out accuracy: {scores['accuracy']:.1%} on {scores['rows']:,} rows "
            f"(95% interval {low:.1%} to {high:.1%})",
            f"Baseline accuracy: {scores['baseline_accuracy']:.1%} ({scores['baseline']})",
        ]
        beaten = scores["baseline_accuracy"] > scores["accuracy"]
        remedy = "More labels, more unlabelled text or a published base model would help."
    else:
        lines = [
            f"Held-out loss: {scores['loss']:.3f}, with {scores['accuracy']:.1%} of masked subwords restored",
            f"Baseline loss: {scores['baseline_loss']:.3f} ({scores['baseline']})",
        ]
        beaten, remedy = scores["baseline_loss"] < scores["loss"], "Train for longer, or on more text."
    if "pairs" in scores:
        low, high = scores["next_sentence_interval"]
        lines.append(
            f"Next-sentence accuracy: {scores['next_sentence_accuracy']:.1%} on {scores['pairs']:,} pairs "
            f"(95% interval {low:.1%} to {high:.1%}; chance is 50%)"
        )
    return [*lines, f"The baseline wins here. {remedy}"] if beaten else lines
