"""The page in a real browser."""

import shutil
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import pytest

from coevo_jax.data.samples import Rejected
from coevo_jax.reports.output import write_report
from coevo_jax.reports.results import SHOWN_PER_OUTCOME
from tests.made_up import ALL, record, records, run_with_images, sample

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
MARKUP = '</svg></td><script>document.title="ran"</script><img src=x id="planted">{{ 7 * 7 }}'


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    root = tmp_path_factory.mktemp("page")
    finished = [
        *records(*[ALL] * (SHOWN_PER_OUTCOME + 2), "od"),
        record(sample("né #1 100%?", source=MARKUP)),
        record(sample("failed"), status="failed"),
    ]
    options = {"settings": {"method": MARKUP, "epsilon": 8 / 255}, "rejected": [Rejected(id=MARKUP, reason=MARKUP)]}
    first = run_with_images(root / "<b id=planted>#1", finished, **options)
    second = run_with_images(root / "second", records("", ""), model=None)
    path = root / "pages" / "page.html"
    write_report([first, second], path, csv=root / "tables.csv")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])
        page, requests = browser.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: requests.append(message.text))  # Refused loads and faulty SVG show here.
        page.goto(path.as_uri())
        yield page, path, list(requests)
        browser.close()


def test_the_page_is_self_contained(opened):
    page, path, requests = opened
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [768] * (SHOWN_PER_OUTCOME + 4)


def test_names_stay_text(opened):
    page = opened[0]
    assert page.locator("script, #planted").count() == 0
    for part in (".overview", ".problems", "#groups", "#gallery", "#settings"):
        assert MARKUP in page.locator(part).text_content()
    assert "8/255" in page.locator("#settings").inner_text()


def test_filters(opened):
    page = opened[0]
    cards = {"All tasks": SHOWN_PER_OUTCOME, "Some tasks": 1, "No task": 3, "Failed": 1}
    for label, expected in (*cards.items(), ("Every outcome", sum(cards.values()))):
        page.locator(".filters label", has_text=label).click()
        assert page.locator("article:visible").count() == expected


def test_every_sample_is_linked_and_every_link_leads_to_a_file(opened):
    page = opened[0]
    links = page.eval_on_selector_all("#gallery a", "links => links.map(a => [a.getAttribute('href'), a.href])")
    assert len({url for _, url in links}) == 2 * (SHOWN_PER_OUTCOME + 7) - 1
    assert all(written.startswith("../") and Path(url2pathname(urlparse(url).path)).is_file() for written, url in links)
    assert page.locator(".rest li").count() == 2


def test_boxes_lie_on_the_object(opened):
    card = opened[0].locator("article").first
    image, box = card.locator("img").bounding_box(), card.locator("svg").nth(1).locator("rect").last.bounding_box()
    scale = image["width"] / 3 / 80
    found = [box["x"] - image["x"], box["y"] - image["y"], box["width"], box["height"]]
    assert [length / scale for length in found] == pytest.approx([80 + 10, 10, 40, 30], abs=1)


def test_the_csv_link_gives_the_exported_file(opened):
    page, path, _ = opened
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    assert download.value.path().read_bytes() == (path.parent.parent / "tables.csv").read_bytes()


def test_a_phone_needs_no_sideways_scrolling(opened):
    page = opened[0]
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
