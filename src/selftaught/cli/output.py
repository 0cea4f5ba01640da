"""What the commands share: loading a model for one job, and printing facts."""

import inspect
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from .. import api
from ..console import printable
from ..errors import UserError
from ..options import flag
from ..training.record import Json
from .flags import MACHINE, READING, Flags, take

if TYPE_CHECKING:
    from ..models.any_model import AnyModel


def show(text: str) -> None:
    print(printable(text), flush=True)


def text_argument(text: str) -> str:
    """The text itself or, for "-", standard input."""
    try:
        return sys.stdin.read().removesuffix("\n") if text == "-" else text
    except UnicodeError:
        raise UserError("Standard input is not UTF-8. Convert it first.") from None


def load(model: str, options: Flags) -> AnyModel:
    """Takes the flags that are for the machine out of `options`."""
    return api.load(model, **take(options, *MACHINE))


def load_briefly(name: str, options: Flags, sample: Sequence[str] = (), times: float = 0) -> AnyModel:
    """Loads a model for one job, of this many `times` the sample. A small one runs in plain fp32."""
    model = load(name, options)
    if model.checkpoint.reads_text:
        layers = model.checkpoint.network.body.named_children()
        weights = sum(weight.numel() for name, layer in layers if name != "embeddings" for weight in layer.parameters())
        tokens = sum(len(ids) + 2 for ids in model.tokenizer.encode(sample)) if sample else 0
        model.runtime.fit_to_job(2 * weights * tokens * times)
    return model


def refuse_unsuitable(verb: Callable[..., object], options: Flags, name: str) -> None:
    if unsuited := options.keys() - inspect.signature(verb).parameters.keys() - set(READING):
        raise UserError(f"{flag(min(unsuited))} does not apply to {name}. Leave it out.")


def machine(options: Flags) -> Json:
    from ..ops.runtime import Runtime

    return Runtime(**options).describe()


def abridged(facts: Json) -> Json:
    """Without what only a program would read; --json has it all."""
    left_out = (
        "request",
        "plan",
        "curve",
        "trace",
        "done",
        "next_validation",
        "baseline",
        "settings",
        "published",
        "adds",
        "reads_text",
        "classes",
    )
    return {
        name: abridged(value) if isinstance(value, dict) else value
        for name, value in facts.items()
        if (name not in left_out or isinstance(value, str)) and value not in (None, (), [], "")
    }


def _value(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_value, value))
    if isinstance(value, float):
        return f"{value:.4g}" if value < 1000 else f"{value:,.0f}"
    return f"{value:,}" if type(value) is int else str(value)


def _table(rows: dict[str, Json], indent: str) -> list[str]:
    """A line of numbers for each name. The name comes last, where its width cannot disturb the columns."""
    header = "".join(f"{column:>10}" for column in next(iter(rows.values()), ()))
    numbers = (
        "".join(f"{number:10,}" if type(number) is int else f"{number:10.3f}" for number in row.values())
        for row in rows.values()
    )
    return [indent + header, *(f"{indent}{line}  {name}" for line, name in zip(numbers, rows, strict=True))]


def outline(facts: Json, indent: str = "") -> str:
    lines = []
    for name, value in facts.items():
        if name == "classes":
            lines += [f"{indent}{name}:", *_table(value, indent + "  ")]
        elif isinstance(value, dict):
            lines += [f"{indent}{name}:", outline(value, indent + "  ")]
        else:
            lines.append(f"{indent}{name}: {_value(value)}")
    return "\n".join(lines)
