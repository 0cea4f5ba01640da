"""The manual's commands and Python run as written, on the example files and at a tiny budget."""

import re
import runpy
import shlex
import shutil

import pytest
from samples import ROOT

from selftaught import api
from selftaught.training.budget import Budget

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These would download a model, or take long to judge samples.
PASSED_OVER = re.compile(r"(sentence-transformers|google-\w+|openai-community|HuggingFaceTB)/|evaluate runs/gan")


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("manual"))
        runpy.run_path(str(ROOT / "examples" / "files.py"))["write_files"](0.05)
    return folder


@pytest.mark.parametrize(
    "page", [page for page in PAGES if re.search("```(sh|python)", page.read_text("utf-8"))], ids=lambda page: page.stem
)
def test_a_page_runs(page, examples, base, classifier, command, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(examples, tmp_path / "work"))
    base.save("runs/base"), classifier.save("runs/mood")
    run = api._run

    def briefly(trainer, base, data, out, _, options, *more, **keywords):
        return run(trainer, base, data, out, Budget(steps=2), options, *more, **keywords | {"overwrite": True})

    monkeypatch.setattr(api, "_run", briefly)
    names = {}
    for language, code in re.findall(r"(?s)```(sh|python)\n(.*?)```", page.read_text("utf-8")):
        if language == "python" and not PASSED_OVER.search(code):
            exec(code, names)
        for line in code.splitlines():
            if line.startswith("selftaught ") and not PASSED_OVER.search(line):
                status, _, messages = command(*shlex.split(line, comments=True)[1:])
                assert status == 0, f"{line}\n{messages}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_and_paths_lead_somewhere(page):
    text = page.read_text("utf-8")
    assert all((page.parent / link).exists() for link in re.findall(r"\]\(([^)#]+)", text))
    assert not re.search(r"(?<!\w)@[A-Z]|TODO", text)
    for name, file in re.findall(r"(?:`([\w.]+)` in\s+)?`([a-z_]+/[\w/]+\.py)`", text):
        path = ROOT / file if (ROOT / file).exists() else ROOT / "src/selftaught" / file
        assert path.exists(), file
        assert all(re.search(rf"\b{part}\b", path.read_text("utf-8")) for part in name.split(".") if part), name
