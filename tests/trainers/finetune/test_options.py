"""--lr and --batch-size."""

import pytest
from samples import labelled, weights

import selftaught
from selftaught.training.loop import Loop

ROWS = labelled(40)


@pytest.fixture
def jobs(monkeypatch):
    """Those that the loop is given."""
    seen = []
    run = Loop.run

    def spy(loop):
        seen.append(loop.job)
        return run(loop)

    monkeypatch.setattr(Loop, "run", spy)
    return seen


@pytest.mark.parametrize("kind", ["base", "elmo"])
def test_lr_is_the_bodys_and_the_others_keep_their_ratio(request, kind, jobs):
    model = request.getfixturevalue(kind)
    for lr in (None, 7e-5):
        selftaught.finetune(model, ROWS, steps=1, lr=lr)
    default, given = ([group.lr for group in job.phases[0].optimiser.groups] for job in jobs[-2:])
    assert given[0] == 7e-5 and len(given) > 1
    assert [lr / given[0] for lr in given] == pytest.approx([lr / default[0] for lr in default])


def test_batch_size_is_the_rows_of_a_step_and_the_plan_follows_it(base, jobs):
    small, usual = (selftaught.finetune(base, ROWS, valid=labelled(9, 5), batch_size=size).record for size in (2, 64))
    assert {sum(len(inputs.units) for inputs in jobs[0].batches(step)) for step in range(1, 9)} == {2}
    assert jobs[1].steps_per_epoch == 1
    assert small["history"]["steps"] > 15 * usual["history"]["steps"]
    short = selftaught.finetune(base, ROWS, steps=3, batch_size=2).record
    assert small["plan"]["advance"] and not short["plan"]["advance"]  # three such steps see few of the rows


@pytest.mark.parametrize("options", [{"lr": 1e-4}, {"batch_size": 16}], ids=str)
def test_either_asks_for_tuning_is_recorded_and_must_be_repeated(base, options, tmp_path):
    name = "body.blocks.0.attention.output.weight"
    model = selftaught.finetune(base, ROWS, tmp_path, **options)
    assert not weights(model)[name].equal(weights(base)[name])
    assert model.record["plan"]["method"] is None  # nothing was left to cross-validation
    assert options.items() <= model.record["request"].items()
    with pytest.raises(selftaught.UserError, match=r"Cannot resume .*--(lr|batch-size) was"):
        selftaught.finetune(base, ROWS, tmp_path, resume=True)
    with pytest.raises(selftaught.UserError, match=r"--freeze .* --(lr|batch-size) would do nothing"):
        selftaught.finetune(base, ROWS, freeze=True, **options)
