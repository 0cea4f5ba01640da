"""A short run of every kind, by name. Forked from a server that has done the imports, a process starts at once."""

import multiprocessing
import os

import numpy as np
from samples import labelled, pairs, shapes, shop, texts

import selftaught

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    ["training.jobs", "selftaught.models.finetuning", "selftaught.models.reporting", "selftaught.ops.kernels.binding"]
)
DATA = {"bert": texts(200), "gpt": texts(200), "elmo": texts(200), "translator": pairs(100)}
DATA |= {"autoencoder": shop(300), "vae": shapes(200), "gan": shapes(100)}
KINDS = [*DATA, "finetune"]


def run(kind, base, out=None, **options):
    options = ({} if "minutes" in options else {"steps": 8}) | {"device": "cpu", "threads": 1} | options
    if kind == "finetune":
        return selftaught.finetune(base, labelled(250), out, **options)
    return selftaught.train(kind, DATA[kind], out, size="tiny", **options)


def run_saving_often(kind, base, out, started):
    """It saves at every step, so that a kill is likely to land in the middle of a save."""
    from selftaught.training.loop import Loop

    save = Loop._save

    def save_now_and_next_time(loop):
        save(loop)
        loop.next_save = 0
        started.set()

    Loop._save = save_now_and_next_time
    run(kind, base, out, resume=True)


def same_weights(first, second):
    pairs = zip(first.network.parameters(), second.network.parameters(), strict=True)
    return all(np.array_equal(one.detach(), other.detach()) for one, other in pairs)


def as_worker(rank, port, function, *arguments):
    os.environ.update(RANK=str(rank), WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    function(*arguments)
