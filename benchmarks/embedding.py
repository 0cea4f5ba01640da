"""Embedding speed and quality."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import platformdirs

from . import encoders
from .harness import THREADS, once, race, read_rows, table

MINILM, BERT = "sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-uncased"
WINDOWS = {MINILM: 256, BERT: 512}


def _converter():
    return encoders.convert


def converted(name, data):
    folder = platformdirs.user_cache_path("selftaught-benchmarks") / name.replace("/", "--")
    if not (folder / "done").exists():
        once(_converter, name, folder, [row["text"] for row in read_rows(data / "banking77/train.csv")[::50]])
    return folder


def cosines(first, second):
    return (first * second).sum(1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)


def compare(title, name, texts, data, rounds, single=False):
    files = converted(name, data), WINDOWS[name]
    batching = ["single"] if single else [(THREADS, 512), (THREADS, 128), (1, 1024)]
    exact = {
        "sentence-transformers": (partial(encoders.sentence_transformers, name), ["single"] if single else [32, 8]),
        "OpenVINO": (partial(encoders.openvino, *files, "openvino.xml"), batching),
        "ONNX Runtime": (partial(encoders.onnx_runtime, *files, "fused.onnx"), batching),
    }
    narrow = {
        "OpenVINO int8, calibrated": (partial(encoders.openvino, *files, "openvino-int8.xml"), batching),
        "ONNX Runtime int8": (partial(encoders.onnx_runtime, *files, "int8.onnx"), batching),
        "CTranslate2 int8": (partial(encoders.ctranslate2, *files), batching),
    }
    ours = {
        f"selftaught {precision}": (partial(encoders.ours, name, precision), batching[:1])
        for precision in ("auto", "int8")
    }
    results, rows = race(exact | narrow | ours, texts, rounds), []
    for peers, own in zip((exact, narrow), ours, strict=True):
        best_peer = min(results[peer].best for peer in peers)
        for contestant in [*peers, own]:
            result = results[contestant]
            cosine = cosines(result.output, results["sentence-transformers"].output).mean()
            speed = f"{len(texts) / result.best:,.1f}", f"{best_peer / result.best:.2f}×"
            rows.append(
                [contestant, *speed, f"{cosine:.5f}", f"{result.cold_start:.1f}", f"{result.peak_megabytes:,.0f}"]
            )
    table(title, ["", "texts/s", "to best peer", "cosine to fp32", "cold start, s", "peak MB"], rows)


def banking(data):
    return [row["text"] for row in read_rows(data / "banking77/test.csv")]


def embed(data, rounds):
    compare("MiniLM, Banking77 test", MINILM, banking(data), data, rounds)


def embed_bert(data, rounds):
    compare("bert-base-uncased, every tenth row of Banking77 test", BERT, banking(data)[::10], data, rounds)


def embed_long(data, rounds):
    texts = [row["text"] for row in read_rows(data / "imdb/test.tsv.gz")[:100]]
    compare("MiniLM, 100 IMDB reviews cut at 256 tokens", MINILM, texts, data, rounds)


def embed_single(data, rounds):
    compare("MiniLM, one sentence at a time", MINILM, banking(data)[::15], data, rounds, single=True)


def similarity(data, rounds):
    from scipy.stats import spearmanr

    pairs, rows = read_rows(data / "stsb/test.tsv"), []
    texts = [pair[column] for column in ("sentence1", "sentence2") for pair in pairs]
    for precision in ("fp32", "auto", "int8"):
        _, vectors, _ = once(partial(encoders.ours, MINILM, precision), texts, None)
        score = spearmanr(cosines(*np.split(vectors, 2)), [float(pair["score"]) for pair in pairs]).statistic
        rows.append([precision, f"{100 * score:.2f}"])
    table("MiniLM, STS-B test", ["precision", "Spearman"], rows)


def timed_command(*arguments):
    """→ (seconds, peak megabytes)"""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return time.perf_counter() - start, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 1024)


def ten_lines(data, rounds):
    script = (
        "import sys, numpy, sentence_transformers as s;"
        "model = s.SentenceTransformer(sys.argv[1], local_files_only=True);"
        "numpy.save(sys.argv[3], model.encode(open(sys.argv[2]).read().splitlines()))"
    )
    with tempfile.TemporaryDirectory() as folder:
        lines, out = Path(folder, "lines.txt"), Path(folder, "out.npy")
        lines.write_text("\n".join(banking(data)[:10]))
        commands = {
            "a sentence-transformers script": ["-c", script, MINILM, lines, out],
            "selftaught embed": ["-m", "selftaught", "embed", MINILM, lines, "--out", out],
        }
        runs = zip(*[[timed_command(*command) for command in commands.values()] for _ in range(rounds)], strict=True)
        rows = [[name, f"{min(one)[0]:.1f}", f"{min(one)[1]:,.0f}"] for name, one in zip(commands, runs, strict=True)]
    table("Ten lines, the whole command", ["", "seconds", "peak MB"], rows)


def million_lines(data, rounds):
    """One word a line keeps the run to minutes; memory depends on the batch, not on the file."""
    words = " ".join(banking(data)).split()
    with tempfile.TemporaryDirectory() as folder:
        lines, out = Path(folder, "lines.txt"), Path(folder, "out.npy")
        lines.write_text("".join(f"{words[number % len(words)]}\n" for number in range(10**6)))
        seconds, peak = timed_command("-m", "selftaught", "embed", MINILM, lines, "--out", out, "--precision", "int8")
        rows = [[f"{len(np.load(out, mmap_mode='r')):,}", f"{seconds:.0f}", f"{peak:,.0f}"]]
    table("`selftaught embed` with MiniLM in int8, one word a line", ["lines", "seconds", "peak MB"], rows)
