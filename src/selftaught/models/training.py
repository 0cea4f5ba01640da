"""What any kind of training is given, and the steps that all kinds share."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Any

from ..checkpoints.checkpoint import Checkpoint
from ..checkpoints.run import Run
from ..data.table import Table
from ..ops.runtime import Runtime
from ..training.budget import Budget
from ..training.loop import History, Job, Loop

CPU_TOKENS, GPU_TOKENS = 4096, 65_536  # the most in one pass; a larger step adds up several


@dataclass
class Training:
    table: Table
    valid: Table | None
    text: str | Sequence[str] | None
    ignore: Sequence[str]
    budget: Budget  # as the user gave it, so perhaps empty
    seed: int
    runtime: Runtime
    run: Run

    @property
    def pass_tokens(self) -> int:
        return CPU_TOKENS if self.runtime.on_cpu else GPU_TOKENS

    def request(self, **settings: Any) -> dict[str, Any]:
        """Everything that decides the result. A run to be resumed must have been asked the same."""
        request = {**settings, **self.budget.limits, "seed": self.seed, "precision": self.runtime.precision}
        self.run.check_unchanged(request)
        return request

    def fit(self, checkpoint: Checkpoint, job: Job) -> History:
        """Trains for the budget in the record's plan, saving as it goes."""
        budget = Budget(**checkpoint.record["plan"]["budget"], started=self.budget.started)
        checkpoint.record |= {"selftaught": version("selftaught"), "data": self.table.describe(), "finished": False}
        checkpoint.record["machine"] = (
            f"{self.runtime.device}, {self.runtime.threads} threads, {self.runtime.product('training')}"
        )

        def save(state: tuple[dict[str, Any], dict[str, Any]]) -> None:
            checkpoint.record["history"] = state[1]
            self.run.save(checkpoint, state)

        history = Loop(job, budget, self.runtime, save, self.run.state).run()
        checkpoint.record |= {"history": asdict(history), "epochs": history.steps / job.steps_per_epoch}
        return history

    def finish(self, checkpoint: Checkpoint, scores: dict[str, Any] | None) -> None:
        checkpoint.record |= {"held_out": scores, "finished": True}
        self.run.finish(checkpoint)
