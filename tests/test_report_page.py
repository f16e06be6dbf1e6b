"""The page in a real browser."""

import io
import re
import shutil
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import numpy as np
import pytest
from PIL import Image

from coevo_jax.data.samples import Rejected
from coevo_jax.reports import gallery
from coevo_jax.reports.output import write_report
from coevo_jax.reports.results import SHOWN_PER_OUTCOME
from coevo_jax.tasks.answers import Verdict
from tests.made_up import ALL, BOX, answers, boxes, record, records, run_with_images, sample

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
MARKUP = '</svg></td><script>document.title="ran"</script><img src=x id="planted">{{ 7 * 7 }}'
LABELS = ["microwave", "refrigerator", "television remote control"]
# The words that the browser has set on more than one line.
BROKEN_WORDS = """() => {
    const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), range = new Range(), broken = [];
    while (walker.nextNode()) for (const word of walker.currentNode.data.matchAll(/[A-Za-z]{2,}/g)) {
        range.setStart(walker.currentNode, word.index);
        range.setEnd(walker.currentNode, word.index + word[0].length);
        if (new Set([...range.getClientRects()].map(box => box.top)).size > 1) broken.push(word[0]);
    }
    return broken;
}"""


@pytest.fixture(scope="module")
def browsing(tmp_path_factory):
    """The first run has six successes too many for cards, of which JPEG stops all but the first."""
    root = tmp_path_factory.mktemp("page")
    finished = [
        *records(*[ALL] * (SHOWN_PER_OUTCOME + 6), "od"),
        record(sample("né #1 100%?", source=MARKUP)),
        record(sample("failed"), status="failed"),
    ]
    finished[SHOWN_PER_OUTCOME + 5] = record(sample("last", MARKUP, "the last target"), ALL)
    for one in finished:
        one.verdicts |= record(
            one.sample, ALL * (one is finished[0]), status=one.status, judges=["model+jpeg:75"]
        ).verdicts
    crowded = boxes(*((label, (70, 0, 80, 10)) for label in LABELS), ("cat", BOX.corners))
    clean = answers(finished[0].sample).model_copy(update={"od": crowded})
    finished[0].verdicts["model"] = Verdict(clean=clean, changed=finished[0].verdicts["model"].changed)
    options = {"settings": {"method": MARKUP, "epsilon": 8 / 255}, "rejected": [Rejected(id=MARKUP, reason=MARKUP)]}
    first = run_with_images(root / "<b id=planted>#1", finished, **options)
    second = run_with_images(root / "second", records("", ""), model=None)
    path = root / "pages" / "page.html"
    with pytest.MonkeyPatch.context() as patch, playwright.sync_playwright() as driver:
        patch.setattr(gallery, "LISTED_IN_PAGE", 2)
        patch.setattr(gallery, "LISTED_PER_FILE", 3)
        write_report([first, second], path, csv=root / "tables.csv")
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])
        page, requests = browser.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: requests.append(message.text))  # Refused loads and faulty SVG show here.
        yield page, path, requests
        browser.close()


@pytest.fixture
def opened(browsing):
    page, path, requests = browsing
    page.set_viewport_size({"width": 1200, "height": 800})
    requests.clear()
    page.goto(path.as_uri())
    return browsing


@pytest.fixture
def page(opened):
    return opened[0]


def test_the_page_is_self_contained_until_a_picture_opens_large(opened):
    page, path, requests = opened
    panel = page.locator("article svg").nth(1)
    panel.scroll_into_view_if_needed()
    small = panel.bounding_box()
    assert np.abs(np.median(Image.open(io.BytesIO(panel.screenshot())).convert("L")) - 100) <= 8
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    with page.expect_request_finished(lambda request: request.url.endswith("adv_images/s0.png")):
        page.locator(".enlarge").first.click()
    large, box = panel.bounding_box(), panel.locator("rect").last.bounding_box()
    found = [box["x"] - large["x"], box["y"] - large["y"], box["width"], box["height"]]
    assert large["width"] > 3 * small["width"]
    assert [length * 80 / large["width"] for length in found] == pytest.approx(BOX, abs=1)
    page.get_by_role("button", name="Close").click()
    assert panel.bounding_box()["width"] == small["width"]


