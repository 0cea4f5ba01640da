"""The model folder: selftaught.json, model.safetensors and tokenizer.json."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tokenizers
from safetensors.torch import load_file, save_file
from torch import Tensor

from ..data.speller import Speller
from ..data.tokenizer import Tokenizer
from ..errors import UserError
from ..nn import BiLMConfig, HeadConfig, TransformerConfig
from .checkpoint import BODIES, Checkpoint, Settings, empty_network, fill_network

FORMAT = 1
MANIFEST, WEIGHTS, TOKENIZER = "selftaught.json", "model.safetensors", "tokenizer.json"


def snapshots(folder: Path) -> list[Path]:
    """The whole models that a run saved on its way, oldest first."""
    return sorted(folder.glob("checkpoint-" + "[0-9]" * 6 + "/" + MANIFEST))


def find_model(folder: Path) -> Path | None:
    """The finished model, or else the last that an interrupted run saved."""
    return next((file.parent for file in [folder / MANIFEST, *reversed(snapshots(folder))] if file.is_file()), None)


def save_tensors(tensors: dict[str, Tensor], file: Path, metadata: dict[str, str] | None = None) -> None:
    save_file({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, file, metadata)


def write(checkpoint: Checkpoint, folder: Path) -> None:
    network = checkpoint.network
    manifest = {
        "format": FORMAT,
        "kind": checkpoint.kind,
        "architecture": type(network.body).__name__,
        "config": asdict(network.body.config),
        "decoder": asdict(network.decoder.config) if network.decoder else None,
        "heads": {name: asdict(config) for name, config in network.head_configs.items()},
        "settings": asdict(checkpoint.settings),
        "special_tokens": checkpoint.tokenizer.roles,
        # Only where the target language has subword rules of its own (Marian).
        "target_tokenizer": target.to_str() if (target := checkpoint.tokenizer.target_pipeline) else None,
        "record": checkpoint.record,
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2, ensure_ascii=False) + "\n", "utf-8")
    (folder / TOKENIZER).write_text(checkpoint.tokenizer.pipeline.to_str(), "utf-8")
    save_tensors(dict(network.named_parameters()), folder / WEIGHTS)
    (folder / WEIGHTS).chmod((folder / MANIFEST).stat().st_mode)  # safetensors ignores the umask


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: _tuples(value) for name, value in fields.items()}


def read(folder: Path) -> Checkpoint:
    file = folder / MANIFEST
    try:
        manifest = json.loads(file.read_text("utf-8-sig"))
        if manifest["format"] > FORMAT:
            raise UserError(
                f"{folder} was saved by a newer selftaught (format {manifest['format']}). Upgrade to open it."
            )
        heads = {name: HeadConfig(**fields) for name, fields in manifest["heads"].items()}
        decoder = manifest["decoder"] and TransformerConfig(**_with_tuples(manifest["decoder"]))
        config = {body.__name__: config for config, body in BODIES.items()}[manifest["architecture"]]
        network = empty_network(config(**_with_tuples(manifest["config"])), heads, decoder)
        target = manifest["target_tokenizer"] and tokenizers.Tokenizer.from_str(manifest["target_tokenizer"])
        settings, roles = Settings(**_with_tuples(manifest["settings"])), manifest["special_tokens"]
        kind, record = manifest["kind"], manifest["record"]
        tokenizer = (Speller if config is BiLMConfig else Tokenizer)(
            tokenizers.Tokenizer.from_file(str(file := folder / TOKENIZER)), roles, target
        )
        tensors = load_file(file := folder / WEIGHTS)
    except UserError:
        raise
    except Exception as error:  # tokenizers raises plain Exception
        raise UserError(f"{file} is missing or damaged ({error}). Restore it, or train the model again.") from None
    return Checkpoint(kind, fill_network(network, tensors, str(folder)), tokenizer, settings, record)
