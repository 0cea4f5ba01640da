"""Small data for tests: the demo's made-up reviews, and tiny random checkpoints in the published format."""

import datetime
import json
import random
import re
import runpy
import string
from pathlib import Path

import numpy as np
import pytest
import torch

ROOT = Path(__file__).parent.parent
EXAMPLE = runpy.run_path(str(ROOT / "examples" / "reviews.py"))
reviews = EXAMPLE["reviews"]
KOREAN_WORDS = tuple(re.findall("[가-힣]+", str(EXAMPLE["KOREAN"])))
VOCABULARY = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *string.ascii_lowercase, *".,!"]
VOCABULARY += [f"##{letter}" for letter in string.ascii_lowercase]


def texts(count, seed=1):
    return [text for text, _ in reviews(count, seed)]


def labelled(count, seed=2):
    return [{"review": text, "mood": mood} for text, mood in reviews(count, seed)]


def weights(model):
    return {name: tensor.detach().cpu() for name, tensor in model.network.named_parameters()}


def scrambled(module, spread=0.2):
    """Every parameter random, norms and biases included, so that a mix-up of any two shows."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(torch.randn_like(parameter) * spread)
    return module.eval()


def publish(folder, class_name, **options):
    """Saves a tiny random `transformers` encoder with a vocabulary of letters, and returns it."""
    import transformers

    kind = getattr(transformers, class_name)
    sizes = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4}
    sizes["hidden_dim" if "Distil" in class_name else "intermediate_size"] = 40
    ids = {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2, "cls_token_id": 0, "sep_token_id": 2}
    config = kind.config_class(vocab_size=len(VOCABULARY), max_position_embeddings=66, **sizes | ids | options)
    model = scrambled(kind(config))
    model.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY))
    return model


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def from_hub(name, **options):
    import selftaught

    try:
        return selftaught.load(name, **options)
    except selftaught.UserError as error:
        if "the hub" not in str(error):
            raise
        pytest.skip(str(error))


DIGITS = {"one": "하나", "two": "둘", "three": "셋", "four": "넷", "five": "다섯", "six": "여섯"}


def pairs(count, seed=0):
    """A small language to translate: number words, into Korean and into reverse order."""
    chance = random.Random(seed)
    numbers = [chance.sample(list(DIGITS), chance.randint(2, 5)) for _ in range(count)]
    return [{"en": f"Say {' '.join(one)}.", "ko": " ".join(map(DIGITS.get, reversed(one))) + "."} for one in numbers]


def shop(count, seed=0):
    """Sales, whose price follows from the item."""
    chance, prices = random.Random(seed), {"mug": 10, "lamp": 45, "tent": 120}
    return [
        {
            "id": f"S{seed}-{number}",
            "item": (item := chance.choice(list(prices))),
            "price": round(prices[item] * chance.uniform(0.9, 1.1), 2),
            "count": chance.randint(1, 4),
            "day": datetime.date(2024, 1, 1) + datetime.timedelta(chance.randrange(300)),
        }
        for number in range(count)
    ]


def shapes(count, seed=0):
    """A soft upright or level bar, somewhere in 14 × 14 pixels."""
    generator = np.random.default_rng(seed)
    labels, centres = generator.integers(2, size=count), generator.uniform(3, 10, (2, count, 1, 1))
    spreads = np.where(labels == np.arange(2)[:, None], 1.0, 3.5)[..., None, None]
    distances = np.square((np.indices((14, 14))[:, None] - centres) / spreads).sum(0)
    return {"images": (255 / (1 + np.exp(np.minimum(3 * (distances - 1.5), 30)))).astype(np.uint8), "labels": labels}
