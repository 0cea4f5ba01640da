"""`train`, `finetune` and `load`. PyTorch is imported on the first call, so that importing this is instant."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Unpack, cast

from .console import duration, log
from .data.names import column_list
from .errors import UserError
from .kinds import KINDS, TASKS, resolve
from .options import SHAPING, Columns, Data, MachineKeywords, Options, Place, RunKeywords, documented, flag
from .training.budget import Budget
from .training.seeds import check_seed
from .training.signals import terminations_as_interrupts

if TYPE_CHECKING:
    from .checkpoints.checkpoint import Checkpoint
    from .models import any_model
    from .models import model as base_model
    from .ops.runtime import Runtime

# An alias is evaluated only when asked, so the signatures can be inspected without importing PyTorch.
type AnyModel = any_model.AnyModel
type Model = base_model.Model


@documented
def load(model: Place, **machine: Unpack[MachineKeywords]) -> AnyModel:
    """A model, whose verbs are its methods. `model.verbs` lists those that suit it."""
    import torch

    from .ops.runtime import Runtime

    if unknown := machine.keys() - MachineKeywords.__annotations__.keys():
        raise TypeError(f"load() got an unexpected keyword argument {min(unknown)!r}")
    runtime = Runtime(**machine)
    with torch.inference_mode(False):  # weights made under it could never be trained or changed
        return _model(*_open(model), runtime)


@documented
def train(
    kind: str,
    data: Data,
    out: Place | None = None,
    *,
    minutes: float | None = None,
    steps: int | None = None,
    epochs: float | None = None,
    from_: Model | Place | None = None,
    size: str | None = None,
    recipe: str = Options.recipe,
    lr: float | None = None,
    batch_size: int | None = None,
    layers: int | None = None,
    width: int | None = None,
    heads: int | None = None,
    dropout: float | None = None,
    nsp: bool | None = None,
    lines: str | None = None,
    vocab_size: int | None = None,
    source: str | None = None,
    target: str | None = None,
    prefix: str | None = None,
    variant: str | None = None,
    code_size: int | None = None,
    image_size: int | None = None,
    categorical: Columns = (),
    label: str | None = None,
    **run: Unpack[RunKeywords],
) -> AnyModel:
    """Trains a model on text, pairs of texts, a table or images."""
    categorical = column_list(categorical)
    options = Options.among(locals())
    if not isinstance(kind, str) or kind not in KINDS:
        raise UserError(f"KIND cannot be {kind!r}. Choose from {', '.join(KINDS)}.")
    for name in options.given():
        if from_ is not None and name in SHAPING:
            raise UserError(f"--from keeps the model's own shape and vocabulary. Leave out {flag(name)}.")
        if name not in KINDS[kind].options:
            raise UserError(f"{flag(name)} does not apply to `train {kind}`. Leave it out.")
    if column_list(run.get("text")) and not KINDS[kind].takes_text:
        remedy = "Name its columns with --source and --target." if "source" in KINDS[kind].options else "Leave it out."
        raise UserError(f"--text does not apply to `train {kind}`. {remedy}")
    return _run(KINDS[kind].trainer, from_, data, out, Budget(minutes, steps, epochs), options, **run)


@documented
def finetune(
    model: Model | Place,
    data: Data = None,
    out: Place | None = None,
    *,
    unlabelled: Data = None,
    classes: Place | Sequence[str] | Mapping[str, str] | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    epochs: float | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    label: str | None = None,
    task: str | None = None,
    label_sep: str | None = None,
    freeze: bool = False,
    truncate: bool = False,
    new_task: bool = False,
    **run: Unpack[RunKeywords],
) -> AnyModel:
    """Teaches a pretrained model a task from labelled rows. The model given is left as it was.

    A classifier also learns from `unlabelled` rows, from rows whose label is blank, and from the names of its classes.
    `classes` is a file, a list of names, or a dict from each name to a description; with it, no label is needed.
    A model that has a task already keeps what it knows and adds to it, unless `new_task`.
    """
    options = Options.among(locals())
    if label is not None and not isinstance(label, str):
        raise UserError("`label` is the name of a column. Put the labels in the data, as in {'text': X, 'label': y}.")
    if model is None:
        raise UserError("A model is a folder, a name on the hub, or a loaded one, not None.")
    if data is None and classes is None:
        raise UserError("There is nothing to learn from. Give labelled rows, or --classes.")
    if classes is not None and (task not in (None, "classify") or label_sep):
        raise UserError("--classes is for a classifier with one label a row. Leave it out.")
    trainer = "trainers.finetune.choice:trainer_for"
    return _run(trainer, model, data, out, Budget(minutes, steps, epochs), options, unlabelled, classes, **run)


def _run(
    trainer: str,
    base: Model | Place | None,
    data: Data,
    out: Place | None,
    budget: Budget,
    options: Options,
    unlabelled: Data = None,
    classes: Data = None,
    **run: Unpack[RunKeywords],
) -> AnyModel:
    from .data.classes import read_classes
    from .data.label_sheets import read_with_sheets
    from .data.reading import as_paths, read
    from .data.table import ReadOptions

    if out is not None and not isinstance(out, str | os.PathLike):
        raise UserError(
            "The third argument is the folder to save in. Labels go in a column of the data, "
            "as in {'text': X, 'label': y}; selftaught.estimators has `fit(X, y)`."
        )
    seed = run.pop("seed", 0)
    check_seed(seed)
    if seed >= 2**63:
        raise UserError(f"--seed must be below 2^63, not {seed}.")
    if run.get("precision") == "int8":
        raise UserError("--precision int8 is for using a model. Train with auto, bf16 or fp32.")
    text, ignore = column_list(run.pop("text", None)), column_list(run.pop("ignore", None))
    resume, overwrite = run.pop("resume", False), run.pop("overwrite", False)
    valid = run.pop("valid", None)
    machine = cast(
        MachineKeywords, {name: value for name, value in run.items() if name in MachineKeywords.__annotations__}
    )
    reading = ReadOptions.of({name: value for name, value in run.items() if name not in machine})
    with terminations_as_interrupts():
        # Before the slow imports, so that a wrong path fails at once.
        pool = None if unlabelled is None else read(as_paths(unlabelled), reading)
        if options.kind:
            table = read(as_paths(data), reading)
        elif data is not None:
            table = read_with_sheets(as_paths(data), reading, text, options.label)
        else:
            table = pool or read({"text": []})
        valid_table = None if valid is None else read(as_paths(valid), reading)
        descriptions = {} if classes is None else read_classes(classes)

        from .metrics.verdict import verdict
        from .trainers.driver import Base
        from .trainers.session import Dataset, open_session

        dataset = Dataset(table, valid_table, text or None, ignore, pool, descriptions)
        with open_session(dataset, budget, int(seed), machine, out, resume, overwrite) as session:
            checkpoint = resolve(trainer)(session, options, None if base is None else Base(*_open(base))).run()
            for line in verdict(checkpoint.record):
                log.info(line)
            if checkpoint is session.run.saved and session.run.state is None:
                log.info(f"The run in {out} had already finished")
            elif out is not None:
                log.info(f"Saved {out} after {duration(session.budget.elapsed())}; see {Path(out) / 'report.html'}")
            return _model(checkpoint, "the new model" if out is None else str(out), session.runtime)


def _open(model: Model | Place) -> tuple[Checkpoint, str]:
    from .checkpoints import folder
    from .checkpoints.hf import published
    from .models import model as base_model

    if isinstance(model, base_model.Model):
        return model.checkpoint, model.name
    if not isinstance(model, str | os.PathLike):
        raise UserError(f"A model is a folder, a name on the hub, or a loaded one, not a {type(model).__name__}.")
    name = os.fspath(model)
    if len(os.fsencode(name)) > 255 and not os.path.isdir(name):  # noqa: PTH112 - Path.is_dir would raise
        raise UserError(f"There is no model folder {name[:60]!r}…. The model comes first, then the text.")
    found = folder.find_model(Path(name))
    if found is None:
        return published.read(name), name
    if found != Path(name):
        log.warning(f"{name} has not finished training; using its last checkpoint")
    elif folder.snapshots(found):
        log.warning(f"A new run in {name} has not finished; using the model that was there before it")
    return folder.read(found), name


def _model(checkpoint: Checkpoint, name: str, runtime: Runtime) -> AnyModel:
    if checkpoint.kind in KINDS:
        model_class = KINDS[checkpoint.kind].model
    elif checkpoint.settings.task in TASKS:
        model_class = "models.predictor:TextPredictor" if checkpoint.reads_text else "models.predictor:Predictor"
    else:
        raise UserError(f"{name} holds a model of the kind {checkpoint.kind!r}. Upgrade selftaught to open it.")
    return resolve(model_class)(checkpoint, runtime, name)
