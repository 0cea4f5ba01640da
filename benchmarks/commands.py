"""Whole commands, each in a new process: every verb's time and memory, and growth with the size of the input."""

import gzip
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from .harness import table

# The child's own count of its memory would include this process's, from before it was replaced.
MEASURED = """import atexit, sys
from selftaught.cli import main
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0], file=sys.stderr))
main()"""


def timed(command, folder):
    """→ seconds, peak megabytes"""
    start, arguments = time.perf_counter(), [sys.executable, "-c", MEASURED, *shlex.split(command)]
    result = subprocess.run(arguments, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if result.returncode:
        raise RuntimeError(f"{command}\n{result.stderr}")
    return f"{time.perf_counter() - start:.1f}", f"{int(result.stderr.split()[-1]) / 1024:,.0f}"


def write_corpus(data, file, size):
    """WikiText-2 over and over, with each line made distinct."""
    lines = [
        line for line in gzip.decompress((data / "wikitext2/train.txt.gz").read_bytes()).split(b"\n") if len(line) > 99
    ]
    with file.open("wb") as stream:
        for copy in range(round(size / sum(map(len, lines)))):
            stream.writelines(b"%d%s\n" % (copy, line) for line in lines)


def write_rows(data, file, count):
    """Adult over and over, with a column of random amounts."""
    header, *rows = gzip.decompress((data / "adult/train.csv.gz").read_bytes()).decode().strip().splitlines()
    with file.open("w") as stream:
        stream.write(f"{header},amount\n")
        amounts = np.random.default_rng(0).integers(100_000, size=count).tolist()
        stream.writelines(f"{rows[number % len(rows)]}, {amount}\n" for number, amount in enumerate(amounts))


def write_images(data, folder, count):
    from PIL import Image

    faces = np.load(data / "lfw_faces/train.npz")["images"]
    folder.mkdir()
    for number in range(count):
        Image.fromarray(np.roll(faces[number % len(faces)], number // len(faces), 1)).save(folder / f"{number}.jpg")


def scale(data, rounds):
    """Training takes only a few steps, so what grows is reading, tokenising and storing."""
    rows = []
    for size, write, name, commands in [
        (10**9, write_corpus, "in.txt", ["train bert in.txt --steps 5 --size tiny --out model"]),
        (
            5 * 10**6,
            write_rows,
            "in.csv",
            ["train autoencoder in.csv --steps 200 --out model", "anomalies model in.csv --out a.csv"],
        ),
        (50_000, write_images, "in", ["train autoencoder in --steps 20 --out model", "embed model in --out a.npy"]),
    ]:
        results = [[f"`{command.partition(' --')[0]}`", f"{size:,}"] for command in commands]
        for part in (size // 10, size):
            with tempfile.TemporaryDirectory() as folder:
                write(data, Path(folder, name), part)
                for result, command in zip(results, commands, strict=True):
                    result += timed(command, folder)
            print(results, file=sys.stderr, flush=True)
        rows += results
    table("Scale", ["", "bytes, rows or images", "a tenth: s", "MB", "all: s", "MB"], rows)


def verbs(data, rounds):
    """The models are the smallest, so a command's time is mostly its start. The library's is after a first call."""
    import selftaught

    korean, english, pairs = (data / name for name in ("korsts/dev.tsv", "sst2/test.tsv", "ko_en_jhe/dev.tsv"))
    rows_file, images, text = data / "titanic/titanic.csv", data / "cifar10/test.npz", "it is a [MASK] film"
    os.environ["SELFTAUGHT_QUIET"], rows = "1", []
    with tempfile.TemporaryDirectory() as folder:
        rows.append(["`--help`", *timed("--help", folder), ""])
        sources = {"bert": english, "gpt": english, "elmo": english, "translator": pairs, "autoencoder": rows_file}
        for kind, source in (sources | {"vae": images, "gan": images}).items():
            rows.append(
                [
                    f"`train {kind} --steps 20`",
                    *timed(f"train {kind} {source} --steps 20 --size tiny --out {kind}", folder),
                    "",
                ]
            )
        rows.append(
            [
                "`finetune`, 1,379 pairs",
                *timed(f"finetune bert {korean.with_name('test.tsv')} --freeze --out tuned", folder),
                "",
            ]
        )
        for verb, kind, given, about, flags in [
            ("predict", "tuned", korean, "1,500 pairs", "--out a.csv"),
            ("embed", "bert", english, "1,821 texts", "--out a.npy"),
            ("embed", "elmo", english, "1,821 texts", "--out a.npy"),
            ("evaluate", "gpt", english, "1,821 texts", ""),
            ("fill", "bert", text, "one text", ""),
            ("tokenize", "bert", text, "one text", ""),
            ("generate", "gpt", "it is", "one prompt", ""),
            ("attention", "bert", text, "one text", "--out a.html"),
            ("map", "bert", english, "1,821 texts", "--out a.html"),
            ("anomalies", "autoencoder", rows_file, "891 rows", "--out a.csv"),
            ("reconstruct", "vae", images, "1,000 images", "--out a.npy"),
            ("generate", "gan", 1000, "1,000 images", "--out a.npy"),
        ]:
            argument = f"-n {given}" if isinstance(given, int) else shlex.quote(str(given))
            call = getattr(selftaught.load(Path(folder, kind)), verb)
            call(given) if verb != "map" else call(["one", "two"] * 20)
            start, _ = time.perf_counter(), call(given)
            seconds = time.perf_counter() - start
            rows.append(
                [f"`{verb}`, {kind}, {about}", *timed(f"{verb} {kind} {argument} {flags}", folder), f"{seconds:.3f}"]
            )
    table("Every verb", ["", "command, s", "peak MB", "library, s"], rows)


def two_workers(data, rounds):
    """One core each. The time is that of the steps between two checks."""
    import json

    rows = []
    for workers, threads in [(1, 1), (2, 1), (1, 2)]:
        with tempfile.TemporaryDirectory() as folder:
            launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
            flags = f"--steps 60 --size small --threads {threads} --device cpu --out {folder}".split()
            command = [
                "--nproc-per-node",
                str(workers),
                "-m",
                "selftaught",
                "train",
                "bert",
                data / "wikitext2/valid.txt.gz",
            ]
            subprocess.run([*launch, *command, *flags], check=True)
            _, first, *_, last = json.loads(Path(folder, "selftaught.json").read_text())["record"]["history"]["curve"]
        rows.append([workers, threads, f"{(last['step'] - first['step']) / (last['seconds'] - first['seconds']):.1f}"])
    table("Training BERT, 4 layers × 256", ["workers", "threads each", "steps a second"], rows)
