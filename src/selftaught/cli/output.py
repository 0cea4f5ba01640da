"""Streaming results to a file, and facts to the terminal."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from .. import api
from ..console import printable, progress, say
from ..errors import UserError
from .flags import MACHINE, READING, take


def show(text: str) -> None:
    print(printable(text), flush=True)


def load_briefly(model: str, options: dict[str, Any], tokens: float = 0) -> Any:
    """Loads a model for one job of about this many tokens. A small one runs in plain fp32."""
    loaded = api.load(model, **take(options, *MACHINE))
    weights = sum(one.numel() for name, one in loaded.network.body.named_parameters() if "embeddings" not in name)
    loaded.runtime.fit_to_job(2 * weights * tokens)
    return loaded


def refuse_unsuitable(verb: Callable[..., Any], options: dict[str, Any], name: str) -> None:
    if unsuited := options.keys() - inspect.signature(verb).parameters.keys() - set(READING):
        raise UserError(f"--{min(unsuited).replace('_', '-')} does not apply to {name}. Leave it out.")


@dataclass(frozen=True)
class RowVerb:
    name: str
    method: str  # rows → the columns to write
    batch: int = 4096  # rows
    passes: int = 1  # how many times, in effect, the network reads each token
    bare: bool = False  # lines of text in, lines of text out


PREDICT, EMBED = RowVerb("predict", "predict_columns"), RowVerb("embed", "embed_columns")
WORDS = RowVerb("embed", "word_columns", batch=256)
TRANSLATE = RowVerb("translate", "translate_columns", batch=512, passes=40, bare=True)


def row_by_row(name: str, verb: RowVerb, data: list[Path], out: Path | None, options: dict[str, Any]) -> None:
    """Runs a verb over a table of any size, a batch at a time."""
    from ..data.reading import read
    from ..data.table import ReadOptions, counted
    from ..data.writing import open_writer

    table = read(data, ReadOptions(**take(options, *READING)))
    if not len(table):
        raise UserError(f"{table.name} has no rows.")
    with (
        open_writer(out, table, bare=verb.bare and table.plain, **take(options, "overwrite")) as writer,
        progress("Working") as update,
    ):
        from ..models.inputs import announce

        sample = next(table.strings(table.columns, 256))
        tokens = len(table) * sum(len("".join(row)) / 3 + 2 for row in sample) / len(sample)
        model = load_briefly(name, options, tokens * verb.passes)
        getattr(model, verb.name)  # a model that it does not suit says which verbs do
        if not hasattr(model, verb.method):
            raise UserError(f"--words needs a model of text, and {name} is {model.noun}.")
        run, done = getattr(model, verb.method), 0
        reader = model.reader(verb.name, table, **take(options, "text", "ignore"))
        announce(table, **{reader.role: reader.columns})
        for batch in table.batches(verb.batch):
            results, done = run(reader.rows(batch), **options), done + len(batch[table.columns[0]])
            if (owners := results.pop("_row", None)) is not None:  # several lines for each row
                batch = {column: [cells[row] for row in owners] for column, cells in batch.items()}
            writer.write(batch, results)
            update(done / len(table), f"{done:,} rows")
    if out is not None:
        say(f"Wrote {counted(done, 'row')} to {out}")


def continuations(
    generate: Callable[..., Any], prompt: str, count: int, out: Path | None, options: dict[str, Any]
) -> None:
    """A terminal gets the prompt too, and one text as it is written. A pipe or a file gets only what is new."""
    from ..data.reading import read
    from ..data.writing import open_writer

    if out is not None:
        table = read({"prompt": [prompt] * count})
        with open_writer(out, table) as writer:
            writer.write({"prompt": [prompt] * count}, {"continuation": generate([prompt] * count, **options)})
        return
    streamed = count == 1 and options.get("beam", 1) == 1
    texts = (
        [generate(prompt, stream=True, **options)]
        if streamed
        else [[one] for one in generate([prompt] * count, **options)]
    )
    for number, pieces in enumerate(texts):
        opening = "\n" * bool(number) + (prompt if sys.stdout.isatty() and not options.get("chat") else "")
        for piece in chain([opening], pieces, ["\n"]):
            print(printable(piece) if sys.stdout.isatty() else piece, end="", flush=True)


def machine(options: dict[str, Any]) -> dict[str, Any]:
    from ..ops.runtime import Runtime

    return Runtime(**options).describe()


def abridged(facts: dict[str, Any]) -> dict[str, Any]:
    """Without what only a program would read; --json has it all."""
    left_out = ("request", "plan", "curve", "done", "next_validation", "baseline", "settings")
    return {
        name: abridged(value) if isinstance(value, dict) else value
        for name, value in facts.items()
        if (name not in left_out or isinstance(value, str)) and value not in (None, (), "")
    }


def _value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_value, value))
    if isinstance(value, float):
        return f"{value:.4g}" if value < 1000 else f"{value:,.0f}"
    return f"{value:,}" if type(value) is int else str(value)


def outline(facts: dict[str, Any], indent: str = "") -> str:
    return "\n".join(
        f"{indent}{name}:\n{outline(value, indent + '  ')}"
        if isinstance(value, dict)
        else f"{indent}{name}: {_value(value)}"
        for name, value in facts.items()
    )
