"""Published tokenizers, in each of the forms that checkpoints ship them in."""

from typing import Any

import tokenizers
from tokenizers import AddedToken, Regex, decoders, models, normalizers, pre_tokenizers, processors
from tokenizers.implementations import BertWordPieceTokenizer

from ..data.tokenizer import Tokenizer
from ..errors import UserError
from .family import Unsupported
from .hub import Files

USUAL_ROLES = {"mask": ("[MASK]", "<mask>"), "pad": ("[PAD]", "<pad>"), "bos": (), "eos": ()}


def _marian(files: Files, name: str) -> tokenizers.Tokenizer:
    """One language's SentencePiece rules, numbered by the vocabulary that both languages share."""
    from sentencepiece import sentencepiece_model_pb2

    path, numbers = files.path(name), files.json("vocab.json")
    rules = sentencepiece_model_pb2.ModelProto.FromString(path.read_bytes() if path else b"")  # type: ignore[attr-defined]
    if rules.trainer_spec.model_type != rules.trainer_spec.UNIGRAM or not rules.pieces:
        raise Unsupported(name, "not a unigram model")
    scores = {piece.piece: piece.score for piece in rules.pieces}
    pieces = [(token, scores.get(token, -1e4)) for token in sorted(numbers, key=numbers.get)]
    pipeline = tokenizers.Tokenizer(models.Unigram(pieces, numbers["<unk>"], False))
    steps = [normalizers.Strip(), normalizers.Replace(Regex(" {2,}"), " ")]
    table = rules.normalizer_spec.precompiled_charsmap
    pipeline.normalizer = normalizers.Sequence([normalizers.Precompiled(table), *steps] if table else steps)
    pipeline.pre_tokenizer, pipeline.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    pipeline.post_processor = processors.TemplateProcessing("$A </s>", "$A $B </s>", [("</s>", numbers["</s>"])])
    languages = [token for token in numbers if token.startswith(">>") and token.endswith("<<")]
    pipeline.add_special_tokens([AddedToken(token) for token in ["</s>", "<unk>", "<pad>", *languages]])
    return pipeline


def load_tokenizer(files: Files, options: dict[str, Any]) -> Tokenizer:
    """`options` is the contents of tokenizer_config.json."""
    target = None
    if path := files.path("tokenizer.json"):
        pipeline = tokenizers.Tokenizer.from_file(str(path))
    elif path := files.path("vocab.txt"):
        if (
            "Bert" not in (name := options.get("tokenizer_class", "Bert")).replace("Electra", "Bert")
            or "Japanese" in name
        ):
            raise Unsupported("tokenizer_class", name)
        pipeline = tokenizers.Tokenizer.from_str(BertWordPieceTokenizer(str(path)).to_str())
    elif files.path("source.spm"):
        pipeline, target = (_marian(files, name) for name in ("source.spm", "target.spm"))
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
    return Tokenizer(pipeline, roles, target)
