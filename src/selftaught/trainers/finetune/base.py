"""What the trainers of `finetune` share."""

import hashlib
from dataclasses import replace

import torch
from torch import Tensor

from ...checkpoints.checkpoint import Checkpoint
from ...few_labels.statistics import row_codes
from ...models.tasks import Examples
from ...nn import Network
from ...options import Options, flag
from ...training.record import Json, Record, Scores
from ..driver import Base, Trainer
from ..session import Session
from .labelled import LabelledData

TUNING_OPTIONS = ("lr", "batch_size")  # giving one asks for the body to be tuned


def tuning_flags(options: Options) -> list[str]:
    return [flag(name) for name in options.given() if name in TUNING_OPTIONS]


class TaskTrainer(Trainer):
    default_minutes = 20
    activity = "Fine-tuning"
    base: Checkpoint
    base_name: str

    def __init__(self, session: Session, options: Options, base: Base, data: LabelledData) -> None:
        super().__init__(session, options, base)
        self.data = data
        self.task = data.task
        self.tuning_flags = tuning_flags(options)

    def read_data(self) -> str:
        classes = hashlib.sha256(repr(self.session.classes).encode()).hexdigest() if self.session.classes else ""
        return self.data.digest() + classes

    def choices(self) -> Json:
        names = ["freeze", "truncate", *TUNING_OPTIONS]
        if self.base.settings.task:
            names.append("new_task")
        return {"task": self.task.settings.task} | {name: getattr(self.options, name) for name in names}

    def new_checkpoint(self, network: Network, record: Record) -> Checkpoint:
        record.published = self.base.record.published
        record.reads_text = self.base.reads_text
        return replace(self.task.checkpoint, network=network, record=record, report=None, statistics={})

    def chance(self, outputs: object, valid: Examples) -> Scores:
        chance = self.task.chance(outputs, self.data.examples.take(self.data.train), valid)
        if chance is None:
            return {}
        return {"chance": chance.name, f"chance_{self.task.measure}": chance.score, "beats_chance": chance.beaten}

    def labelled_rows(self) -> dict[str, Tensor]:
        """For the model's statistics: the codes of the rows that it has had labels for."""
        codes = torch.from_numpy(row_codes(map(self.task.split_key, self.data.examples.rows)))
        earlier = self.base.statistics.get("labelled", codes) if self.data.adds else codes
        return {"labelled": torch.cat([earlier, codes]).unique()}
