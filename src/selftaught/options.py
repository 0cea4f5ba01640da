"""Every option, described once for both `help()` and --help. A keyword's flag is its name with hyphens."""

import inspect
import math
import os
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from .errors import UserError
from .kinds import KINDS, TASKS

Data = Any  # a path or several, a list of texts or of rows, a dict of columns, an array, or a data frame
Place = str | os.PathLike[str]
Columns = str | Sequence[str] | None


class ReadKeywords(TypedDict, total=False):
    """Overrides for what the reader otherwise works out from the file."""

    format: str | None
    encoding: str | None
    delimiter: str | None
    skip: int | None
    header: bool
    sheet: str | int | None
    decimal: str | None
    day_first: bool | None


class MachineKeywords(TypedDict, total=False):
    device: str
    threads: int | None
    precision: str
    kernels: bool


class RunKeywords(ReadKeywords, MachineKeywords, total=False):
    """What `train` and `finetune` share."""

    text: Columns
    ignore: Columns
    valid: Data
    seed: int
    resume: bool
    overwrite: bool


class Option(NamedTuple):
    type: Any  # on the command line
    placeholder: str | None
    help: str
    choices: tuple[str, ...] = ()


def _choice(choices: str, help: str) -> Option:
    return Option(str, choices, help, tuple(choices.split("|")))


OPTIONS = {
    "minutes": Option(float, "M", "End the whole command in about M minutes."),
    "steps": Option(int, "N", "Train for N steps."),
    "epochs": Option(float, "N", "Train for N passes over the data. With no budget, one is chosen and announced."),
    "valid": Option(list[Path], "FILE", "Score on this file, and hold nothing out of DATA. Twice for aligned files."),
    "seed": Option(int, "N", "The same seed gives the same text, or with --steps or --epochs the same weights."),
    "resume": Option(bool, None, "Go on with an interrupted run: repeat its command with this flag."),
    "size": _choice("tiny|small|base", "For text, by default chosen from the data and the budget."),
    "recipe": _choice("fast|paper", "fast learns soonest; paper is the original architecture and objective."),
    "lr": Option(
        float, "RATE", "The peak learning rate. Where a recipe has several, the others keep their ratio to it."
    ),
    "batch_size": Option(int, "N", "How many sequences, pairs, rows or images make one step."),
    "layers": Option(
        int, "N", "How many blocks or layers. By default it follows from --size or, for images, their size."
    ),
    "width": Option(int, "N", "The size of a hidden vector or, for images, the filters at the finest level."),
    "heads": Option(int, "N", "How many attention heads share the width."),
    "dropout": Option(float, "P", "The share of activations dropped in training. By default the recipe's."),
    "nsp": Option(bool, None, "Also learn next-sentence prediction. On by default in the paper recipe."),
    "lines": _choice("separate|running", "Whether each line of a text file stands alone. By default detected."),
    "vocab_size": Option(int, "N", "How many subwords to learn; 256 is plain bytes. By default chosen from the data."),
    "variant": _choice("plain|linear|denoising|sparse", "By default denoising for a table, else plain."),
    "code_size": Option(int, "N", "How many numbers a code has. By default chosen from the data."),
    "image_size": Option(int, "N", "The longer side in pixels. By default the images' own, up to 64."),
    "categorical": Option(list[str], "COL", "A column whose values are names, though they look like numbers."),
    "flag_rate": Option(float, "R", "Flag what scores higher than all but this share of usual rows. By default 0.01."),
    "interpolate": Option(bool, None, "Even steps between two samples: random, or for a VAE the ends of DATA."),
    "nearest": Option(Path, "DATA", "Put each sample above the closest of these images."),
    "draws": Option(int, "N", "Importance samples for a VAE's log-likelihood."),
    "quality": Option(bool, None, "--no-quality skips judging a VAE's samples, which downloads DINOv2."),
    "from_": Option(str, "MODEL", "Adapt this model to the data, in place of starting from nothing."),
    "task": _choice(
        "|".join(name for name, task in TASKS.items() if task.choosable), "Inferred where the labels make it plain."
    ),
    "unlabelled": Option(list[Path], "DATA", "A classifier also learns from these rows; may be repeated."),
    "classes": Option(Path, "FILE", "A class on each line, then optionally a tab and a description."),
    "top": Option(int, "N", "Give a classifier's N likeliest labels."),
    "recheck": Option(bool, None, "Give the labelled rows instead, the likeliest mistake first."),
    "label_sep": Option(str, "TEXT", "What stands between the labels of a row that has several."),
    "words": Option(bool, None, "A vector for each word, in its context."),
    "freeze": Option(bool, None, "Train only the head, on frozen vectors."),
    "new_task": Option(bool, None, "Drop what a fine-tuned MODEL predicts, and learn only these labels."),
    "truncate": Option(bool, None, "Read only the start of a text that is longer than the model's window."),
    "top_k": Option(int, "K", "How many of the likeliest tokens to consider."),
    "top_p": Option(float, "P", "Draw from the likeliest tokens that together hold this probability."),
    "temperature": Option(float, "T", "0 always takes the likeliest token; higher is more varied."),
    "max_tokens": Option(int, "N", "The most tokens to write for each prompt or sentence."),
    "beam": Option(int, "N", "How many candidates to follow at once."),
    "chat": Option(bool, None, "Put the prompt in the model's chat template, as the user's turn."),
    "prefix": Option(str, "TEXT", "Put before every source, such as T5's 'translate English to German: '."),
    "source": Option(str, "COL", "The column to translate from."),
    "target": Option(str, "COL", "The column of translations."),
    "text": Option(list[str], "COL", "The column of text; twice for pairs."),
    "label": Option(str, "COL", "The column of labels."),
    "ignore": Option(list[str], "COL", "A column to leave out; may be repeated."),
    "format": Option(
        str, "NAME", "txt, csv, tsv, jsonl, json, parquet, xlsx or conll, where the extension does not say."
    ),
    "encoding": Option(str, "NAME", "Such as cp949. By default detected."),
    "delimiter": Option(str, "CHAR", "One character, or tab. By default detected."),
    "skip": Option(int, "N", "Lines above the header."),
    "header": Option(bool, None, "Whether the first line names the columns. With --no-header it is data."),
    "sheet": Option(str, "NAME", "The sheet of a workbook, by name or number."),
    "decimal": Option(str, "point|comma", "The decimal mark. By default detected."),
    "day_first": Option(bool, None, "Whether 01/02/2024 is in February. By default detected."),
    "overwrite": Option(bool, None, "Allow --out to replace a model, an input file or a sheet with labels."),
    "device": Option(str, "NAME", "auto, cpu, cuda, …"),
    "threads": Option(int, "N", "By default, the cores that this process may use."),
    "kernels": Option(
        bool, None, "On by default. --no-kernels runs plain PyTorch, so that edits, hooks and debuggers work."
    ),
    "precision": Option(str, "auto|fp32|bf16|int8", "auto uses 16 bits where that is faster; int8 is faster still."),
}
# Arguments of the library that are not flags.
_ARGUMENTS = {
    "model": "A model folder, a Hugging Face folder or a name on its hub. To train from, also a loaded model.",
    "kind": "One of " + ", ".join(KINDS) + ".",
    "data": "A path or several, a list of texts or of rows, a dict of columns, an array, or a data frame.",
    "out": "The folder to save the model in. Without one, nothing is saved.",
    "text": "The text itself.",
    "first": "A text.",
    "second": "The text that may come after it.",
    "prompts": "The start of a text, or a list of them.",
    "stream": "Give one prompt's continuation piece by piece, as it is written.",
    "n": "How many.",
    "samples": "Images, as `generate` gives them.",
    "gaps_only": "Fill in only the missing values.",
    "folder": "Where to write it.",
}
MAX_LR = 100
# These decide a new model's shape, which --from keeps.
SHAPING = ("size", "vocab_size", "recipe", "code_size", "image_size", "categorical", "layers", "width", "heads")


