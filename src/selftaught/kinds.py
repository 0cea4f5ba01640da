"""The one table of kinds, tasks and verbs. Classes are named, not imported, so that a command loads only its own."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any


@dataclass(frozen=True)
class Kind:
    """What `train` can make."""

    title: str
    summary: str
    model: str  # a class, or a function that picks one, called with (checkpoint, runtime, name)
    trainer: str  # the same, called with (session, options, base)
    options: tuple[str, ...]  # the fields of `Options` that suit it
    next_command: str  # suggested after training, with {} for the folder
    takes_text: bool = True  # whether --text names its columns


@dataclass(frozen=True)
class TaskKind:
    """What `finetune` can teach."""

    kind: str  # of the model that results, as stored
    task: str
    choosable: bool = True  # by --task


_EXPERT = ("lr", "batch_size", "layers", "width", "dropout")
_TEXT = ("size", "recipe", "vocab_size", "lines", *_EXPERT)
_LATENT = ("size", "code_size", "image_size", *_EXPERT)

KINDS = {
    "bert": Kind(
        "BERT",
        "An encoder, by masked language modelling: for vectors and fine-tuning.",
        "models.bert:Bert",
        "trainers.text.bert:BertTrainer",
        (*_TEXT, "heads", "nsp"),
        "finetune {} LABELLED.csv --out DIR",
    ),
    "gpt": Kind(
        "GPT",
        "A causal language model: for writing text.",
        "models.gpt:Gpt",
        "trainers.text.gpt:GptTrainer",
        (*_TEXT, "heads"),
        "generate {} PROMPT",
    ),
    "elmo": Kind(
        "ELMo",
        "A bidirectional LSTM language model: for words' vectors in context.",
        "models.elmo:Elmo",
        "trainers.text.elmo:ElmoTrainer",
        _TEXT,
        "embed {} NEW.txt --words --out words.jsonl",
    ),
    "translator": Kind(
        "Translator",
        "An encoder-decoder Transformer, from pairs of texts.",
        "models.translator:Translator",
        "trainers.text.translator:TranslatorTrainer",
        (*_TEXT, "heads", "source", "target", "prefix"),
        "translate {} NEW.txt",
        takes_text=False,
    ),
    "autoencoder": Kind(
        "Autoencoder",
        "Codes, reconstructions and anomalies, for a table or images.",
        "models.tabular:autoencoder_for",
        "trainers.latent.autoencoder:trainer_for",
        (*_LATENT, "variant", "categorical", "label"),
        "anomalies {} DATA --out anomalies.csv",
        takes_text=False,
    ),
    "vae": Kind(
        "VAE",
        "A variational autoencoder, which also makes new rows or images.",
        "models.tabular:vae_for",
        "trainers.latent.vae:trainer_for",
        (*_LATENT, "recipe", "categorical", "label"),
        "generate {} -n 16 --out samples.png",
        takes_text=False,
    ),
    "gan": Kind(
        "GAN",
        "A generative adversarial network: for new images.",
        "models.gan:Gan",
        "trainers.latent.gan:trainer_for",
        (*_LATENT, "recipe"),
        "generate {} -n 16 --out samples.png",
        takes_text=False,
    ),
}

TASKS = {
    "classify": TaskKind("classifier", "models.tasks.classify:Classify"),
    "multilabel": TaskKind("classifier", "models.tasks.classify:MultiLabel", choosable=False),
    "regress": TaskKind("regressor", "models.tasks.regress:Regress"),
    "tag": TaskKind("tagger", "models.tasks.tag:Tag"),
    "answer": TaskKind("answerer", "models.tasks.answer:Answer"),
    "similarity": TaskKind("similarity", "models.tasks.similarity:Similarity"),
}

# A model that lacks one of these says which it has.
VERBS = (
    "predict",
    "predict_proba",
    "suggest",
    "embed",
    "fill",
    "follows",
    "generate",
    "translate",
    "reconstruct",
    "anomalies",
    "evaluate",
    "attention",
    "map",
    "tokenize",
)


def resolve(name: str) -> Any:
    """The class or function that an entry names."""
    return resolve_name(f"{__package__}.{name}")
