"""Reading a checkpoint in the Hugging Face format, strictly."""

from pathlib import Path
from typing import Any

from tokenizers import normalizers

from ..data.tokenizer import Tokenizer
from ..errors import UserError
from . import elmo
from .checkpoint import TASK_KINDS, Checkpoint, Settings, mismatch
from .decoders import DECODERS
from .encoders import ENCODERS
from .family import Unsupported, require
from .hub import Files
from .vocabulary import load_tokenizer
from .weights import load_network

FAMILIES = ENCODERS | DECODERS
POOLINGS = {"mean": "mean", "mean_tokens": "mean", "cls": "first", "cls_token": "first"}
POOLINGS |= {"max": "max", "max_tokens": "max", "lasttoken": "last"}


def _sentence_settings(files: Files, tokenizer: Tokenizer) -> dict[str, Any]:
    """What a sentence-transformers model adds: its pooling, its window, a prompt, and unit length."""
    settings: dict[str, Any] = {}
    for module in files.json("modules.json"):
        kind = module["type"].rpartition(".")[2]
        if kind == "Pooling":
            options = files.json(f"{module['path']}/config.json")
            require(options, include_prompt=True)
            flags = [key.removeprefix("pooling_mode_") for key, on in options.items() if on is True and "_mode_" in key]
            modes = options.get("pooling_mode") or flags
            mode = modes if isinstance(modes, str) else "+".join(modes)
            if mode not in POOLINGS:
                raise Unsupported("pooling", mode)
            settings["pooling"] = POOLINGS[mode]
        elif kind == "Normalize":
            settings["normalize"] = True
        elif kind == "Transformer":
            options, extras = files.json("sentence_bert_config.json"), files.json("config_sentence_transformers.json")
            if options.get("max_seq_length"):
                settings["window"] = options["max_seq_length"]
            if options.get("do_lower_case"):
                steps = filter(None, [normalizers.Lowercase(), tokenizer.pipeline.normalizer])
                tokenizer.pipeline.normalizer = normalizers.Sequence(list(steps))
            if extras.get("default_prompt_name"):
                settings["prefix"] = extras["prompts"][extras["default_prompt_name"]]
        else:
            raise Unsupported("module", kind)
    return settings


def _decoder_settings(files: Files, config: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    given = config | {key: value for key, value in files.json("generation_config.json").items() if value is not None}
    stops = given["eos_token_id"] if isinstance(given["eos_token_id"], list) else [given["eos_token_id"]]
    starts = [given.get("decoder_start_token_id"), given.get("bos_token_id"), stops[0]]
    template = file.read_text("utf-8") if (file := files.path("chat_template.jinja")) else options.get("chat_template")
    if isinstance(template, list):
        template = {one["name"]: one["template"] for one in template}.get("default")
    start = next(token for token in starts if token is not None)
    if not all(0 <= token < config["vocab_size"] for token in (start, *stops)):
        raise mismatch(files.name, ["its start or end token is outside the vocabulary"])
    return {"start": start, "stops": tuple(stops), "chat_template": template}


def _task_settings(config: dict[str, Any], heads: set[str]) -> dict[str, Any]:
    names = config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}
    labels = tuple(str(names[str(index)]) for index in range(len(names)))
    if "span" in heads:
        return {"task": "answer"}
    if "tags" in heads:
        return {"task": "tag", "labels": labels}
    if "classes" not in heads:
        return {}
    settings = {"pooling": POOLINGS[config.get("classifier_pooling", "cls")], "normalize": False}
    if config.get("problem_type") == "multi_label_classification":
        return settings | {"task": "multilabel", "labels": labels, "abstains": True}
    if len(labels) == 1:
        return settings | {"task": "regress"}
    require(config, problem_type="single_label_classification")
    return settings | {"task": "classify", "labels": labels}


def _read(files: Files) -> Checkpoint:
    config, options = files.json("config.json"), files.json("tokenizer_config.json")
    if config.get("model_type") not in FAMILIES:
        raise UserError(
            f"{files.name} is a {config.get('model_type')!r} model. selftaught reads {', '.join(FAMILIES)}."
        )
    for name in config.get("architectures") or ():
        if name.endswith("ForMultipleChoice"):
            raise Unsupported("architectures", name)
    require(config, quantization_config=None)
    family, tokenizer = FAMILIES[config["model_type"]], load_tokenizer(files, options)
    network = load_network(family, config, files.tensors(), files.name)
    if tokenizer.size > network.body.config.vocab_size:
        raise mismatch(files.name, ["the tokenizer has more tokens than the embeddings"])
    settings: dict[str, Any] = {"window": options.get("model_max_length") or 1e9} | _sentence_settings(files, tokenizer)
    settings["window"] = int(min(settings["window"], network.body.config.max_length))
    if family.kind != "bert":
        settings |= _decoder_settings(files, config, options)
    settings |= _task_settings(config, set(network.heads))
    settings |= {
        name: tuple(one) if isinstance(one, list) else one for name, one in config.get("selftaught", {}).items()
    }
    kind = TASK_KINDS.get(settings.get("task", ""), family.kind)
    return Checkpoint(kind, network, tokenizer, Settings(**settings), {"base": files.name})


def read(name: str) -> Checkpoint:
    try:
        original = elmo.find_files(Path(name))
        return elmo.read(*original) if original else _read(Files(name))
    except Unsupported as error:
        raise UserError(f"{name} has {error}, which selftaught does not implement. Choose another model.") from None
    except UserError:
        raise
    except Exception as error:  # tokenizers raises plain Exception
        reason = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:200]}"
        raise UserError(f"{name} is damaged or incomplete ({reason}). Get a fresh copy.") from error