def flag(keyword: str) -> str:
    return "--" + keyword.rstrip("_").replace("_", "-")


@dataclass(frozen=True)
class Options:
    """What a trainer was asked for. `OPTIONS` describes each field, and None leaves it to the trainer."""

    kind: str = ""  # for `train`
    size: str | None = None
    recipe: str = "fast"
    lr: float | None = None
    batch_size: int | None = None
    layers: int | None = None
    width: int | None = None
    heads: int | None = None
    dropout: float | None = None
    nsp: bool | None = None
    lines: str | None = None
    vocab_size: int | None = None
    source: str | None = None
    target: str | None = None
    prefix: str | None = None
    variant: str | None = None
    code_size: int | None = None
    image_size: int | None = None
    categorical: list[str] = field(default_factory=list)
    label: str | None = None
    task: str | None = None
    label_sep: str | None = None
    freeze: bool = False
    truncate: bool = False
    new_task: bool = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name == "kind" or (value is None and name != "recipe"):
                continue
            option = OPTIONS[name]
            if option.choices and value not in option.choices:
                raise UserError(f"{flag(name)} cannot be {value!r}. Choose from {', '.join(option.choices)}.")
            if option.type is int:
                if not (isinstance(value, Real) and 1 <= value < 2**63 and value % 1 == 0):  # type: ignore[operator]
                    raise UserError(f"{flag(name)} must be a whole number, 1 or more, not {value!r}.")
                object.__setattr__(self, name, math.floor(value))  # NumPy's integers cannot be saved as JSON
            elif option.type is float:
                if not isinstance(value, Real):
                    raise UserError(f"{flag(name)} must be a number, not {value!r}.")
                object.__setattr__(self, name, float(value))
        if self.lr is not None and not 0 < self.lr <= MAX_LR:
            raise UserError(f"--lr must be above 0 and at most {MAX_LR}, such as 0.001, not {self.lr}.")
        if self.dropout is not None and not 0 <= self.dropout < 1:
            raise UserError(f"--dropout must be at least 0 and under 1, not {self.dropout}.")

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Options:
        """From a function's arguments, of which some are not options."""
        return cls(**{name: value for name, value in arguments.items() if name in cls.__dataclass_fields__})

    def given(self) -> list[str]:
        """The names of those that ask for something."""
        defaults = vars(Options(self.kind))
        return [name for name, value in vars(self).items() if value != defaults[name] and value is not False]


def documented[Function: Callable[..., object]](function: Function) -> Function:
    """Adds a description of each argument to the docstring, the keywords of its `**` parameter included."""
    descriptions: dict[str, str] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind == parameter.VAR_KEYWORD:
            groups = RunKeywords, MachineKeywords, ReadKeywords
            group = next(group for group in groups if group.__name__ in str(parameter.annotation))
            descriptions |= {keyword: _help(keyword) for keyword in group.__annotations__}
        elif name != "self":
            is_option = name in OPTIONS and parameter.default is not parameter.empty
            descriptions[name] = _help(name) if is_option else _ARGUMENTS[name]
    lines = [inspect.cleandoc(function.__doc__ or ""), "", "Args:"]
    for name, description in descriptions.items():
        lines += textwrap.wrap(f"{name}: {description}", 100, initial_indent="    ", subsequent_indent="        ")
    function.__doc__ = "\n".join(lines)
    return function


def _help(keyword: str) -> str:
    option = OPTIONS[keyword]
    return f"{' or '.join(map(repr, option.choices))}. {option.help}" if option.choices else option.help
