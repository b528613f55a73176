"""The dashboard's jobs in a real browser, whose time zone differs from the site's."""

import shutil
import zipfile
from urllib.parse import parse_qsl

import pytest

from edge_sc.scenelog.database import open_for_writing
from edge_sc.web import review_routes
from tests.support.helpers import require_dependency, wait_until
from tests.web.support import MARKUP, serve_logs

VIEWS = ("now", "timeline", "detections", "review")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    require_dependency(shutil.which("chromium"), "needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    """On exit, checks that no script failed and that every request went to loopback."""
    page = browser.new_page(viewport={"width": 1280, "height": 800}, timezone_id="America/Denver")
    errors = []
    urls = []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
    page.on("request", lambda request: urls.append(request.url))
    yield page
    page.close()
    assert not errors
    assert all(url.removeprefix("blob:").startswith("http://127.0.0.1:") for url in urls)


def open_view(page, client, route):
    page.goto(f"{str(client.base_url).rstrip('/')}/#/{route}")
    page.wait_for_selector(f"nav [data-view={route.partition('?')[0]}][aria-current]")
    page.wait_for_selector("main[aria-busy=false]")


def read_url_state(page):
    return dict(parse_qsl(page.url.partition("?")[2]))


def wait_for_text(page, text):
    page.get_by_text(text).first.wait_for()


def wait_for_reviews(client, expected):
    def read_reviews():
        rows = client.get("/api/detections?review=confirmed&review=rejected&review=relabelled").json()
        return {row["id"]: row["corrected_label"] or row["review"] for row in rows}

    wait_until(lambda: read_reviews() == expected, timeout_s=20)


def test_every_view_fits_both_widths_when_full_and_when_empty(page, client, tmp_path):
    client.post("/api/reviews", json={"reviews": [{"id": "d29", "state": "relabelled", "corrected_label": MARKUP * 3}]})
    open_for_writing(tmp_path / "empty.db").close()
    with serve_logs(tmp_path / "empty.db") as empty_client:
        for view_client in (client, empty_client):
            for view in VIEWS:
                open_view(page, view_client, view)
                assert page.locator("[role=alert], img[src=x]").count() == 0
                assert (page.locator(".empty").count() > 0) == (view_client is empty_client)
                for width in (390, 1280):
                    page.set_viewport_size({"width": width, "height": 800})
                    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_timeline_zooms_pans_and_links_to_detections_in_the_site_zone(page, client):
    open_view(page, client, "timeline?since=2027-01-04&until=2027-01-05")
    assert page.locator("#range").inner_text() == "Mon 4 Jan 2027"
    assert page.locator(".row-name", has_text=MARKUP).count() == 1
    assert page.locator(".count-table tbody tr").first.locator("td").all_inner_texts() == ["20", *[""] * 23, "20"]

    box = page.locator(".level-plot").first.bounding_box()
    page.mouse.move(box["x"] + box["width"] * 22.5 / 24, box["y"] + 10)
    assert "−30 dBFS" in page.locator(".readout").inner_text()  # noqa: RUF001
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 10)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] + 5, box["y"] + 10, steps=2)
    page.mouse.up()
    wait_for_text(page, "4 Jan 2027, 12:00")
    assert read_url_state(page) == {"since": "2027-01-04T12:00", "until": "2027-01-05"}

    page.keyboard.press("ArrowLeft")
    wait_for_text(page, "Nothing was logged in this range")
    page.keyboard.press("-")
    wait_for_text(page, "3 Jan 2027, 18:00")
    page.locator("#range").click()
    page.get_by_label("One day").fill("2027-01-04")
    page.keyboard.press("Enter")
    page.locator(".count-table tr", has_text="Siren").locator("td a").click()
    wait_for_text(page, "10 detections")
    assert "23:01:51" in page.locator(".card").first.inner_text()
    page.go_back()
    wait_for_text(page, "Detections by hour")


def test_panning_keeps_whole_days_across_a_daylight_saving_transition(page, client):
    open_view(page, client, "timeline?since=2027-04-04&until=2027-04-05")
    page.get_by_label("Later").click()
    wait_for_text(page, "Mon 5 Apr 2027")
    assert read_url_state(page) == {"since": "2027-04-05", "until": "2027-04-06"}


def test_filters_persist_in_the_url_and_a_detection_plays(page, client):
    open_view(page, client, "detections")
    page.get_by_role("button", name="Show more").click()
    page.locator("[data-id=d0]").wait_for()
    page.locator("#label").select_option("siren")
    wait_for_text(page, "10 detections")
    page.locator("#min_confidence").select_option("0.7")
    page.reload()
    wait_for_text(page, "3 detections")
    page.wait_for_selector(".card img")
    wait_until(lambda: page.evaluate("document.querySelector('.card img').naturalHeight") == 128)
    page.keyboard.press("j")
    page.keyboard.press("Space")
    wait_until(lambda: page.evaluate("document.querySelector('audio').currentTime") > 0)
    assert page.evaluate("document.querySelector('audio').duration") == 5


def test_review_by_keyboard_with_undo(page, client):
    open_view(page, client, "review")
    for key in "crjl":
        page.keyboard.press(key)
    page.keyboard.insert_text(MARKUP)
    page.keyboard.press("Enter")
    wait_for_reviews(client, {"d29": "confirmed", "d28": "rejected", "d26": MARKUP})
    page.locator(".card-rows .label-tag", has_text=MARKUP).wait_for()
    page.keyboard.press("u")
    wait_for_reviews(client, {"d29": "confirmed", "d28": "rejected"})
    page.locator(".current-card [data-id=d26]").wait_for()
    page.keyboard.press("l")
    page.keyboard.insert_text("Road tr")
    page.keyboard.press("Enter")
    wait_for_reviews(client, {"d29": "confirmed", "d28": "rejected", "d26": "road_traffic"})


def test_bulk_review_with_undo_suggests_a_threshold_and_exports_examples(page, client):
    page.set_viewport_size({"width": 390, "height": 800})
    open_view(page, client, "detections")
    page.get_by_role("button", name="Select 24 shown").click()
    page.get_by_role("button", name="Select all 30").click()
    wait_for_text(page, "30 selected")
    page.locator(".bulk-actions").get_by_label("Reject").click()
    wait_for_text(page, "Rejected 30 detections")

    open_view(page, client, "detections?review=rejected&min_confidence=0.7&label=dog")
    wait_for_text(page, "7 detections")
    page.get_by_label("Select", exact=True).first.click()
    page.get_by_label("Select", exact=True).last.click(modifiers=["Shift"])
    page.locator(".bulk-actions").get_by_label("Confirm").click()
    wait_for_text(page, "Confirmed 7 detections")

    open_view(page, client, "review")
    wait_for_text(page, "Threshold 0.70 keeps 7 correct and removes 13 wrong")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download examples").click()
    assert len(zipfile.ZipFile(download.value.path()).namelist()) == 8
    page.keyboard.press("u")
    page.keyboard.press("u")
    wait_for_reviews(client, {})


def test_a_read_only_log_disables_reviewing_and_an_invalid_url_shows_the_error(page, client, monkeypatch):
    monkeypatch.setattr(review_routes, "is_log_writable", lambda _: False)
    open_view(page, client, "review")
    wait_for_text(page, "scenes.db is read-only")
    assert page.locator(".review-button:enabled").count() == 0
    open_view(page, client, "detections?since=soon")
    assert "cannot read the time 'soon'" in page.get_by_role("alert").inner_text()
    page.get_by_role("button", name="Reset the filters").click()
    wait_for_text(page, "30 detections")
