"""Fine-tuning: time to a score beside `Trainer`."""

import tempfile
import time

from .embedding import MINILM
from .harness import once, read_rows, table

TARGET = 0.92


def has_fast_bf16():
    """Wider than the product's own check: peers also get bf16 on Arm."""
    import torch

    return torch.ops.mkldnn._is_mkldnn_bf16_supported() and any(
        torch.cpu.get_capabilities().get(flag) for flag in ("avx512_bf16", "amx_bf16", "bf16")
    )


def run_trainer(model, tokenizer, train, test, epochs, lr, start, collate=None):
    """Grouped by length, with bf16 where the CPU has it → the predictions, and the seconds until it was trained"""
    import transformers

    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder, num_train_epochs=epochs, learning_rate=lr, warmup_steps=0.1, per_device_train_batch_size=32,
            per_device_eval_batch_size=8, train_sampling_strategy="group_by_length", bf16=has_fast_bf16(),
            use_cpu=True, save_strategy="no", report_to=[], disable_tqdm=True,
        )  # fmt: skip
        loop = transformers.Trainer(model, arguments, collate, train, None, tokenizer)
        loop.remove_callback(transformers.PrinterCallback)
        loop.train()
        seconds = time.perf_counter() - start
        return loop.predict(test), seconds


def trainer():
    import transformers

    def run(train, test, epochs):
        start, classes = time.perf_counter(), sorted({row["category"] for row in train})
        tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(MINILM, num_labels=len(classes))

        def examples(rows):
            encoded = tokenizer([row["text"] for row in rows]).input_ids
            return [
                {"input_ids": ids, "labels": classes.index(row["category"])}
                for ids, row in zip(encoded, rows, strict=True)
            ]

        result, seconds = run_trainer(model, tokenizer, examples(train), examples(test), epochs, 4e-4, start)
        return seconds, (result.predictions.argmax(1) == result.label_ids).mean()

    return run


def ours():
    import selftaught

    def run(train, test, options):
        start = time.perf_counter()
        model = selftaught.finetune(MINILM, train, device="cpu", **options)
        return time.perf_counter() - start, model.evaluate(test)["accuracy"]

    return run


def banking(data):
    return [read_rows(data / f"banking77/{part}.csv") for part in ("train", "test")]


def finetune(data, rounds):
    """Each run has a whole schedule. `Trainer` gets a third epoch if two do not reach the target."""
    rows = []

    def record(name, make, setting):
        _, (seconds, accuracy), peak = once(make, *banking(data), setting)
        rows.append([name, f"{accuracy:.1%}", f"{seconds:.0f}", f"{peak:,.0f}"])
        return accuracy

    record("selftaught --freeze", ours, {"freeze": True})
    for epochs in (2, 3):
        if record(f"Trainer, {epochs} epochs", trainer, epochs) >= TARGET:
            break
    record("selftaught, defaults", ours, {})
    table("MiniLM on Banking77", ["", "test accuracy", "seconds", "peak MB"], rows)
