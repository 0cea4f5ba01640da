"""Whole models under each matmul that this CPU can run, whichever the autotuner would pick."""

import numpy as np
import pytest
import torch
from samples import shapes, texts

import selftaught
from selftaught.nn import Head, HeadConfig, TransformerConfig
from selftaught.ops.kernels import autotune
from selftaught.ops.kernels.linear import MATMULS

COSINES = {"fp32": 0.999999, "bf16": 0.9999, "int16": 0.9999, "int8": 0.997}


@pytest.fixture(params=[name for name in MATMULS if name != "bf16"])
def forced(request, monkeypatch):
    """Makes one matmul look the fastest by far, and gives the precision that admits it and its least cosine."""
    name = request.param
    if not autotune.speed(name, "inference"):
        if name != "bf16 oneDNN":
            pytest.skip(f"this CPU has no working {name} matmul")
        monkeypatch.setitem(MATMULS, name, MATMULS["bf16"])  # which any CPU can emulate
    if name == "int8 paired" and autotune.VNNI:
        monkeypatch.setitem(MATMULS, "int8 VNNI", MATMULS[name])
        name = "int8 VNNI"
    favoured = {name, "bf16"} if name == "bf16 oneDNN" else {name}
    monkeypatch.setattr(autotune, "speed", lambda other, purpose: 100 if other in favoured else other == "fp32")
    kind = name.split()[0]
    return "int8" if kind == "int8" else "auto", COSINES[kind]


def cosines(first, second):
    return torch.cosine_similarity(torch.tensor(first), torch.tensor(second))


def test_vectors_are_near_fp32_and_ignore_their_batch(forced, base, elmo):
    precision, least = forced
    for trained in (base, elmo):
        model = selftaught.load(trained.name, precision=precision, device="cpu")
        exact = selftaught.load(trained.name, precision="fp32", device="cpu")
        exact.runtime.keep_to_torch()
        together = model.embed(texts(20))
        assert cosines(together, exact.embed(texts(20))).mean() > least
        assert cosines(together[:1], model.embed(texts(20)[:1])) > 0.9999


def test_an_elmo_s_words_ignore_their_batch(forced, elmo):
    model = selftaught.load(elmo.name, precision=forced[0], device="cpu")
    alone = model.embed(["What a lovely lamp!"], words=True)[0]
    np.testing.assert_allclose(model.embed([*texts(9), "What a lovely lamp!"], words=True)[-1], alone, atol=1e-3)


def test_logits_are_not_rounded_to_ties(forced, classifier, gpt):
    for trained, name in [(classifier, "classes"), (gpt, "lm_head")]:
        model = selftaught.load(trained.name, precision=forced[0], device="cpu")
        logits = model.head_logits(name, torch.randn(200, model.info()["config"]["width"]))
        assert (logits != logits.bfloat16().float()).float().mean() > 0.9


def test_a_head_answers_in_float32_under_autocast():
    head = Head(TransformerConfig(1, width=16), HeadConfig(3, "tanh")).eval()
    with torch.autocast("cpu", torch.bfloat16):
        assert head(torch.randn(5, 16)).dtype == torch.float32


@pytest.mark.parametrize("prompts", [1, 3])
def test_replayed_steps_write_what_eager_ones_do(forced, prompts, gpt, translator, monkeypatch):
    def written():
        writer, translating = (
            selftaught.load(model.name, precision=forced[0], device="cpu") for model in (gpt, translator)
        )
        return writer.generate(["the"] * prompts, max_tokens=40, seed=1), translating.translate(texts(prompts))

    replayed = written()
    monkeypatch.setattr("selftaught.ops.kernels.replay.MAX_ROWS", 0)
    assert replayed == written()


def test_convolutions_learn_in_bf16_as_in_fp32(monkeypatch):
    monkeypatch.setattr("selftaught.ops.runtime.has_bf16", lambda: True)  # any CPU can emulate it
    images = shapes(200)["images"][:, 3:11, 3:11]
    narrow, exact = (
        selftaught.train("autoencoder", images, size="tiny", steps=40, precision=precision, device="cpu")
        for precision in ("auto", "fp32")
    )
    assert narrow.evaluate(images)["error"] == pytest.approx(exact.evaluate(images)["error"], rel=0.15)
