"""The pages, as a reader meets them in a browser."""

import shutil

import numpy as np
import pytest
import torch
from playwright.sync_api import expect, sync_playwright
from samples import labelled, publish, shapes, shop, texts

import selftaught
from selftaught.reports.map import map_page

HOSTILE = "</script><b id=evil>x</b><!--"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens HTML as a file. The test fails on any console error or request, and if text became markup."""
    tab, troubles = browser.new_page(viewport={"width": 1300, "height": 800}), []
    tab.set_default_timeout(15_000)
    tab.on("console", lambda message: message.type == "error" and troubles.append(message.text))
    tab.on("pageerror", troubles.append)
    tab.on("request", lambda request: request.url.startswith(("file:", "data:")) or troubles.append(request.url))

    def open_page(html, ready="body[data-ready]"):
        (tmp_path / "page.html").write_text(html, "utf-8")
        tab.goto((tmp_path / "page.html").as_uri())
        tab.wait_for_selector(ready)
        return tab

    yield open_page
    assert not troubles and not any(frame.query_selector("#evil") for frame in tab.frames)
    tab.close()


@torch.no_grad()
def test_the_weights_shown_are_transformers(visit, tmp_path):
    theirs, ours = publish(tmp_path / "bert", "BertModel"), selftaught.load(tmp_path / "bert")
    theirs.set_attn_implementation("eager")
    ids = torch.tensor([[index for _, index in ours.tokenize("a bc d e")]])
    page, expected = ours.attention("a bc d e"), torch.cat(theirs(ids, output_attentions=True).attentions)
    np.testing.assert_allclose(page.weights, expected, atol=1e-5)
    tab = visit(page.html)
    tab.click("#head-2-1")
    expect(tab.locator("#chosen")).to_have_text("Layer 3, head 2")
    tab.hover("#queries span >> nth=4")
    shown = list(map(float, tab.locator("#tip b").all_text_contents()))
    assert shown == pytest.approx(expected[2, 1, 4].topk(3).values.tolist(), abs=0.01)
    tab.hover("#heat", position={"x": 84 + 44 * 2.5, "y": 84 + 44 * 1.5})
    expect(tab.locator("#tip")).to_contain_text("a → b")
    assert float(tab.text_content("#tip b")) == pytest.approx(expected[2, 1, 1, 2].item(), abs=0.01)


def test_a_gpt_shows_its_mask_and_whole_syllables(visit, gpt):
    page = gpt.attention(f"뷁 {HOSTILE}")
    assert not np.triu(page.weights, 1).any() and page.views["self"].keys[1:4] == ["뷁¹", "뷁²", "뷁³"]
    tab = visit(page.html)
    box = tab.locator("#heat").bounding_box()
    tab.hover("#heat", position={"x": 0.9 * box["width"], "y": 0.3 * box["height"]})
    expect(tab.locator("#tip")).to_contain_text("masked")
    expect(tab.locator("header")).to_contain_text(HOSTILE)


def test_a_translator_shows_three_views_of_its_own_translation(visit, translator):
    page = translator.attention("Say one two three.")
    assert "".join(page.views["cross"].queries[:-1]) == translator.translate(["Say one two three."])[0].replace(" ", "")
    tab = visit(page.html)
    tab.click("text=Decoder")
    tab.wait_for_selector("body[data-ready=decoder]")
    expect(tab.locator("#remark")).to_contain_text("causal")


def test_the_map_can_be_hovered_searched_filtered_and_zoomed(visit):
    points, captions = np.array([[-1, -1], [0, 0], [1, 1], [1, -1]]), ["a lamp", HOSTILE, "배송 LAMP", "a mug"]
    tab = visit(map_page(HOSTILE, "", points, captions, ["x", HOSTILE, "x", "x"], None, None).html)
    tab.hover("#points")
    expect(tab.locator("#tip span")).to_have_text(HOSTILE)
    tab.fill("#search", "lamp")
    expect(tab.locator("#count")).to_have_text("2 of 4")
    tab.fill("#search", "")
    tab.click("#legend button >> text=x >> nth=-1")
    expect(tab.locator("#count")).to_have_text("3 of 4")
    tab.hover("#points")
    tab.mouse.wheel(0, -900)
    tab.wait_for_selector("body[data-ready='1']")
    tab.click("#reset")
    tab.wait_for_selector("body[data-ready='4']")


def test_a_map_keeps_like_rows_together():
    rows, model = shop(150), selftaught.train("autoencoder", shop(1500), code_size=3)  # with 2 there is no t-SNE
    points, items = model.map(rows, label="price").points, np.array([row["item"] for row in rows])
    nearest = (np.linalg.norm(points[:, None] - points, axis=2) + 1e9 * np.eye(150)).argmin(1)
    assert (items[nearest] == items).mean() > 0.9


def test_two_pages_in_one_notebook(visit, base, autoencoder):
    pages = base.attention(HOSTILE), autoencoder.map(shapes(15))
    tab = visit("<link rel=icon href=data:,>" + "".join(page._repr_html_() for page in pages), "iframe")
    first, second = (tab.frame_locator(f"iframe >> nth={place}") for place in (0, 1))
    first.locator("#head-1-1").click()
    expect(first.locator("#chosen")).to_have_text("Layer 2, head 2")
    second.locator("#search").scroll_into_view_if_needed()
    expect(second.locator("body")).to_have_attribute("data-ready", "15")


@pytest.mark.parametrize(
    ("kind", "heading"),
    [
        *{"base": "Filled masks", "gpt": "Samples", "elmo": "Words in context", "translator": "Translations"}.items(),
        *{
            "table_autoencoder": "Anomaly scores",
            "table_vae": "Generated rows",
            "autoencoder": "Reconstructions",
        }.items(),
        *{"vae": "Samples", "gan": "Progress", "classifier": "Labels and predictions"}.items(),
    ],
)
def test_every_folder_has_a_report(request, visit, kind, heading):
    tab = visit(selftaught.load(request.getfixturevalue(kind).name).report.html, ".verdict")
    assert {heading, "Loss", "The run"} <= set(tab.locator("h2").all_text_contents())
    assert "baseline" in tab.text_content(".verdict")


def test_users_text_stays_text_in_a_report(visit, base, tmp_path):
    rows = [{HOSTILE: HOSTILE + row["review"], "label": [HOSTILE, "b"][n % 2]} for n, row in enumerate(labelled(80))]
    tab = visit(selftaught.finetune(base, rows, tmp_path / "model").report.html, ".verdict")
    assert tab.text_content("body").count(HOSTILE) > 4


def test_pages_and_weights_from_the_command_line(base, command, tmp_path):
    (data := tmp_path / "in.txt").write_text("\n".join(texts(5)), "utf-8")
    assert command("map", base.name, data)[1].startswith("<!doctype html>")
    assert command("attention", base.name, "a lamp", "--out", tmp_path / "w.npy")[0] == 0
    np.testing.assert_allclose(np.load(tmp_path / "w.npy").sum(3), 1, atol=1e-5)
    assert "Shorten it" in command("attention", base.name, "lamp " * 200)[2]
