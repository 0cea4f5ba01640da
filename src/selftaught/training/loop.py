"""The one training loop: budget, schedule, accumulation, validation, checkpoints and interruptions."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial

import torch
from torch import Tensor, nn

from ..console import log, progress
from ..errors import UserError
from ..ops.runtime import Runtime
from .budget import Budget
from .distributed import Objective, ProcessGroup
from .optimiser import Optimiser
from .record import History, Json, State
from .signals import deferred_signals

MAX_RETRIES = 8  # steps in a row whose loss is not a number
RECOVERY_STEPS = 50  # good steps in which a halved learning rate doubles again
MAX_HALVINGS = 9  # of a pass that does not fit in the device's memory
LOSS_WINDOW = 20  # steps, for the moving average that is shown


@dataclass
class Phase:
    """One update of a step. A GAN has two."""

    objective: Objective
    optimiser: Optimiser


@dataclass
class Job:
    network: nn.Module
    phases: list[Phase]
    batches: Callable[[int], Sequence[object]]  # a step's number → the batches whose gradients it accumulates
    steps_per_epoch: int
    seed: int
    validate: Callable[[], float] | None = None  # a loss on held-out data; the lowest one's weights are kept
    validations: int = 4  # after the one before the first step
    keeps_best: bool = True
    unjudged: Sequence[nn.Parameter] = ()  # those that `validate` does not measure, which keep their last values
    watch: Callable[[int], None] | None = None  # called with the step at each validation, on the averaged weights
    warmup: float = 0.05  # shares of the run: the learning rate rises, holds, then falls to zero
    cooldown: float = 0.7
    ema: float = 0.0  # if not 0, the result is an exponential moving average of the weights over this share of the run
    closing_seconds: float = 0.0  # what the caller needs afterwards, to be left out of a budget in minutes
    is_trial: bool = False  # its weights are to be tested and thrown away
    max_epochs: float = math.inf  # a budget in minutes ends here, if there is time for more


@torch.no_grad()
def _copy(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    torch._foreach_copy_(list(targets), list(sources))


def _loss(runtime: Runtime, phase: Phase, batch: object) -> tuple[Tensor, float]:
    with runtime.mixed_precision("training"):
        return phase.objective(batch)


class Loop:
    def __init__(
        self,
        job: Job,
        budget: Budget,
        runtime: Runtime,
        save: Callable[[State], None] | None,
        state: State | None = None,
        group: ProcessGroup | None = None,
    ) -> None:
        self.job = job
        self.budget = budget
        self.runtime = runtime
        self.save = save
        self.total_steps = budget.total_steps(job.steps_per_epoch)
        self.weights = [parameter for phase in job.phases for parameter in phase.optimiser.parameters]
        self.group = group or ProcessGroup(runtime.device)
        # They hold no reference to the loop, whose cycle would keep the optimisers' state in memory after the run.
        self.losses = [
            self.group.data_parallel(partial(_loss, runtime, phase), phase.optimiser.parameters) for phase in job.phases
        ]
        self.best = [weight.detach().clone() for weight in self.weights] if job.validate else []
        self.ema = [weight.detach().clone() for weight in self.weights] if job.ema else []
        self.history = History()
        if state is not None:
            saved_tensors, saved_history = state
            self.history = History(**saved_history)
            for name, tensor in self._tensors().items():
                tensor.copy_(saved_tensors[name])
        self.earlier_seconds = self.history.seconds
        self.first_step = self.history.steps
        self.validation_seconds = 0.0
        self.saving_seconds = 0.0
        self.next_save = 0.0

    def run(self) -> History:
        history = self.history
        job = self.job
        devices = [self.runtime.device] if self.runtime.device.type == "cuda" else []
        with deferred_signals() as caught, torch.random.fork_rng(devices), progress("Training") as show:
            while True:
                if history.next_validation <= history.done * job.validations:
                    history.next_validation = math.floor(history.done * job.validations) + 1
                    self._validate()
                if history.done >= 1:
                    break
                (signals,) = self.group.all_reduce(len(caught))
                self._step(stop=signals > 0)
                loss = math.nan if history.loss is None else history.loss
                show(history.done, f"step {history.steps:,}, loss {loss:.3f}")
        if self.ema:
            _copy(self.weights, self.ema)
        if history.kept_step is not None:
            self._roll_back()
        for phase in job.phases:
            phase.optimiser.zero_grad()
        job.network.eval()
        return history

    def gradients(self, phase: int, batches: Sequence[object]) -> tuple[float, float]:
        """The mean loss, and what the gradients must be divided by to be those of one batch of all ranks' rows."""
        self.job.phases[phase].optimiser.zero_grad()
        losses = []
        count = 0.0
        with self.runtime.exclusive("training"):
            for loss, targets in self.losses[phase](batches):
                loss.backward()
                losses.append(loss.detach())
                count += targets
        total = 0.0
        for loss in losses:  # read last, since each read waits for the GPU
            total += float(loss)
        total, count = self.group.all_reduce(total, count)
        return total / max(count, 1), max(count, 1) / self.group.size

    def _gradients_within_memory(self, phase: int, batches: list[object]) -> tuple[float, float]:
        """Where memory runs out, `batches` become more and smaller ones of the same rows, as do later steps'."""
        while True:
            try:
                return self.gradients(phase, batches)
            except torch.OutOfMemoryError:
                passes = len(batches)
                while len(batches) == passes:
                    if self.group.size > 1 or self.runtime.halvings == MAX_HALVINGS:  # other ranks would wait for ever
                        raise
                    self.runtime.halvings += 1
                    batches[:] = self.job.batches(self.history.steps)
                log.warning(f"The device ran out of memory, so a step now adds up {len(batches)} smaller passes")

    def _step(self, stop: bool) -> None:
        history = self.history
        job = self.job
        started = self._seconds()
        if not job.network.training:
            job.network.train()
        self.runtime.seed(hash((job.seed, history.steps, self.group.rank)))  # dropout follows from the step too
        batches = list(job.batches(history.steps))
        for index, phase in enumerate(job.phases):
            loss, count = self._gradients_within_memory(index, batches)
            grad_norm = phase.optimiser.gradient_norm()
            if not math.isfinite(loss + grad_norm):
                self._retry(last=history.steps + 1 == self.total_steps and job.validate is None)
                break
            if index == 0:
                self._checkpoint(stop)  # these weights have just given a finite loss, so they are known to be good
                smoothed = loss if history.loss is None else history.loss
                history.loss = smoothed + (loss - smoothed) / min(history.steps + 1, LOSS_WINDOW)
            phase.optimiser.step(count, grad_norm, self._lr_schedule() * history.lr_scale)
        else:
            history.retries = 0
            history.lr_scale = min(history.lr_scale * 2 ** (1 / RECOVERY_STEPS), 1.0)
        history.steps += 1
        done_before = history.done
        self._advance(started)
        if not self.total_steps:
            history.done, history.seconds = self.group.broadcast((history.done, history.seconds))
        if int(100 * history.done) > int(100 * done_before) and history.loss is not None:
            history.trace.append([history.steps, round(history.loss, 5)])
        if self.ema:
            with torch.no_grad():
                torch._foreach_lerp_(self.ema, list(self.weights), min((history.done - done_before) / job.ema, 1.0))

    def _checkpoint(self, stop: bool) -> None:
        if stop or self._seconds() >= self.next_save:
            self._save()
        if stop and self.job.is_trial:
            raise KeyboardInterrupt
        if stop:
            fate = " with the model saved. Add --resume to go on." if self.save else ". Nothing is saved without `out`."
            log.warning(f"Stopped at step {self.history.steps:,}{fate}")
            raise KeyboardInterrupt

    def _lr_schedule(self) -> float:
        """The factor on the peak learning rate: a linear warmup, a plateau, and a linear decay to zero."""
        done = self.history.done + (0.5 / self.total_steps if self.total_steps else 1e-3)
        return max(min(done / self.job.warmup, 1.0, (1 - done) / self.job.cooldown), 0.0)

    def _advance(self, started: float) -> None:
        history = self.history
        history.seconds = self._seconds()
        if self.total_steps:
            history.done = history.steps / self.total_steps
            return
        # The step used up its share of the time that was left, whatever else has taken time meanwhile.
        closing = self.job.closing_seconds + self.validation_seconds + self.saving_seconds
        left = 60 * (self.budget.minutes or 0) - closing - started
        spent = history.seconds - started
        if spent >= left:
            history.done = 1.0
        elif history.steps > self.first_step + 1:  # the first may have compiled kernels, and would skip the warmup
            history.done += (1 - history.done) * spent / left
        history.done = max(history.done, min(history.steps / self.job.steps_per_epoch / self.job.max_epochs, 1.0))

    def _retry(self, last: bool) -> None:
        """After a `last` step, nothing would show whether the weights are sound."""
        self.history.retries += 1
        if self.history.retries > MAX_RETRIES or last:
            when = "at the last step" if last else f"for {self.history.retries} steps in a row"
            kept = "The last good checkpoint is kept. " if self.save else ""
            raise UserError(
                f"The loss was not a number {when}, so training stopped. {kept}"
                "Try a lower --lr, --precision fp32, or another --seed."
            )
        self.history.lr_scale = max(self.history.lr_scale / 2, 2**-MAX_RETRIES)
        log.warning(
            f"The loss was not a number at step {self.history.steps:,}. Skipped it and halved the learning rate."
        )

    def _validate(self) -> None:
        history = self.history
        started = time.monotonic()
        point: Json = {"step": history.steps, "seconds": round(self._seconds(), 1), "training": history.loss}
        job = self.job
        job.network.eval()
        self._swap_ema()
        with torch.no_grad(), self.runtime.mixed_precision():
            if job.watch is not None:
                job.watch(history.steps)
            if job.validate is not None:
                loss = self.group.broadcast(job.validate())
                earlier = [point["held_out"] for point in history.curve if point["held_out"] is not None]
                if job.keeps_best and loss < min(earlier, default=math.inf):
                    history.kept_step = history.steps
                    _copy(self.best, self.weights)
                point["held_out"] = loss if math.isfinite(loss) else None
        self._swap_ema()
        history.curve.append(point)
        self.validation_seconds = time.monotonic() - started

    @torch.no_grad()
    def _roll_back(self) -> None:
        unjudged = set(self.job.unjudged)
        for weight, best in zip(self.weights, self.best, strict=True):
            if weight not in unjudged:
                weight.copy_(best)

    def _swap_ema(self) -> None:
        for index, average in enumerate(self.ema):
            self.ema[index], self.weights[index].data = self.weights[index].data, average

    def _save(self) -> None:
        if self.save is None:
            return
        started = time.monotonic()
        self.history.seconds = self._seconds()
        self.save((self._tensors(), asdict(self.history)))
        self.saving_seconds = time.monotonic() - started
        # A kill loses a twentieth of the run so far, or a few seconds, unless saving that often would slow it.
        self.next_save = self._seconds() + max(min(max(self._seconds() / 20, 2), 120), 30 * self.saving_seconds)

    def _seconds(self) -> float:
        return self.earlier_seconds + self.budget.elapsed()

    def _tensors(self) -> dict[str, Tensor]:
        moments = [tensor for phase in self.job.phases for tensor in phase.optimiser.state()]
        lists = {"moment": moments, "best": self.best, "average": self.ema}
        return {f"{name}.{index}": tensor for name, tensors in lists.items() for index, tensor in enumerate(tensors)}