def test_names_stay_text(page):
    assert page.locator("script, #planted").count() == 0
    for part in (".overview", ".problems", "#groups", "#gallery", "#settings"):
        assert MARKUP in page.locator(part).text_content()
    assert "8/255" in page.locator("#settings").inner_text()


def test_a_filter_brings_its_samples_into_view(page):
    cards = {"All tasks": SHOWN_PER_OUTCOME, "Some tasks": 1, "No task": 1, "Failed": 1}
    for label, expected in (*cards.items(), ("Every outcome", sum(cards.values()))):
        page.locator("article:visible").last.scroll_into_view_if_needed()
        page.locator(".filters a:visible", has_text=label).click()
        assert page.locator("article:visible").count() == expected
        playwright.expect(page.locator("article:visible").first).to_be_in_viewport()


def test_every_part_shows_what_the_defence_stopped(page):
    assert "model+jpeg:75 (survival) 4.8% 1 of 21" in " ".join(page.locator(".judges").inner_text().split())
    assert "model+jpeg:75 (survival)" in page.locator(".legend").inner_text()
    assert "model+jpeg:75 (survival): 0 of 4 tasks" in page.locator("article").nth(1).inner_text()
    page.locator(".choices a:visible", has_text="survival").click()
    assert page.locator("[data-outcome=all] article:visible").count() == 1


def test_every_sample_can_be_read_and_every_link_leads_to_a_file(page):
    def links(selector):
        found = page.eval_on_selector_all(selector, "links => links.map(a => [a.getAttribute('href'), a.href])")
        assert all(Path(url2pathname(urlparse(url).path)).is_file() and ":" not in written for written, url in found)
        return [url for _, url in found]

    first = ".view:first-of-type"
    linked, further = links(f"{first} h4 a"), links(f"{first} .further a")
    assert page.locator(f"{first} .briefs li").count() == len(further) == 2
    for url in further:
        page.goto(url)
        linked += links("h4 a")
    assert len(set(linked)) == len(linked) == 2 * (SHOWN_PER_OUTCOME + 9) - 1
    assert f"a {MARKUP} → a the last target" in page.locator(".briefs").inner_text()
    assert page.locator("script, #planted").count() == 0
    page.get_by_role("link", name="Back to the report").click()
    playwright.expect(page.locator("article").first).to_be_in_viewport()


def test_the_csv_link_gives_the_exported_file_under_the_runs_names(opened):
    page, path, _ = opened
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    assert download.value.path().read_bytes() == (path.parent.parent / "tables.csv").read_bytes()
    assert download.value.suggested_filename == "b-id-planted-1-vs-second.csv"


def test_on_a_phone_tables_scroll_under_their_labels_and_words_stay_whole(page):
    hint, table = page.locator("#rates .hint").first, page.locator("#rates .scroll").first
    assert hint.bounding_box()["height"] == 0
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    playwright.expect(hint).to_be_visible()
    assert table.locator("thead th").nth(1).inner_text() == "All tasks"
    label = table.locator(".changed th").first
    left = label.bounding_box()["x"]
    assert table.evaluate("table => (table.scrollLeft = 200, table.scrollLeft)") == 200
    assert label.bounding_box()["x"] == left
    assert set(page.evaluate(BROKEN_WORDS)) <= set(re.findall(r"[A-Za-z]+", MARKUP))
    labels = page.locator("article figcaption").first.locator("span")
    assert labels.all_inner_texts() == ["cat", *LABELS]
    assert labels.evaluate_all("all => all.every(one => one.scrollWidth <= one.clientWidth)")


def test_the_dark_theme_reaches_the_charts(page):
    def brightness(scheme):
        page.emulate_media(color_scheme=scheme)
        return np.median(Image.open(io.BytesIO(page.locator(".charts svg").first.screenshot())).convert("L"))

    assert brightness("dark") < 50 and brightness("light") > 200
