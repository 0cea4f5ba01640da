"""Reading a checkpoint in the Hugging Face format, strictly."""

import re
from typing import Any

import tokenizers
import torch
from tokenizers import normalizers
from tokenizers.implementations import BertWordPieceTokenizer
from torch import Tensor

from ..data.tokenizer import Tokenizer
from ..errors import UserError
from ..nn import Network
from .checkpoint import Checkpoint, Settings, empty_network, fill_network, mismatch
from .encoders import ENCODERS
from .family import Family, Unsupported, require
from .hub import Files

FAMILIES = ENCODERS
POOLINGS = {"mean": "mean", "mean_tokens": "mean", "cls": "first", "cls_token": "first"}
POOLINGS |= {"max": "max", "max_tokens": "max", "lasttoken": "last"}
USUAL_ROLES = {"mask": ("[MASK]", "<mask>"), "pad": ("[PAD]", "<pad>")}


def name_table(family: Family, network: Network) -> dict[str, list[str]]:
    """For each of our tensors, tied ones included, the published tensors that stack up to it."""
    layers = network.body.config.layers
    entries = {
        "body." + ours.format(n=n, last=layers - 1): theirs.format(n=n, next=n + 1)
        for ours, theirs in family.body.items()
        for n in range(layers)
    }
    entries |= {f"heads.{head}.{ours}": theirs for head in network.heads for ours, theirs in family.heads[head].items()}
    table = {}
    for name, _ in network.named_parameters(remove_duplicate=False):
        module, _, leaf = name.rpartition(".")
        table[name] = [entries[name]] if name in entries else [f"{one}.{leaf}" for one in entries[module].split()]
    return table


def _network(family: Family, config: dict[str, Any], stored: dict[str, Tensor], source: str) -> Network:
    stored = {
        name.removeprefix(family.prefix).replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias"): tensor
        for name, tensor in stored.items()
    }
    architecture = family.architecture(config)

    def present(head: str) -> bool:
        own = {name for part, name in family.heads[head].items() if part.startswith("output")}
        return any(name in own or name.rpartition(".")[0] in own for name in stored)

    network = empty_network(architecture.config, {h: architecture.heads[h] for h in family.heads if present(h)})
    table, used = name_table(family, network), set()
    tensors: dict[str, Tensor] = {}
    first_names = {id(parameter): name for name, parameter in network.named_parameters()}
    for name, parameter in network.named_parameters(remove_duplicate=False):
        theirs = table[name]
        if name.endswith("words.output.bias"):  # may be stored under the decoder's name, its own, or both
            aliases = [family.heads["words"]["output"] + ".bias", *theirs]
            used.update(aliases)
            theirs = [next((alias for alias in aliases if alias in stored), theirs[0])]
        if all(one in stored for one in theirs):
            used.update(theirs)
            tensor = stored[theirs[0]] if len(theirs) == 1 else torch.cat([stored[one] for one in theirs])
            earlier = tensors.setdefault(first_names[id(parameter)], tensor)
            if earlier is not tensor and not torch.equal(earlier, tensor):
                raise mismatch(source, [f"{theirs[0]} should be tied to the embeddings, but differs"])
    missing = [one for name in first_names.values() if name not in tensors for one in table[name] if one not in stored]
    unexpected = [name for name in stored if name not in used and not re.fullmatch(family.unused, name)]
    if missing or unexpected:
        raise mismatch(
            source, [f"{name} is missing" for name in missing] + [f"{name} is unexpected" for name in unexpected]
        )
    return fill_network(network, tensors, source)


def _tokenizer(files: Files, options: dict[str, Any]) -> Tokenizer:
    if path := files.path("tokenizer.json"):
        pipeline = tokenizers.Tokenizer.from_file(str(path))
    elif path := files.path("vocab.txt"):
        if (
            "Bert" not in (name := options.get("tokenizer_class", "Bert")).replace("Electra", "Bert")
            or "Japanese" in name
        ):
            raise Unsupported("tokenizer_class", name)
        pipeline = tokenizers.Tokenizer.from_str(BertWordPieceTokenizer(str(path)).to_str())
    else:
        raise UserError(f"{files.name} has no tokenizer.json or vocab.txt. Save its tokenizer beside it.")
    if isinstance(pipeline.normalizer, normalizers.BertNormalizer) and "do_lower_case" in options:
        pipeline.normalizer = normalizers.BertNormalizer(
            handle_chinese_chars=options.get("tokenize_chinese_chars", True),
            strip_accents=options.get("strip_accents"),
            lowercase=options["do_lower_case"],
        )
    roles = {}
    for role, usual in USUAL_ROLES.items():
        named = options.get(f"{role}_token")
        candidates = [named["content"] if isinstance(named, dict) else named, *usual]
        if found := [token for token in candidates if token and pipeline.token_to_id(token) is not None]:
            roles[role] = found[0]
    return Tokenizer(pipeline, roles)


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


def _read(files: Files) -> Checkpoint:
    config, options = files.json("config.json"), files.json("tokenizer_config.json")
    if config.get("model_type") not in FAMILIES:
        raise UserError(
            f"{files.name} is a {config.get('model_type')!r} model. selftaught reads {', '.join(FAMILIES)}."
        )
    for name in config.get("architectures") or ():
        if name.endswith(("ForTokenClassification", "ForQuestionAnswering", "ForMultipleChoice")):
            raise Unsupported("architectures", name)
    require(config, quantization_config=None)
    tokenizer = _tokenizer(files, options)
    network = _network(FAMILIES[config["model_type"]], config, files.tensors(), files.name)
    if tokenizer.size > network.body.config.vocab_size:
        raise mismatch(files.name, ["the tokenizer has more tokens than the embeddings"])
    settings: dict[str, Any] = {"window": options.get("model_max_length") or 1e9} | _sentence_settings(files, tokenizer)
    settings["window"] = int(min(settings["window"], network.body.config.max_length))
    if "classes" not in network.heads:
        return Checkpoint("bert", network, tokenizer, Settings(**settings), {"base": files.name})
    require(config, problem_type="single_label_classification")
    names = config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}
    if len(names) == 1:
        raise Unsupported("num_labels", 1)
    settings["labels"] = tuple(str(names[str(index)]) for index in range(len(names)))
    settings["pooling"] = POOLINGS[config.get("classifier_pooling", "cls")]
    return Checkpoint("classifier", network, tokenizer, Settings(**settings), {"base": files.name})


def read(name: str) -> Checkpoint:
    files = Files(name)
    try:
        return _read(files)
    except Unsupported as error:
        raise UserError(f"{name} has {error}, which selftaught does not implement. Choose another model.") from None
    except UserError:
        raise
    except Exception as error:  # tokenizers raises plain Exception
        reason = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:200]}"
        raise UserError(f"{name} is damaged or incomplete ({reason}). Get a fresh copy.") from error
