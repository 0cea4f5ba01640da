"""Masked words from scratch on WikiText-2, beside `transformers`' ModernBERT.

Both sides have 4 layers × 256 and the same 8,192 subwords, and are scored on the same masks over the
validation file cut into blocks of 128. The peer's clock covers only its steps. Ours covers the whole call:
reading, training the vocabulary, counting, checkpoints and the closing report.
"""

import time

import numpy as np

from .finetuning import has_fast_bf16
from .harness import once, table

LENGTH, SOONER = 128, 2.5


def blocks(tokenizer, path):
    from selftaught.data.reading import read

    ids = np.concatenate([one for one in tokenizer.encode([line.strip() for line in read(path).column("text")]) if one])
    return np.array(
        [
            tokenizer.with_special_tokens(one)[0]
            for one in ids[: -(len(ids) % (LENGTH - 2)) or None].reshape(-1, LENGTH - 2).tolist()
        ]
    )


def masked(ids, rate, tokenizer, generator):
    chosen, fate = (
        (generator.random(ids.shape) < rate) & ~np.isin(ids, tokenizer.special_ids),
        generator.random(ids.shape),
    )
    swapped = np.where(fate < 0.9, generator.integers(4, tokenizer.size, size=ids.shape), ids)
    return np.where(chosen, np.where(fate < 0.8, tokenizer.id_of("mask"), swapped), ids), np.where(chosen, ids, -100)


def validation(tokenizer, folder):
    inputs, labels = masked(blocks(tokenizer, folder / "valid.txt.gz")[::3], 0.15, tokenizer, np.random.default_rng(0))
    return [(inputs[start : start + 16], labels[start : start + 16]) for start in range(0, len(inputs), 16)]


def ours():
    import torch

    import selftaught
    from selftaught.nn import Batch

    def run(folder, minutes):
        start = time.perf_counter()
        model = selftaught.train(
            "bert", folder / "train.txt.gz", minutes=minutes, size="small", vocab_size=8192, device="cpu"
        )
        seconds, losses = time.perf_counter() - start, []
        for inputs, labels in validation(model.tokenizer, folder):
            logits = model.head_logits("lm_head", model._hidden(Batch.of(inputs))[labels.ravel() >= 0])
            losses.append(
                torch.nn.functional.cross_entropy(logits, torch.tensor(labels[labels >= 0]), reduction="none")
            )
        return seconds, torch.cat(losses).mean().item(), model.tokenizer

    return run


def modernbert():
    """As tuned: 30% masking, the head on masked positions only, a rate of 2e-3, and bf16 where the CPU has it."""
    import torch
    from transformers import ModernBertConfig, ModernBertForMaskedLM

    def run(folder, minutes, tokenizer):
        torch.manual_seed(0)
        config = ModernBertConfig(
            vocab_size=tokenizer.size, hidden_size=256, intermediate_size=384, num_hidden_layers=4,
            num_attention_heads=4, sparse_prediction=True,
            pad_token_id=0, cls_token_id=1, sep_token_id=2, bos_token_id=1, eos_token_id=2,
        )  # fmt: skip
        model, generator = ModernBertForMaskedLM(config), np.random.default_rng(0)
        optimiser = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98), fused=True)
        train, bf16, start = blocks(tokenizer, folder / "train.txt.gz"), has_fast_bf16(), time.perf_counter()
        while (done := (time.perf_counter() - start) / 60 / minutes) < 1:
            optimiser.param_groups[0]["lr"] = 2e-3 * min(done / 0.05 + 0.01, 1, (1 - done) / 0.7)
            inputs, labels = map(torch.tensor, masked(generator.choice(train, 16), 0.3, tokenizer, generator))
            with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
                model(inputs, labels=labels).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            optimiser.zero_grad()
        with torch.no_grad():
            batches = [tuple(map(torch.tensor, batch)) for batch in validation(tokenizer, folder)]
            losses = [model.eval()(inputs, labels=labels).loss.item() for inputs, labels in batches]
        return np.average(losses, weights=[(labels >= 0).sum() for _, labels in batches])

    return run


def mlm(data, rounds):
    rows = []
    for minutes in (1, 5):
        _, (seconds, loss, tokenizer), peak = once(ours, data / "wikitext2", minutes / SOONER)
        _, peer_loss, peer_peak = once(modernbert, data / "wikitext2", minutes, tokenizer)
        rows.append(["ModernBertForMaskedLM", 60 * minutes, f"{peer_loss:.2f}", f"{peer_peak:,.0f}"])
        rows.append(["selftaught", f"{seconds:.0f}", f"{loss:.2f}", f"{peak:,.0f}"])
    table("Masked words on WikiText-2", ["", "seconds", "validation loss", "peak MB"], rows)


def next_sentence(data, rounds):
    import selftaught

    model = selftaught.train("bert", data / "wikitext2/train.txt.gz", recipe="paper", minutes=2)
    scores = model.evaluate(data / "wikitext2/valid.txt.gz")
    row = [
        f"{model.record['history']['seconds']:.0f}",
        f"{scores['next_sentence_accuracy']:.1%}",
        f"{scores['pairs']:,}",
    ]
    table("The paper recipe on WikiText-2", ["seconds", "next-sentence accuracy", "validation pairs"], [row])
