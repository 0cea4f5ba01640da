"""Kills, full disks and missing networks."""

import os
import random
import resource
import signal
import socket
import subprocess
import sys
import time

import pytest
from samples import shop
from training import jobs

import selftaught


@pytest.mark.parametrize("kills", [1, pytest.param(7, marks=pytest.mark.large)])
@pytest.mark.parametrize("kind", jobs.KINDS)
def test_random_kills_lose_nothing(base, tmp_path, kind, kills):
    jobs.run(kind, base.name)  # compiles the kernels
    chance, unbroken, landed = random.Random(kind), jobs.run_apart(kind, base.name, tmp_path / "unbroken"), 0
    for attempt in range(10 * kills):
        out, started = tmp_path / str(attempt), jobs.PROCESSES.Event()
        process = jobs.PROCESSES.Process(target=jobs.run_saving_often, args=(kind, base.name, out, started))
        process.start()
        assert started.wait(120)
        time.sleep(chance.uniform(0, 1) ** 2)
        process.kill()
        process.join()
        assert selftaught.load(out).kind == unbroken.kind
        assert jobs.same_weights(jobs.run_apart(kind, base.name, out), unbroken)
        if (landed := landed + (process.exitcode == -signal.SIGKILL)) == kills:
            return
    pytest.fail("Every run finished before its kill.")


def test_a_full_disk_keeps_the_earlier_model_and_results(table_autoencoder, command, tmp_path):
    table_autoencoder.save(folder := tmp_path / "model")
    (data := tmp_path / "in.jsonl").write_text('{"item": "mug", "price": 9, "count": 1, "day": "2024-01-05"}\n' * 500)
    (out := tmp_path / "out.csv").write_text("earlier")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8000, before[1]))
    try:
        with pytest.raises(selftaught.UserError, match="Cannot write to"):
            selftaught.train("autoencoder", shop(50), folder, overwrite=True)
        status, _, message = command("anomalies", folder, data, "--out", out)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert status == 2 and "Cannot write" in message and out.read_text() == "earlier"
    assert jobs.same_weights(selftaught.load(folder), table_autoencoder)


def test_without_a_network_an_uncached_model_fails_at_once(tmp_path):
    with socket.socket() as closed:  # ours, and not listening
        closed.bind(("127.0.0.1", 0))
        hub = {
            "HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "HF_HOME": str(tmp_path),
            "NO_PROXY": "127.0.0.1",
        }
        command = [sys.executable, "-m", "selftaught", "info", "someone/some-model"]
        result = subprocess.run(command, env=os.environ | hub, capture_output=True, text=True, timeout=60)
    assert result.returncode == 2 and "the hub cannot be reached" in result.stderr and "Retry" not in result.stderr
