"""The fixed strings by which things are stored. Reading and writing both go through these tables.

To store a new field, give it a default and list it here. A key never changes: when its field is renamed, list it
as `key=field`.
"""

from collections.abc import Hashable, Mapping
from typing import Any

from ..data.images.codec import ImageCodec
from ..data.tabular.codec import Column, ColumnCodec
from ..data.text.char_tokenizer import CharTokenizer
from ..data.text.tokenizer import Tokenizer
from ..nn import BiLMConfig, HeadConfig, TransformerConfig
from ..nn.convolutional import ConvolutionalConfig, GanConfig
from ..nn.dense import DenseConfig
from ..training.budget import Budget
from ..training.record import History, Json, Plan, Record
from .checkpoint import Codec, Settings

ARCHITECTURES: dict[str, type] = {
    "transformer": TransformerConfig,
    "bilm": BiLMConfig,
    "dense": DenseConfig,
    "convolutional": ConvolutionalConfig,
    "gan": GanConfig,
}
CODECS: dict[str, type[Codec]] = {
    "subwords": Tokenizer,
    "words": CharTokenizer,
    "columns": ColumnCodec,
    "images": ImageCodec,
}
KEYS: dict[type, str] = {
    TransformerConfig: """vocab_size width layers heads feed_forward max_length key_heads head_size scale_scores
        head_norm activation gated bias dropout norm_first embedding_norm norm_centred norm_bias norm_eps positions
        position_offset relative_buckets relative_reach segments embedding_scale embedding_width windows rotary_bases
        causal cross_attention""",
    BiLMConfig: """projection cells layers character_width filters activation highways cell_clip output_clip dropout
        max_length vocab_size""",
    DenseConfig: "levels code_size hidden bins sparse ensemble checker standard_prior",
    ConvolutionalConfig: """shape code_size filters clusters layers hidden folds variational bernoulli sparse
        standard_prior""",
    GanConfig: "shape code_size filters clusters layers dcgan",
    HeadConfig: "outputs activation norm bias dense_bias tied scale inputs",
    ColumnCodec: "columns left_out delimiter",
    Column: "name kind levels centre scale decimals edges spelling mode loose",
    ImageCodec: "height width channels stored black white",
    Settings: """window pooling normalize prefix task labels label_sep line tag_subwords endings tag_characters
        strict_tags outside_penalty abstains usual_scores text_columns hidden_columns label_column start stops
        chat_template""",
    Record: """request base published adds reads_text plan history epochs before baseline held_out warnings selftaught
        data machine finished""",
    Plan: """budget share epochs step_tokens max_epochs pairs running condenses freeze advance refit C method names
        rounds graph""",
    Budget: "minutes steps epochs",
    History: "steps done seconds retries lr_scale next_validation loss curve trace kept_step",
}
NESTED: dict[str, type] = {"columns": Column, "plan": Plan, "budget": Budget, "history": History}  # by key


def name_of(value: object, table: Mapping[str, type]) -> str:
    return {cls: name for name, cls in table.items()}[type(value)]


def fields_by_key(cls: type) -> dict[str, str]:
    entries = (entry.partition("=") for entry in KEYS[cls].split())
    return {key: field or key for key, _, field in entries}


def dump(value: object) -> Json:
    return {key: _dump_field(getattr(value, field)) for key, field in fields_by_key(type(value)).items()}


def load[Stored](cls: type[Stored], stored: Json) -> Stored:
    """A key that is missing takes its field's default. One that is not listed is an error."""
    fields = fields_by_key(cls)
    if unknown := stored.keys() - fields.keys():
        raise ValueError(f"it has the unknown key {min(unknown)!r}")
    frozen = issubclass(cls, Hashable)  # such a class holds tuples, not lists
    return cls(**{fields[key]: _load_field(value, NESTED.get(key), frozen) for key, value in stored.items()})


def _dump_field(value: object) -> object:
    if isinstance(value, tuple | list):
        return [_dump_field(item) for item in value]
    return dump(value) if type(value) in KEYS else value


def _load_field(value: Any, nested: type | None, frozen: bool) -> object:
    if isinstance(value, list) and frozen:
        return tuple(_load_field(item, nested, frozen) for item in value)
    return load(nested, value) if nested and value is not None else value
