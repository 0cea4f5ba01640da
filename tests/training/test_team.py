"""Training in two processes."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from samples import labelled, shop, texts
from torch.testing import assert_close
from training import jobs

import selftaught
from selftaught.checkpoints.folder import snapshots
from selftaught.training.optimiser import Optimiser


def free_port():
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        return own.getsockname()[1]


def on_two_ranks(function, *arguments):
    port = free_port()
    workers = [
        jobs.PROCESSES.Process(target=jobs.as_worker, args=(rank, port, function, *arguments)) for rank in (0, 1)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(200)
        worker.kill()
    assert [worker.exitcode for worker in workers] == [0, 0]


def first_gradients(base, file):
    """Of a tagger, whose rows have very different numbers of targets."""
    rows = [{"tokens": text.split(), "tags": [f"T{len(word) % 3}" for word in text.split()]} for text in texts(33)]
    step, kept = Optimiser.step, []
    Optimiser.step = lambda self, count, *_: kept.append([one.grad / count for one in self.parameters])
    try:
        selftaught.finetune(base, rows, steps=1, device="cpu", precision="fp32", threads=1)
    finally:
        Optimiser.step = step
    torch.save(kept[0], f"{file}{os.environ.get('RANK', '')}")


def every_kind(base, folder):
    for kind in jobs.KINDS:
        model = jobs.run(kind, base, folder / kind, steps=3)
        torch.save(list(model.network.body.parameters()), folder / f"{kind}{os.environ['RANK']}")
    timed = selftaught.train("autoencoder", shop(100), minutes=0.04, device="cpu", threads=1)
    torch.save(list(timed.network.parameters()), folder / f"timed{os.environ['RANK']}")
    selftaught.finetune(base, labelled(2, seed=4)[:1] + [{"review": "odd", "mood": "odd"}], steps=2, device="cpu")  # noqa: RUF005


def test_two_ranks_give_the_gradient_of_one(base, tmp_path):
    first_gradients(base.name, tmp_path / "g")
    on_two_ranks(first_gradients, base.name, tmp_path / "g")
    for rank in "01":
        assert_close(torch.load(tmp_path / f"g{rank}"), torch.load(tmp_path / "g"), atol=1e-5, rtol=1e-3)


def test_every_kind_ends_with_the_same_weights_on_both_ranks(base, tmp_path):
    on_two_ranks(every_kind, base.name, tmp_path)
    for kind in [*jobs.KINDS, "timed"]:
        assert_close(*(torch.load(tmp_path / f"{kind}{rank}") for rank in "01"), atol=0, rtol=0)
    assert all(selftaught.load(tmp_path / kind).record["finished"] for kind in jobs.KINDS)


@pytest.mark.large
@pytest.mark.parametrize("budget", [["--steps", "150"], ["--minutes", "0.4"]])
def test_two_nodes_survive_a_killed_worker(tmp_path, budget):
    (data := tmp_path / "texts.txt").write_text("\n".join(texts(2000)), "utf-8")
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes",
        "2",
        "--max-restarts",
        "3",
        "--local-addr",
        "127.0.0.1",
    ]
    launch += [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        f"127.0.0.1:{free_port()}",
        "-m",
        "selftaught",
        "train",
        "bert",
    ]
    launch += [data, "--out", out := tmp_path / "model", "--resume", "--threads", "1", "--device", "cpu", *budget]
    nodes = [subprocess.Popen(launch) for _ in range(2)]
    try:
        while not any(file.parent.name[-1] != "0" for file in snapshots(out)) and nodes[0].poll() is None:
            time.sleep(0.05)
        worker = Path(f"/proc/{nodes[1].pid}/task/{nodes[1].pid}/children").read_text().split()[0]
        os.kill(int(worker), signal.SIGKILL)
        assert [node.wait(150) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    assert selftaught.load(out).record["history"]["done"] == 1
