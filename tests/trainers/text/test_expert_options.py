"""--lr, --batch-size, --layers, --width, --heads and --dropout, for each kind of text model."""

import numpy as np
import pytest
import torch
from samples import pairs, texts

import selftaught
from selftaught.objectives import mlm
from selftaught.training.loop import Loop

KINDS = ["bert", "gpt", "elmo", "translator"]


def train(kind, *out, rows=16, **options):
    """So few rows that none is held out, since scoring would take most of the time."""
    data = pairs(rows) if kind == "translator" else texts(rows)
    return selftaught.train(kind, data, *out, **{"steps": 2} | options)


@pytest.fixture
def jobs(monkeypatch):
    """What each run gave the loop."""
    given, run = [], Loop.run
    monkeypatch.setattr(Loop, "run", lambda loop: given.append(loop.job) or run(loop))
    return given


def rates(job):
    return {group.muon: group.lr for group in job.phases[0].optimiser.groups}


def dropouts(network):
    configs = [stack.config.dropout for stack in (network.body, network.decoder) if stack]
    return {*configs, *(module.p for module in network.modules() if isinstance(module, torch.nn.Dropout))}


def sequences(job):
    """The two views of a passage count as one."""
    return sum(len(batch.inputs.layout) - getattr(batch, "views", 0) // 2 for batch in job.batches(0))


@pytest.mark.parametrize("recipe", ["fast", "paper"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_is_used_as_given_and_recorded(kind, recipe, jobs):
    options = {"lr": 0.0123, "batch_size": 1, "layers": 3, "width": 48, "dropout": 0.25}
    options |= {} if kind == "elmo" else {"heads": 6}
    running = {"lines": "running"} if kind == "gpt" else {}  # or a document's end would split the window
    model = train(kind, recipe=recipe, **options, **running)
    config = model.network.body.config
    assert (config.layers, config.width, getattr(config, "heads", 6)) == (3, 48, 6)
    assert (rates(jobs[0])[False], sequences(jobs[0]), dropouts(jobs[0].network)) == (0.0123, 1, {0.25})
    assert options.items() <= model.record["request"].items()


@pytest.mark.parametrize("kind", KINDS)
def test_the_rate_the_batch_and_dropout_apply_to_a_base_and_leave_it_alone(kind, jobs):
    base = train(kind, width=16, dropout=0.1)
    running = {"lines": "running"} if kind == "gpt" else {}
    train(kind, from_=base, lr=0.004, batch_size=1, dropout=0.3, **running)
    assert (rates(jobs[1]), sequences(jobs[1]), dropouts(jobs[1].network)) == ({False: 0.004}, 1, {0.3})
    assert dropouts(base.network) == {0.1}


@pytest.mark.parametrize("kind", ["gpt", "elmo", "translator"])
def test_muon_keeps_its_ratio_and_a_dropout_of_zero_is_honoured(kind, jobs):
    train(kind, width=16, steps=3)  # enough epochs for the recipe to choose some dropout
    train(kind, width=16, steps=3, lr=3 * rates(jobs[0])[False], dropout=0)
    assert rates(jobs[1])[True] == pytest.approx(3 * rates(jobs[0])[True])
    assert dropouts(jobs[0].network) != {0} == dropouts(jobs[1].network)


@pytest.mark.parametrize(
    ("kind", "options", "shape"),
    [
        ("bert", {"size": "small", "layers": 1}, (1, 256)),
        ("bert", {"size": "small", "width": 16}, (4, 16)),
        ("gpt", {"layers": 1}, (1, 128)),
        ("gpt", {"heads": 8}, (2, 128)),
        ("translator", {"layers": 7, "width": 16}, (7, 16)),
        ("translator", {"size": "base", "width": 16}, (6, 16)),
    ],
)
def test_each_overrides_only_its_part_of_the_size(kind, options, shape):
    config = train(kind, steps=1, **options).network.body.config
    assert (config.layers, config.width) == shape


@pytest.mark.parametrize("width", [48, 100, 300])
@pytest.mark.parametrize("kind", KINDS)
def test_an_unusual_width_learns_alike_with_and_without_the_kernels(kind, width):
    options = {"width": width, "layers": 1, "dropout": 0, "precision": "fp32", "device": "cpu"}
    tuned, plain = (train(kind, kernels=kernels, **options) for kernels in (True, False))
    assert tuned.record["history"]["loss"] == pytest.approx(plain.record["history"]["loss"], rel=1e-3)
    vectors = tuned.embed(["Say one."])
    assert vectors.shape == (1, width)
    np.testing.assert_allclose(vectors, plain.embed(["Say one."]), atol=0.05)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("bert", {"width": 100, "heads": 3}, "--heads 3 does not divide the width, 100"),
        ("translator", {"heads": 5}, "--heads 5 does not divide the width, 128"),
        ("gpt", {"width": 100, "heads": 4}, "even head size, and 100 / 4 is 25"),
        ("bert", {"width": 75}, "even head size"),
        ("translator", {"width": 75, "recipe": "paper"}, "even --width"),
        ("elmo", {"width": 75}, "must be even"),
        ("elmo", {"heads": 2}, "--heads does not apply"),
        ("bert", {"layers": 10**9}, "--layers must be at most"),
        *[(kind, {"width": 10**6}, "GB of memory") for kind in KINDS],
    ],
)
def test_an_impossible_shape_is_refused(kind, options, message):
    with pytest.raises(selftaught.UserError, match=message):
        train(kind, **options)


def test_the_plan_allows_for_the_batch_size():
    small, large = (train("gpt", rows=200, width=16, batch_size=size).record["plan"] for size in (1, 8))
    assert large["epochs"] == pytest.approx(8 * small["epochs"])


def test_a_small_batch_keeps_the_contrastive_loss(monkeypatch):
    views = []
    monkeypatch.setattr(mlm, "info_nce", lambda vectors: views.append(len(vectors)) or vectors.sum() * 0)
    selftaught.train("bert", texts(100), steps=2, batch_size=8)
    assert len(views) == 2 and 8 <= max(views) <= 16


def test_resuming_refuses_a_change_to_any_of_them(tmp_path, monkeypatch):
    options = {"lr": 0.01, "batch_size": 2, "layers": 1, "width": 16, "heads": 2, "dropout": 0.1}
    step = Loop._step
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Loop, "_step", lambda loop, stop: step(loop, stop=True))
        train("gpt", tmp_path, **options)
    for name, value in options.items():
        with pytest.raises(selftaught.UserError, match=f"{name.replace('_', '.')} was {value}, now {2 * value}"):
            train("gpt", tmp_path, resume=True, **options | {name: 2 * value})
    assert dropouts(train("gpt", tmp_path, resume=True, **options).network) == {0.1}
