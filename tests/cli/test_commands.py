import csv
import json
import subprocess
import sys

import numpy as np
import pytest
from samples import ROOT, labelled, pairs, texts


def write_csv(path, rows, encoding="utf-8", **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def test_the_demo_runs(tmp_path):
    demo = subprocess.run([sys.executable, ROOT / "examples/demo.py", tmp_path, "0.1"], capture_output=True, text=True)
    assert demo.returncode == 0, demo.stderr
    assert "Held-out accuracy" in demo.stderr and "Baseline accuracy" in demo.stderr
    assert len((tmp_path / "answers.csv").read_text("utf-8").splitlines()) == 8


def test_help_imports_nothing_heavy():
    code = "import sys, selftaught.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "numpy", "numba", "tokenizers", "sklearn"} & set(loaded)


def test_predictions_stand_beside_the_input_in_its_order(command, classifier, tmp_path):
    rows = [{"id": f"00{number}", "Review ": text} for number, text in enumerate(texts(30))]
    data = write_csv(tmp_path / "new.csv", rows, "cp949", delimiter=";")
    status, out, err = command("predict", classifier.name, data, "--out", tmp_path / "answers.jsonl")
    assert (status, out) == (0, "") and "cp949, 30 rows × 2 columns" in err
    answers = [json.loads(line) for line in (tmp_path / "answers.jsonl").read_text("utf-8").splitlines()]
    assert [answer["id"] for answer in answers] == [row["id"] for row in rows]
    assert [answer["prediction"] for answer in answers] == classifier.predict(texts(30))
    assert all(answer["probability"] == answer[f"probability_{answer['prediction']}"] for answer in answers)


def test_embed_gives_a_row_for_each_line_blank_or_not(command, base, tmp_path):
    (tmp_path / "lines.txt").write_text("first\n\n셋째\n", "utf-8")
    assert command("embed", base.name, tmp_path / "lines.txt", "--out", tmp_path / "v.npy")[0] == 0
    np.testing.assert_allclose(np.load(tmp_path / "v.npy"), base.embed(["first", "", "셋째"]), atol=0.05)


def test_evaluate_prints_one_json_object(command, classifier, tmp_path):
    status, out, _ = command("evaluate", classifier.name, write_csv(tmp_path / "test.csv", labelled(50)), "--json")
    assert status == 0 and json.loads(out) == classifier.evaluate(labelled(50))


def test_the_small_verbs(command, base):
    assert base.fill("화요일에 [MASK].")[0][0][0] in command("fill", base.name, "화요일에 [MASK].")[1]
    assert float(command("follows", base.name, "a", "b")[1]) == pytest.approx(base.follows("a", "b"), abs=0.01)
    assert '" 받았어요"' in command("tokenize", base.name, "화요일에 받았어요")[1]
    assert "kind: bert" in command("info", base.name)[1]
    assert json.loads(command("info", "--json")[1])["threads"] >= 1


def test_a_model_may_be_saved_inside_its_data_folder(command, tmp_path):
    (tmp_path / "a.txt").write_text("\n".join(texts(30)), "utf-8")
    for extra in ([], ["--resume"]):
        assert command("train", "bert", tmp_path, "--steps", 1, "--out", tmp_path / "model", *extra)[0] == 0


def test_generate_streams_what_the_library_returns(command, gpt, tmp_path):
    assert command("generate", gpt.name, "써 보니", "--seed", 3)[1] == gpt.generate("써 보니", seed=3) + "\n"
    assert command("generate", gpt.name, "-n", 3, "--seed", 3, "--out", tmp_path / "new.txt")[0] == 0
    assert (tmp_path / "new.txt").read_text("utf-8").splitlines() == gpt.generate([""] * 3, seed=3)


def test_translated_lines_match_the_input_one_for_one(command, translator, tmp_path):
    (tmp_path / "new.en").write_text("Say one two.\n\n  \nSay six four. Say two five.\n")
    assert command("translate", translator.name, tmp_path / "new.en")[1] == "둘 하나.\n\n\n넷 여섯. 다섯 둘.\n"


def test_a_translator_from_two_aligned_files(command, tmp_path):
    files = [tmp_path / "train.en", tmp_path / "train.ko"]
    for file in files:
        file.write_text("".join(pair[file.suffix[1:]] + "\n" for pair in pairs(60)), "utf-8")
    assert command("train", "translator", *files, "--steps", 2, "--out", tmp_path / "model")[0] == 0
    assert json.loads(command("evaluate", tmp_path / "model", *files, "--json", "--beam", 1)[1])["rows"] == 60
    files[1].write_text("하나.\n둘.\n", "utf-8")
    status, _, err = command("train", "translator", *files, "--out", tmp_path / "other")
    assert status == 2 and "60 lines" in err and "has 2" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train bert nowhere.txt --out new", "no file or folder 'nowhere.txt'"),
        ("train bert empty.txt --out new", "empty.txt"),
        ("train bert blank.txt --out new", "blank.txt holds no text"),
        ("train bart good.csv --out new", "Choose from bert"),
        ("train bert good.csv --out new --steps 5 --minutes 1", "only one of"),
        ("train bert good.csv --out new --steps 0", "more than 0"),
        ("train bert good.csv --out good.csv/model", "Cannot write"),
        ("train bert good.csv --out BASE", "already holds a model"),
        ("finetune BASE good.csv --label feeling --out new", "no column 'feeling'"),
        ("finetune BASE one.csv --out new", "two classes"),
        ("finetune ./no/such/model good.csv --out new", "no model folder"),
        ("finetune no-such-owner/no-such-model good.csv --out new", "no-such-owner/no-such-model"),
        ("predict BASE good.csv --out new.csv", "Its verbs are suggest, embed, fill"),
        ("embed BASE good.csv --out good.csv", "is an input file"),
        ("embed BASE good.csv --device tpu", "'tpu' is not available"),
        ("embed . good.csv", "not a model folder"),
        ("evaluate BASE good.csv --label mood", "--label does not apply"),
        ("generate BASE", "Its verbs are"),
        ("train gpt good.csv --from BASE --out new", "of the kind 'bert'"),
        ("train gpt good.csv --nsp --out new", "--nsp does not apply"),
        ("train translator blank.txt --out new", "two aligned files"),
        ("generate " + "가" * 100, "The model comes first"),
        ("fill BASE nothing", "no [MASK]"),
    ],
)
def test_a_mistake_gets_a_short_message_and_leaves_nothing(command, base, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    (tmp_path / "empty.txt").touch()
    (tmp_path / "blank.txt").write_text("\n \n")
    write_csv(tmp_path / "good.csv", labelled(20))
    write_csv(tmp_path / "one.csv", [{**row, "mood": "good"} for row in labelled(20)])
    before = set(tmp_path.iterdir())
    status, out, err = command(*[base.name if word == "BASE" else word for word in arguments.split()])
    assert (status, out) == (2, "")
    assert err.splitlines()[-1].startswith("Error: ") and message in err.splitlines()[-1]
    assert set(tmp_path.iterdir()) == before


def test_the_architecture_page_runs():
    names = {}
    exec((ROOT / "docs/architecture.md").read_text("utf-8").split("```python")[1].split("```")[0], names)
    assert names["mixed"].shape == (2, 5, 8)
