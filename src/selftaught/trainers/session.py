"""What any training is given besides its options: the data, the budget, the machine and the folder."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from ..checkpoints.run import Run, open_run
from ..console import log
from ..data.batching import BatchSampler
from ..data.table import Table, counted
from ..errors import UserError
from ..ops.runtime import Runtime
from ..options import MachineKeywords, Place
from ..training.budget import Budget
from ..training.distributed import ProcessGroup
from ..training.seeds import training_turn

CPU_TOKENS, GPU_TOKENS = 4096, 65_536  # the most in one pass; a larger step accumulates several


@dataclass(frozen=True)
class Dataset:
    table: Table
    valid: Table | None
    text: list[str] | None  # the columns that the user named
    ignore: list[str]
    unlabelled: Table | None = None
    classes: dict[str, str] = field(default_factory=dict)  # each one's description, which may be empty


@dataclass
class Session:
    table: Table
    valid: Table | None
    text: list[str] | None
    ignore: list[str]
    budget: Budget  # as the user gave it, so perhaps empty
    seed: int
    runtime: Runtime
    run: Run
    group: ProcessGroup
    unlabelled: Table | None
    classes: dict[str, str]

    @property
    def pass_tokens(self) -> int:
        return (CPU_TOKENS if self.runtime.on_cpu else GPU_TOKENS) >> self.runtime.halvings

    @cached_property
    def flops(self) -> float:
        return self.group.broadcast(self.runtime.flops())

    def batch_sampler(self, examples: int, batch_size: int) -> BatchSampler:
        return BatchSampler(examples, batch_size, self.seed, self.group.rank, self.group.size)

    def left_out_as_seen(self, count: int, remaining: int, noun: str = "text") -> None:
        """Training examples that the validation file also holds would flatter the score."""
        if count and not remaining:
            raise UserError(
                f"--valid holds the same {noun}s as {self.table.name}. Leave it out, and some are held out."
            )
        if count:
            log.info(f"  left out of training: {counted(count, noun)} that --valid also holds")


@contextlib.contextmanager
def open_session(
    data: Dataset, budget: Budget, seed: int, machine: MachineKeywords, out: Place | None, resume: bool, overwrite: bool
) -> Iterator[Session]:
    with training_turn() as waited:
        runtime = Runtime(**machine)  # in turn, since another training changes the thread count
        group = ProcessGroup(runtime.device)
        with _open_folder(group, out, resume, overwrite) as run, _torch_defaults(runtime, seed):
            budget = replace(budget, started=budget.started + waited)
            yield Session(
                data.table,
                data.valid,
                data.text,
                data.ignore,
                budget,
                seed,
                runtime,
                run,
                group,
                data.unlabelled,
                data.classes,
            )


@contextlib.contextmanager
def _open_folder(group: ProcessGroup, out: Place | None, resume: bool, overwrite: bool) -> Iterator[Run]:
    """Only the first rank saves. The others resume from a copy of its files, so they need share no disk."""
    is_first = group.rank == 0
    restarted = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") != "0"
    with contextlib.ExitStack() as stack:
        kept = out if is_first else None
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()) if kept is None else kept)
        if not is_first:
            files: dict[str, bytes] = group.broadcast({})
            for name, contents in files.items():
                (folder / name).parent.mkdir(exist_ok=True)
                (folder / name).write_bytes(contents)
        run = stack.enter_context(open_run(folder, overwrite, resume or restarted or not is_first))
        run.kept = kept is not None
        if is_first and group.size > 1:
            group.broadcast(run.files())
        yield run


@contextlib.contextmanager
def _torch_defaults(runtime: Runtime, seed: int) -> Iterator[None]:
    """Whatever the caller has set, which it gets back afterwards."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(runtime.active())
        stack.enter_context(threadpool_limits(runtime.threads, "blas"))
        stack.enter_context(torch.inference_mode(False))  # also turns gradients on
        stack.enter_context(torch.autocast(runtime.device.type, enabled=False))
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        stack.enter_context(torch.random.fork_rng([runtime.device] if runtime.device.type == "cuda" else []))
        torch.default_generator.manual_seed(seed)
        yield
