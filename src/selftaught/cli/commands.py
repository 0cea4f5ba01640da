"""The verbs. Each is a thin layer over the library."""

import json
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from .. import api
from ..console import log
from ..kinds import KINDS
from . import output, pages, rows, samples
from .flags import DATA, MACHINE, READING, TRAINING, flags, take

app = typer.Typer(
    help="Learn from unlabelled data, then put what was learned to work.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,  # plain help starts several times sooner
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        output.show(f"selftaught {version('selftaught')}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


Model = Annotated[str, typer.Argument(metavar="MODEL", help="A model folder, or a name on the Hugging Face hub.")]
Data = Annotated[list[Path], typer.Argument(metavar="DATA...", help="Files, folders, or - for standard input.")]
Text = Annotated[str, typer.Argument(metavar="TEXT")]
Folder = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the model.")]
Result = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help=".csv .tsv .xlsx .jsonl .parquet .npy or .txt; for images .png, .npy or a folder"
    ),
]
PageFile = Annotated[Path | None, typer.Option(metavar="FILE", help="An .html file.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
SAMPLES = ("interpolate", "nearest", "overwrite")  # for images and rows
KIND_OPTIONS = [option for kind in KINDS.values() for option in kind.options]


class TrainCommand(TyperCommand):
    """`train KIND --help` shows only that kind's flags."""

    def parse_args(self, context: Any, arguments: list[str]) -> list[str]:
        kind = next((KINDS[argument] for argument in arguments if argument in KINDS), None)
        if kind is not None:
            self.help = kind.summary
            unsuited = set(KIND_OPTIONS) - set(kind.options)
            if not kind.takes_text:
                unsuited.add("text")
            for parameter in self.params:
                parameter.hidden = parameter.name in unsuited  # type: ignore[attr-defined]
        return super().parse_args(context, arguments)


@app.command(cls=TrainCommand)
@flags(*TRAINING, "from_", *KIND_OPTIONS, *DATA, *MACHINE)
def train(
    kind: Annotated[str, typer.Argument(metavar="KIND", help=", ".join(KINDS))], data: Data, out: Folder, **options: Any
) -> None:
    """Train a model on text, pairs of texts, a table or images. `train KIND --help` shows one kind's flags."""
    model = api.train(kind, data, out, **options)
    command = KINDS[kind].next_command
    if getattr(model, "of_table", False):
        command = command.replace(".png", ".csv")
    log.info("Next: selftaught " + command.format(shlex.quote(str(out))))


@app.command()
@flags("recheck", "label", "seed", "overwrite", *DATA, *MACHINE)
def suggest(
    model: Model,
    data: Data,
    count: Annotated[
        int | None, typer.Option("-n", metavar="N", min=1, help="How many rows: by default 100, or all to recheck.")
    ] = None,
    out: Result = None,
    **options: Any,
) -> None:
    """Choose the rows most worth labelling or, with --recheck, the labels most likely to be wrong."""
    rows.write_suggestions(model, data, count, out, options)


@app.command()
@flags(
    "unlabelled",
    "classes",
    "label",
    "task",
    "label_sep",
    "freeze",
    "new_task",
    "truncate",
    "lr",
    "batch_size",
    *TRAINING,
    *DATA,
    *MACHINE,
)
def finetune(
    model: Model,
    out: Folder,
    data: Annotated[
        list[Path] | None, typer.Argument(metavar="DATA...", help="Labelled rows. With --classes there need be none.")
    ] = None,
    **options: Any,
) -> None:
    """Teach a pretrained model a task from labelled rows."""
    api.finetune(model, data or None, out, **options)
    log.info(f"Next: selftaught predict {shlex.quote(str(out))} NEW.csv --out answers.csv")


@app.command()
@flags("top", "truncate", "overwrite", *DATA, *MACHINE)
def predict(model: Model, data: Data, out: Result = None, **options: Any) -> None:
    """A fine-tuned model's answer for each row, with probabilities."""
    rows.write(model, "predict", data, out, options)


@app.command()
@flags("words", "truncate", "overwrite", *DATA, *MACHINE)
def embed(model: Model, data: Data, out: Result = None, **options: Any) -> None:
    """Write a vector for each row."""
    if options.pop("words", False):
        rows.write_words(model, data, out, options)
    else:
        rows.write(model, "embed", data, out, options)


@app.command()
@flags("label", "truncate", "source", "target", "beam", "prefix", "draws", "quality", *DATA, *MACHINE)
def evaluate(model: Model, data: Data, as_json: Json = False, **options: Any) -> None:
    """Score a model on new data."""
    loaded = output.load(model, options)
    output.refuse_unsuitable(loaded.evaluate, options, loaded.name)
    scores = loaded.evaluate(data, **options)
    output.show(json.dumps(scores) if as_json else output.outline(scores))


@app.command()
@flags("max_tokens", "temperature", "top_k", "top_p", "beam", "seed", "chat", *SAMPLES, *MACHINE)
def generate(
    model: Model,
    prompt: Annotated[
        str, typer.Argument(metavar="[PROMPT]", help="The start of the text, or - for standard input.")
    ] = "",
    count: Annotated[
        int | None,
        typer.Option("-n", metavar="N", min=1, max=10**6, help="How many: by default 1 text, or 16 images or rows."),
    ] = None,
    out: Result = None,
    **options: Any,
) -> None:
    """Continue a text, or make new images or rows."""
    loaded = output.load(model, options)
    if not loaded.checkpoint.reads_text:
        samples.images_or_rows(loaded, prompt, count or 16, out, options)
    else:
        samples.continuations(loaded, prompt, count or 1, out, options)


@app.command()
@flags("overwrite", "ignore", *READING, *MACHINE)
def reconstruct(model: Model, data: Data, out: Result = None, **options: Any) -> None:
    """Remove noise from images, or fill in a table's missing values."""
    rows.write_reconstructions(model, data, out, options)


@app.command()
@flags("flag_rate", "overwrite", "ignore", *READING, *MACHINE)
def anomalies(model: Model, data: Data, out: Result = None, **options: Any) -> None:
    """Score how unusual each row or image is, and say why."""
    rows.write(model, "anomalies", data, out, options)


@app.command()
@flags("source", "beam", "prefix", "max_tokens", "overwrite", *DATA, *MACHINE)
def translate(model: Model, data: Data, out: Result = None, **options: Any) -> None:
    """Translate each line or row."""
    # A search reads each token some 40 times over, in effect.
    rows.write(model, "translate", data, out, options, batch_rows=512, passes=40, lines_for_lines=True)


@app.command()
@flags("prefix", *MACHINE)
def attention(model: Model, text: Text, out: PageFile = None, **options: Any) -> None:
    """Show every layer's and head's attention on a text. --out FILE.npy or .npz writes the weights."""
    pages.check(out, (".html", ".npy", ".npz"))
    loaded = output.load_briefly(model, options)
    output.refuse_unsuitable(loaded.attention, options, loaded.name)
    pages.write(loaded.attention(output.text_argument(text), **options), out, "attention.html")


@app.command("map")
@flags("label", "seed", *DATA, *MACHINE)
def map_(model: Model, data: Data, out: PageFile = None, **options: Any) -> None:
    """Show the rows' vectors in two dimensions, coloured by --label."""
    pages.check(out, (".html",))
    pages.write(output.load(model, options).map(data, **options), out, "map.html")


@app.command()
@flags("overwrite", "kernels")
def export(
    model: Model,
    out: Folder,
    format: Annotated[str, typer.Option(metavar="hf|onnx", help="For transformers, or for ONNX Runtime.")] = "hf",
    **options: Any,
) -> None:
    """Write a model for other tools."""
    api.load(model, device="cpu", **take(options, "kernels")).export(out, format, **options)


@app.command()
@flags("top_k", *MACHINE)
def fill(model: Model, text: Text, **options: Any) -> None:
    """Guess each [MASK] in a text."""
    for number, guesses in enumerate(output.load_briefly(model, options).fill(text, **options), 1):
        output.show(f"[MASK] {number}: " + ", ".join(f"{word} {probability:.1%}" for word, probability in guesses))


@app.command()
@flags(*MACHINE)
def follows(model: Model, first: Text, second: Text, **options: Any) -> None:
    """The probability that the second text comes right after the first."""
    output.show(f"{output.load_briefly(model, options).follows(first, second):.6f}")


@app.command()
@flags(*MACHINE)
def tokenize(model: Model, text: Text, **options: Any) -> None:
    """Show a text's subwords and their ids."""
    for piece, index in api.load(model, **options).tokenize(text):
        output.show(f"{index:>6}  {json.dumps(piece, ensure_ascii=False)}")


@app.command()
@flags(*MACHINE)
def info(
    model: Annotated[str | None, typer.Argument(metavar="[MODEL]")] = None, as_json: Json = False, **options: Any
) -> None:
    """Describe a model or, without one, this machine's fast paths."""
    facts = output.machine(options) if model is None else api.load(model, **options).info()
    output.show(json.dumps(facts) if as_json else output.outline(output.abridged(facts)))
