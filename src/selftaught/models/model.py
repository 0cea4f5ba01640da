"""What every model offers, whatever its kind."""

import threading
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

import numpy as np
import torch
import xxhash
from torch import nn

from ..checkpoints.checkpoint import Checkpoint
from ..checkpoints.run import open_run
from ..console import log
from ..data.text.tokenizer import Tokenizer
from ..errors import UserError
from ..kinds import VERBS
from ..nn import Head, Network, Transformer
from ..ops.runtime import Runtime
from ..ops.swap import swap_in
from ..options import Place, documented
from ..reports.page import Page
from ..training.record import Json


class UnsuitableVerb(UserError, AttributeError):
    """Also an AttributeError, so that `hasattr(model, verb)` answers rightly."""


def prepared[Module: nn.Module](part: Module, runtime: Runtime, weight_only: bool = False) -> Module:
    """A Transformer or a head with its weights packed. Other networks need tensors between their ops."""
    if isinstance(part, Transformer | Head):
        return runtime.for_inference(part, weight_only, float32_output=isinstance(part, Head))
    return runtime.for_training(part.eval(), float32_output=True)  # a recurrence compounds bf16's rounding


@torch.no_grad()
def head_features(head: Head, vectors: np.ndarray) -> np.ndarray:
    """(units, width) → what the head's last layer sees"""
    return head.features(torch.from_numpy(vectors).to(head.output.weight.device)).cpu().numpy()


def _fingerprint(part: nn.Module) -> int:
    """Of the weights themselves: PyTorch's version counters miss a change made through `.data`."""
    digest = xxhash.xxh3_64()
    for parameter in part.parameters():
        digest.update(parameter.detach().contiguous().numpy().data)
    return digest.intdigest()


class Model:
    """A model may be called from several threads at once."""

    noun: ClassVar[str]

    def __init__(self, checkpoint: Checkpoint, runtime: Runtime, name: str) -> None:
        self.checkpoint = checkpoint
        self.runtime = runtime
        self.name = name
        self._network = checkpoint.network
        if not checkpoint.reads_text:
            runtime.keep_to_torch()
        self._ready: dict[nn.Module, tuple[int | None, Any]] = {}  # each part's fingerprint and prepared form
        self._exposed = False  # whether the user has had the network, and so may change its weights at any time
        self._lock = threading.Lock()
        self._noted: set[str] = set()

    def __reduce__(self) -> tuple[type[Self], tuple[Checkpoint, Runtime, str]]:
        return type(self), (self.checkpoint, self.runtime, self.name)  # packed weights are made again when needed

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    if not TYPE_CHECKING:  # or a type checker would accept any misspelled verb

        def __getattr__(self, name: str) -> NoReturn:
            if name in VERBS:
                raise self._unsuitable(name, f"it is {self.noun}")
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @property
    def network(self) -> Network:
        """The PyTorch module. Changes to its weights take effect, for which each later call reads them all."""
        with self._lock:
            if not self._exposed:
                self._exposed = True
                swap_in(self._network)
        return self._network

    @property
    def tokenizer(self) -> Tokenizer:
        if not self.checkpoint.reads_text:
            raise AttributeError("tokenizer")
        return self.checkpoint.tokenizer

    @property
    def kind(self) -> str:
        return self.checkpoint.kind

    @property
    def record(self) -> Json:
        """How the model was trained, and its scores on held-out data."""
        return self.checkpoint.record.to_json()

    @property
    def verbs(self) -> list[str]:
        """The methods that suit this model."""
        return [verb for verb in VERBS if hasattr(type(self), verb) and verb != "predict_proba"]

    @property
    def report(self) -> Page:
        """The page about its training, which a notebook shows in place."""
        if self.checkpoint.report is None:
            raise UserError(f"{self.name} has no report. One is made when a run with `out` finishes.")
        return Page(self.checkpoint.report)

    def info(self) -> Json:
        """The kind, size, verbs, config, settings and record, as plain values."""
        return {
            "kind": self.kind,
            "parameters": sum(parameter.numel() for parameter in self._network.parameters()),
            "verbs": self.verbs,
            "options": self.checkpoint.record.flags(),
            "config": asdict(self._network.body.config),
            "settings": asdict(self.checkpoint.settings),
            "record": self.record,
        }

    @documented
    def save(self, folder: Place, *, overwrite: bool = False) -> None:
        """Writes a model folder, which `load` opens."""
        with open_run(Path(folder), overwrite) as run:
            run.finish(self.checkpoint)

    def export(self, folder: Place, format: str = "hf", *, overwrite: bool = False) -> None:
        """For `transformers` and sentence-transformers ("hf"), or for ONNX Runtime ("onnx"), without the report.

        An earlier export in `folder` is replaced only with `overwrite`.
        """
        from .verbs.export import export

        export(self, Path(folder), format, overwrite)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # no verb changes a model, and scikit-learn copies its estimators' arguments for every fold

    def _prepared(self, part: nn.Module) -> Any:
        """A part of the network, made ready for inference when it is first needed, and again if it has changed."""
        with self._lock:
            fingerprint = None
            if self._exposed and self.runtime.kernels:
                fingerprint = _fingerprint(part)
                if any(module._forward_hooks or module._forward_pre_hooks for module in part.modules()):
                    self._note("hooks", "Hooks do not run on the kernels. Load the model with kernels=False.")
            if part not in self._ready or self._ready[part][0] != fingerprint:
                self._ready[part] = fingerprint, prepared(part, self.runtime, self._weight_only(part))
            return self._ready[part][1]

    def _note(self, topic: str, message: str) -> None:
        """Says something about a topic once, however many batches meet it."""
        if topic not in self._noted:
            self._noted.add(topic)
            log.warning(message)

    def _weight_only(self, part: nn.Module) -> bool:
        """Whether int8 is to leave its activations alone. A head's answer is a small difference of large numbers."""
        return isinstance(part, Head)

    def _unsuitable(self, verb: str, reason: str) -> UnsuitableVerb:
        untuned = verb.startswith("predict") and "predict" not in self.verbs
        remedy = " To predict, finetune it on labelled data first." if untuned else ""
        return UnsuitableVerb(
            f"`{verb}` does not suit {self.name}: {reason}. Its verbs are {', '.join(self.verbs)}.{remedy}"
        )
