"""How a model was trained. It is saved with the model, and a resumed run goes on from it."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from ..options import flag
from .budget import Budget

if TYPE_CHECKING:
    from torch import Tensor

Json = dict[str, Any]
State = tuple[dict[str, "Tensor"], Json]  # of the loop: the optimisers' tensors, and the history
Scores = dict[str, Any]  # by the names under which `evaluate` gives them


@dataclass
class Plan:
    """The choices that may depend on this machine's speed. A resumed run keeps them."""

    budget: Budget = field(default_factory=Budget)
    share: float = 1.0  # of the data, that there is time to read
    # For a model of text:
    epochs: float = 0.0  # expected
    step_tokens: int = 0
    max_epochs: float | None = None  # where a budget in minutes ends early
    pairs: float = 0.0  # of tokens, to count for the first embeddings
    running: bool | None = None  # a GPT's text runs on from line to line
    condenses: bool = False  # a translator's targets are shorter than its sources, as summaries are
    # For fine-tuning:
    freeze: bool = False
    advance: bool = False  # the blocks that are not tuned run only once
    refit: bool = False  # the head is fitted again at the end, on the held-out rows too
    C: float | None = None  # the probe's inverse regularisation strength
    # What cross-validation chose for a classifier with few labels:
    method: str | None = None
    names: bool = False  # the classes' names count as labelled rows
    rounds: int | None = None  # of self-training, if it learns from a pool
    graph: bool = False  # pseudo-labels spread over neighbours


@dataclass
class History:
    """All that a resumed loop needs besides tensors."""

    steps: int = 0
    done: float = 0.0  # share of the schedule
    seconds: float = 0.0
    retries: int = 0  # since the last good step
    lr_scale: float = 1.0  # halved by a retry
    next_validation: int = 0
    loss: float | None = None  # a moving average
    curve: list[Json] = field(default_factory=list)  # a point for each validation
    trace: list[list[float]] = field(default_factory=list)  # the step and `loss`, at each hundredth of the run
    kept_step: int | None = None


@dataclass
class Record:
    """A published model's holds only its name, as `base`."""

    request: Json = field(default_factory=dict)  # each keyword that decides the result, and a digest of the data
    base: str | None = None  # the model that it started from
    published: bool = True  # it is a published model, or was fine-tuned from one
    adds: bool = False  # it was fine-tuned further on the task that it had
    reads_text: bool = True
    plan: Plan = field(default_factory=Plan)
    history: History | None = None
    epochs: float = 0.0
    before: Scores | None = None  # the base's, on the held-out data
    baseline: Scores = field(default_factory=dict)
    held_out: Scores | None = None
    warnings: list[str] = field(default_factory=list)
    selftaught: str | None = None  # its version
    data: str | None = None
    machine: str | None = None
    finished: bool = True

    def flags(self) -> str:
        """The recipe and the experts' options, where they were given, as on a command line."""
        names = ("recipe", "lr", "batch_size", "layers", "width", "heads", "dropout")
        given = {name: self.request.get(name) for name in names}
        return " ".join(f"{flag(name)} {value}" for name, value in given.items() if value not in (None, "fast"))

    def to_json(self) -> Json:
        if not self.request:
            return {"base": self.base}
        fields = asdict(self)
        fields["plan"]["budget"] = self.plan.budget.limits
        return fields
