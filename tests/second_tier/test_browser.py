"""report.html in headless Chromium, which has to be on PATH."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.audit import photos
from tests.layouts.weights import write_weights
from tests.report import scenes
from ula_jax.audit.cells import gather
from ula_jax.models.resnet import resnet18
from ula_jax.report.page import render_page
from ula_jax.shortcuts.noise import Noise

pytestmark = pytest.mark.second_tier

HOSTILE = "\"'></bdi></title><script>window.ran=1</script><img src=x onerror=window.ran=1>&lt;"
BROKEN_NUMBERS = """() => {
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), broken = [];
  while (texts.nextNode()) {
    if (texts.currentNode.parentNode.closest("bdi, pre, script, .path")) continue;
    for (const found of texts.currentNode.data.matchAll(/\\d[\\d.,]+%?/g)) {
      const range = new Range();
      range.setStart(texts.currentNode, found.index);
      range.setEnd(texts.currentNode, found.index + found[0].length);
      if (range.getClientRects().length > 1) broken.push(found[0]);
    }
  }
  return broken;
}"""
PHONE, DESKTOP = 320, 1280


@pytest.fixture(scope="module")
def browser():
    from experiments.report_picture import chromium

    with chromium() as browser:
        yield browser


# Pictures are PNG or JPEG by their size, and 20 classes are too many for a matrix.
@pytest.fixture(scope="module", params=[(10, 8), (20, 64)], ids=["matrix", "many classes"])
def opened(request, browser, tmp_path_factory):
    """A page with every section unfolded, and what it asked for or complained of."""
    num_classes, side = request.param
    classes = [HOSTILE, "W" * 200, *map(str, range(2, num_classes))]
    images = np.zeros((200, side, side, 3), np.uint8)
    names = {"classes": classes, "paths": [HOSTILE] * 200, "warnings": [HOSTILE, "W" * 200]}
    evidence = gather(*scenes.crowd(num_classes, 200, images=images, **names))
    groups = [(label, bias, 20, 0.0, 1.0) for label in range(num_classes) for bias in range(2)]
    results = scenes.own_results(classes, classes[:2], groups, dataset=HOSTILE)
    file = tmp_path_factory.mktemp("report") / "report.html"
    file.write_text(
        render_page(results, scenes.histories(), evidence, scenes.audit()), encoding="utf-8"
    )

    # Offline, a request is still reported but goes nowhere.
    with browser.new_page(offline=True) as page:
        events = []
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))  # What the policy blocks.
        page.goto(file.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        yield page, events


def test_nothing_is_fetched(opened):
    page, events = opened
    assert events == [page.url]


def test_every_picture_decodes(opened):
    page, _ = opened
    widths = page.evaluate(
        "Promise.all([...document.images].map(each => each.decode().then(() => each.naturalWidth)))"
    )
    assert len(widths) == page.locator(".side li").count() > 100
    assert set(widths) in ({8}, {64})


@pytest.mark.parametrize("width", [PHONE, DESKTOP])
def test_the_verdict_is_in_view_and_nothing_overflows(opened, width):
    page, _ = opened
    page.set_viewport_size({"width": width, "height": 640})
    headline = page.locator("h1")
    assert headline.inner_text() == scenes.HEADLINE
    assert 0 < headline.bounding_box()["y"] < 320
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    # On a phone, a wide table may scroll within its own frame.
    boxes = ".side, .side li, .accuracy th, .accuracy td" + (", .scroll" * (width == DESKTOP))
    spilling = "all => all.filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.innerText)"
    assert page.eval_on_selector_all(boxes, spilling) == []


def test_names_stay_text(opened):
    page, _ = opened
    assert page.locator("script, [onerror]").count() == 1  # The page's own.
    assert page.evaluate("window.ran") is None
    assert page.title() == f"Training report: {HOSTILE}"
    assert f"Labelled {HOSTILE}" in page.locator("#examples h3").all_inner_texts()
    assert page.locator(".warnings li").first.inner_text() == HOSTILE
    assert page.locator("img").first.get_attribute("alt") == HOSTILE


def doubting_a_few(examples, *_):
    """The tiny backbone sees too little of the class to tell a wrong label."""
    doubted = np.arange(len(examples.labels)) % 40 == 30
    return Noise(0.025, np.float32(0.9) * doubted, examples.labels ^ doubted)


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    """The page of a run that has been asked everything, on data with copies and wrong labels."""
    home, name = tmp_path_factory.mktemp("audited"), "<img src=x onerror=window.ran=1>" + "W" * 80
    write_weights(home / "tiny.safetensors", resnet18(4, "imagenet"))
    for folder, size, agreement in (("data", 240, 0.95), ("field", 60, 0.2)):
        root = photos.write_photos(home / folder, size, agreement, seed=size)
        (root / "wren").rename(root / name)
    for at in range(12):
        (home / f"data/duck/copy{at}.png").write_bytes(
            (home / f"data/duck/lake{20 + at}.png").read_bytes()
        )
    guesses = [f"{p},{'duck' if 'lake' in p.name else name}" for p in home.glob("field/*/*.png")]
    (home / "mine.csv").write_text("\n".join(["path,prediction", *guesses]))
    fields = {"model.width": 4, "model.weights": home / "tiny.safetensors", "data.image_size": 16}
    given = [
        home / "data",
        f"--workdir={home}/run",
        *(f"--config.{k}={v}" for k, v in fields.items()),
    ]
    asked = "--explain", f"--field={home}/field", f"--predictions={home}/mine.csv"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ULA_CACHE_DIR", str(home / "cache"))
        patch.setattr("ula_jax.audit.questions.find_describer", lambda _: photos.ColourReader())
        patch.setattr("ula_jax.shortcuts.fit_head._wrong_labels", doubting_a_few)
        assert photos.ula("audit", *given, *asked) == photos.ula("train", *given) == 0
        assert photos.ula("evaluate", home / "run", home / "field") == 0
    assert photos.audit_of(home / "run")["suspect_labels"]["count"] >= 4
    return home / "run" / "report.html"


@pytest.mark.parametrize("width", [PHONE, DESKTOP])
def test_a_whole_audit_fits_the_screen(browser, audited, width):
    with browser.new_page(offline=True, viewport={"width": width, "height": 640}) as page:
        page.goto(audited.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        for section in ("words", "examples", "field", "yours", "suspects", "copies"):
            assert (
                page.locator(f"#{section} img").first.evaluate("image => image.naturalWidth") == 16
            )
        assert page.locator("#next li, #evaluations td").count() > 8
        assert page.locator("script, [onerror]").count() == 1
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(BROKEN_NUMBERS) == []


def test_the_first_screen_has_the_answers(browser, audited):
    with browser.new_page(offline=True, viewport={"width": DESKTOP, "height": 900}) as page:
        page.goto(audited.as_uri())
        for part in ("h1", ".exhibit img", ".answers p", ".answers div + div"):
            assert page.locator(part).first.bounding_box()["y"] < 860


def test_the_dark_page_is_dark_and_needs_no_script(browser, audited):
    with browser.new_page(offline=True, color_scheme="dark", java_script_enabled=False) as page:
        page.goto(audited.as_uri())
        shot = np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("L"))
        assert np.median(shot) < 50 < 200 < shot.max()
        assert page.locator("#suspects img").first.is_visible()
        assert not page.locator("#download").is_visible()


def test_a_review_by_keyboard_survives_a_reload_and_cleans_the_data(browser, audited, tmp_path):
    with browser.new_page(offline=True, viewport={"width": PHONE, "height": 640}) as page:
        page.goto(audited.as_uri())
        page.locator("#suspects img").first.press("Enter")
        assert Path(page.locator("dialog code").inner_text()).is_file()
        page.keyboard.press("Escape")
        items = page.locator("#suspects li")
        paths = [items.nth(at).get_attribute("data-path") for at in range(4)]
        likelier = items.first.get_attribute("data-likelier")
        items.first.focus()
        for key in ("r", "d", "k", "d", "ArrowLeft", "u"):
            page.keyboard.press(key)
        page.reload()
        assert page.locator("#decided").inner_text().startswith("3 of")
        with page.expect_download() as download:
            page.locator("#download").press("Enter")
        download.value.save_as(decisions := tmp_path / "decisions.csv")
    assert (
        photos.ula("clean", audited.parent, f"--decisions={decisions}", f"--out={tmp_path}/new.csv")
        == 0
    )
    with (tmp_path / "new.csv").open(newline="") as file:
        labels = {
            "/".join(Path(row["path"]).parts[-2:]): row["label"] for row in csv.DictReader(file)
        }
    assert (labels[paths[0]], [path in labels for path in paths]) == (
        likelier,
        [True, False, True, True],
    )
