"""How long to train."""

import math
import time
from dataclasses import dataclass, field

from ..errors import UserError


@dataclass(frozen=True)
class Budget:
    """At most one of the three is given. Minutes count from `started`, so they cover the whole command."""

    minutes: float | None = None
    steps: int | None = None
    epochs: float | None = None
    started: float = field(default_factory=time.monotonic, compare=False)

    def __post_init__(self) -> None:
        given = {name: value for name, value in self.limits.items() if value is not None}
        if len(given) > 1:
            raise UserError(f"Give only one of --{' and --'.join(given)}.")
        for name, value in given.items():
            if not 0 < value < math.inf:
                raise UserError(f"--{name} must be more than 0, not {value}.")
            object.__setattr__(self, name, math.ceil(value) if name == "steps" else float(value))  # not NumPy's

    @property
    def limits(self) -> dict[str, float | None]:
        return {"minutes": self.minutes, "steps": self.steps, "epochs": self.epochs}

    def __bool__(self) -> bool:
        return any(self.limits.values())

    def __str__(self) -> str:
        name, value = next((name, value) for name, value in self.limits.items() if value)
        return f"{value:,g} {name.removesuffix('s') if value == 1 else name}"

    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def total_steps(self, steps_per_epoch: int) -> int | None:
        return self.steps or (math.ceil(self.epochs * steps_per_epoch) if self.epochs else None)
