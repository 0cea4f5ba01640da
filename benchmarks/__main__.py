import argparse
import importlib.metadata
from pathlib import Path

from . import (
    commands,
    elmo,
    embedding,
    few_labels,
    finetuning,
    from_scratch,
    generation,
    gpu,
    images,
    pretraining,
    tables,
    tasks,
)
from .harness import THREADS, once, warmup

ROWS = [
    *(embedding.embed, embedding.embed_bert, embedding.embed_long, embedding.embed_single, embedding.similarity),
    *(embedding.ten_lines, embedding.million_lines),
    *(few_labels.suggested, few_labels.random_labels, few_labels.setfit_peer, few_labels.own_bert),
    *(few_labels.own_others, few_labels.doubts, few_labels.large_pool, finetuning.finetune),
    *(pretraining.mlm, pretraining.next_sentence),
    *(generation.generate, generation.translate),
    *(from_scratch.shakespeare, from_scratch.multi30k),
    *(tasks.tasks, tasks.imdb, tasks.squad, elmo.elmo, elmo.elmo_speed),
    *(tables.anomalies, tables.gaps, tables.synthetic, images.codes, images.likelihood, images.faces),
    images.variety,
    *(commands.verbs, commands.scale, commands.two_workers),
    gpu.gpu,
]
PACKAGES = ("torch", "transformers", "sentence-transformers", "openvino", "onnxruntime", "ctranslate2", "setfit")

if __name__ == "__main__":
    rows = {row.__name__.replace("_", "-"): row for row in ROWS}
    parser = argparse.ArgumentParser("python -m benchmarks", description="Prints Markdown tables.")
    parser.add_argument("data", type=Path, help="the data folder; docs/benchmarks.md gives its layout")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"by default all: {', '.join(rows)}")
    parser.add_argument("--rounds", type=int, default=3, help="alternating runs of each contestant; the best counts")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(rows):
        parser.error(f"unknown rows: {', '.join(unknown)}")
    versions = {one.name.replace("_", "-"): one.version for one in importlib.metadata.distributions()}
    print(f"{THREADS} cores;", ", ".join(f"{name} {versions[name]}" for name in PACKAGES if name in versions))
    once(warmup, "")
    for name in arguments.rows or rows:
        rows[name](arguments.data.resolve(), arguments.rounds)
