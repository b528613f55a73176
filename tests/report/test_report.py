"""The report's contents, its CSV tables, and its page in a real browser."""

import csv
import html
import io
import re
import resource
import shutil
import tracemalloc
from contextlib import closing
from datetime import datetime, timedelta, timezone
from functools import partial

import numpy as np
import pytest

from benchmarks.fixtures import write_run
from benchmarks.synthetic_survey import OFFSET_DB, write_survey_log
from edge_sc.report.page import render_report
from edge_sc.scenelog.calibrations import Calibration, add_calibration
from edge_sc.scenelog.corrections import add_correction
from edge_sc.scenelog.database import open_for_writing, to_us
from edge_sc.scenelog.exclusions import Exclusion, add_exclusions
from edge_sc.scenelog.reader import LogQuery
from edge_sc.scenelog.records import SYNCED, DetectionRecord, Run, TimeBase, WriteBatch
from edge_sc.scenelog.reviews import review_detections
from edge_sc.scenelog.writer import LogWriter
from edge_sc.settings import SiteSettings
from edge_sc.survey.options import parse_survey_options
from tests.support.daemon_harness import open_chromium_page
from tests.support.helpers import run_cli, run_failing_cli

HOUR_S = 3600
DAY_S = 24 * HOUR_S
MIDNIGHT = datetime(2026, 10, 9, 22, tzinfo=timezone.utc)  # in Berlin
AFTERNOON = MIDNIGHT + timedelta(hours=14)
DAY_PARTS = [
    ("quiet", 7 * HOUR_S, -70),
    ("road_traffic", 12 * HOUR_S, -40),
    ("birds", 4 * HOUR_S, -50),
    ("quiet", HOUR_S, -70),
]
MARKUP = "=</title><script>alert(1)</script>"
NO_LEVEL = "\N{EN DASH}"


@pytest.fixture
def log_path(tmp_path):
    return tmp_path / "a.db"


def calibrate_microphone(log_path, valid_from, offset_db, measured=MIDNIGHT):
    add_calibration(log_path, Calibration("a", "mic", to_us(valid_from), to_us(measured), 94, offset_db))


def write_dog_survey(log_path):
    """15 minutes at -50 dBFS, with a dog at -30 for 90 s, rain at -40 for 60 s, and birds that add no energy."""
    parts = [("road_traffic", 100, -50), ("dog", 90, -30), ("road_traffic", 310, -50), ("rain", 60, -40)]
    write_run(log_path, "a", AFTERNOON, [*parts, ("road_traffic", 340, -50)])
    spans_s = {"dog": (100, 190), "birds": (300, 330), "rain": (500, 560)}
    batch = WriteBatch(detections={key: DetectionRecord(key, *span_s, key, 0.9) for key, span_s in spans_s.items()})
    with closing(open_for_writing(log_path)) as connection:
        run = Run("a", "mic", "m", "cpu", "fp32", "")
        LogWriter(connection).write_batches({run: batch}, TimeBase(to_us(AFTERNOON), SYNCED))
        with connection:
            connection.execute("UPDATE detections SET run_id = (SELECT run_id FROM segments LIMIT 1)")


def create_report(log_path, exclude=(), limit=(), **site):
    site_settings = SiteSettings(timezone="Europe/Berlin", **site)
    return render_report([log_path], LogQuery(), site_settings, parse_survey_options(exclude, limit))


def extract_text(report):
    body = re.sub(r"(?s)<(style|svg).*?</\1>|</?sub>", "", report.html)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def read_table(report, name):
    (data,) = (file.data for file in report.csv_files if file.name == name)
    return list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"))))


def read_durations_s(report, name, key):
    return {row[key]: float(row["duration_s"]) for row in read_table(report, name)}


def test_summary_names_source_bound_exceedance_and_exclusions(log_path):
    write_dog_survey(log_path)
    calibrate_microphone(log_path, MIDNIGHT, 100)
    start_us = to_us(AFTERNOON)
    add_exclusions(log_path, [Exclusion("uid", "a", "mic", start_us, start_us + 20 * 10**6, "setting up")])
    text = extract_text(create_report(log_path, exclude=["rain"], limit=["55"]))
    assert "largest source that could be measured was dog" in text
    assert re.search(r"too close to the other sound to measure: birds at [\d.]+ dB\(A\) or less", text)
    assert "The limit of 55 dB(A) was exceeded" in text
    assert "The main source in that time was dog." in text
    assert "Nothing was measured in the evening or night" in text
    assert re.search(r"leave out .*20 s marked as .setting up.", text)
    assert re.search(r"leave out .*1 min( \d s)? of rain", text)
    assert "Not calibrated" not in text


def test_uncalibrated_levels_are_marked_and_never_compared_with_limit(log_path):
    write_dog_survey(log_path)
    report = create_report(log_path, limit=["55"])
    text = extract_text(report)
    assert "Not calibrated." in text
    assert "No limit was assessed" in text
    assert "not exceeded" not in text
    assert not re.search(r"\d dB\(A\)", text)
    assert not read_table(report, "exceedances.csv")


def test_fully_excluded_survey_stays_calibrated_and_assesses_no_limit(log_path):
    write_dog_survey(log_path)
    calibrate_microphone(log_path, MIDNIGHT, 100)
    add_exclusions(log_path, [Exclusion("uid", "a", "mic", 0, to_us(MIDNIGHT + timedelta(days=1)), "storm")])
    text = extract_text(create_report(log_path, limit=["55"]))
    assert "Not calibrated" not in text
    assert "no limit was assessed" in text


def test_exceedance_without_detections_names_no_source(log_path):
    write_run(log_path, "a", MIDNIGHT, DAY_PARTS)
    calibrate_microphone(log_path, MIDNIGHT, 100)
    text = extract_text(create_report(log_path, limit=["55"], evening_starts=23))
    assert "exceeded by 5.0 dB for 12 h. Coverage" in text
    assert "07:00 Not identified 60.0 +5.0" in text


def test_reviews_change_sources(log_path):
    write_dog_survey(log_path)
    review_detections([log_path], ["dog"], "relabelled", "red_fox")
    review_detections([log_path], ["birds"], "rejected", None)
    text = extract_text(create_report(log_path))
    assert "largest source that could be measured was red fox" in text
    assert "birds" not in text.lower()


def test_corrections_replace_scene_labels(log_path):
    write_run(log_path, "a", MIDNIGHT, DAY_PARTS)
    span_s = MIDNIGHT.timestamp() + 19 * HOUR_S, MIDNIGHT.timestamp() + 23 * HOUR_S
    add_correction(log_path, "uid", "a", "mic", span_s, "frogs")
    durations_s = read_durations_s(create_report(log_path), "dominant-sounds.csv", "label")
    assert durations_s == {"road_traffic": 12 * HOUR_S, "quiet": 8 * HOUR_S, "frogs": 4 * HOUR_S}


def test_page_of_merged_logs_is_self_contained_and_keeps_text_as_text(tmp_path, log_path):
    write_run(log_path, "a", MIDNIGHT, DAY_PARTS * 2)
    calibrate_microphone(log_path, MIDNIGHT, 100)
    clone_path = shutil.copy(log_path, tmp_path / "b.db")  # a cloned card holds the other box's rows too
    write_run(clone_path, MARKUP, MIDNIGHT, [(MARKUP, 12 * HOUR_S, -30), ("device missing", 6 * HOUR_S, None)])
    write_run(clone_path, MARKUP, datetime.fromtimestamp(0, timezone.utc), [("rain", 2 * HOUR_S, -30)])
    options = "--timezone", "Europe/Berlin", "--site-name", MARKUP, "--limit", 65, "--csv", "tables"
    run_cli("report", "--db", "a.db", "b.db", "--db", "a.db", *options, "--out", "r.html", cwd=tmp_path)
    with open_chromium_page(360, 800) as page:
        requested_urls = []
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto((tmp_path / "r.html").as_uri())
        rows = [[" ".join(cell.split()) for cell in row.split("\t")] for row in page.locator("tr").all_inner_texts()]
        assert ["a mic", "dB(A)", "57.1", "60.0", "50.0", "30.0", "57.5", "100%", NO_LEVEL, "never"] in rows
        levels = "-30.0", "-30.0", NO_LEVEL, "-30.0", NO_LEVEL
        assert [f"{MARKUP} mic", "dBFS", *levels, "25%", NO_LEVEL, "not assessed"] in rows
        assert ["12:00", "6 h", "Device missing"] in rows
        assert page.inner_text("h1") == MARKUP
        text = " ".join(page.inner_text("body").split())
        assert "2 h were logged by a clock that was never set" in text
        assert "It stopped 1 d 6 h before the end of this report" in text
        assert len(requested_urls) == 1
        assert not page.locator("script").count()
        with page.expect_download() as download:
            page.click("a[download='dominant-sounds.csv']")
        table = (tmp_path / "tables/dominant-sounds.csv").read_text()
        assert download.value.path().read_text() == table
        assert f"\n'{MARKUP},mic,'{MARKUP}," in table


def test_page_fits_phone_and_prints_on_a4(tmp_path, log_path):
    write_survey_log(log_path, "a", MIDNIGHT, day_count=2)
    calibrate_microphone(log_path, MIDNIGHT, OFFSET_DB)
    report = create_report(log_path, limit=["50"], equipment="x" * 300)
    with open_chromium_page(360, 800) as page:
        page.set_content(report.html)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.emulate_media(media="print")
        page.set_viewport_size({"width": 680, "height": 1000})  # A4 without its margins
        assert page.evaluate("document.documentElement.scrollWidth") <= 680
        media_boxes = re.findall(rb"/MediaBox \[0 0 ([\d.]+) ([\d.]+)\]", page.pdf(prefer_css_page_size=True))
        assert 2 <= len(media_boxes) <= 6
        assert np.array(media_boxes[0], float) == pytest.approx([595, 842], abs=1)
        page.set_viewport_size({"width": 360, "height": 800})
        page.emulate_media(media="screen")


def test_period_settings_set_day_evening_and_night(log_path):
    write_run(log_path, "a", MIDNIGHT, DAY_PARTS)
    text = extract_text(create_report(log_path, day_starts=0, evening_starts=7, night_starts=19))
    assert "-70.0 dBFS by day, -40.0 dBFS in the evening" in text


def test_record_shows_site_and_which_calibration_applied(log_path):
    write_run(log_path, "a", MIDNIGHT, [("rain", HOUR_S, -20), ("wind", HOUR_S, -40)])
    valid_from = MIDNIGHT + timedelta(hours=1)
    calibrate_microphone(log_path, valid_from, 120)
    calibrate_microphone(log_path, valid_from, 100, measured=MIDNIGHT + timedelta(days=1))
    calibrate_microphone(log_path, MIDNIGHT + timedelta(days=2), 100.2, measured=MIDNIGHT + timedelta(days=2))
    report = create_report(log_path, equipment="UMIK-1", description="On a tripod")
    assert [row["status"] for row in read_table(report, "calibrations.csv")] == [
        "replaced",
        "applied",
        "after the survey",
    ]
    text = extract_text(report)
    assert "average level was 60.0 dB(A) over 1 h" in text
    assert "leave out the time before Sat 10 Oct 2026, 01:00" in text
    assert "Site On a tripod Equipment UMIK-1" in text


def test_scheduled_pauses_are_not_interruptions(log_path):
    for hour in [*range(10), *range(13, 30)]:
        write_run(log_path, "a", MIDNIGHT + timedelta(hours=hour), [("birds", 300, -50)])
    report = create_report(log_path)
    assert "ran on a schedule: 5 min in every hour." in extract_text(report)
    assert read_durations_s(report, "interruptions.csv", "cause") == {"no record": 4 * HOUR_S - 300}


def test_regular_faults_are_not_a_schedule(log_path):
    parts = [("rain", 590, -30), ("daemon not running", 10, None), ("rain", 600, -30), ("stalled", 600, None)]
    write_run(log_path, "a", MIDNIGHT, parts * 6)
    expected_s = {"listened": 6 * 1190, "stalled": 6 * 600, "daemon not running": 6 * 10}
    assert read_durations_s(create_report(log_path), "coverage.csv", "state") == expected_s


def test_gaps_that_span_windows_are_listed_whole(log_path):
    write_run(log_path, "a", MIDNIGHT, [("rain", 60, -30), ("stalled", 11 * DAY_S, None), ("rain", 60, -30)])
    short_gaps = [("rain", 60, -30), ("overload", 5, None)] * 20
    write_run(log_path, "a", MIDNIGHT + timedelta(days=30, seconds=120), short_gaps)
    rows = read_table(create_report(log_path), "interruptions.csv")
    expected_gaps = [("stalled", 11 * DAY_S), ("no record", 19 * DAY_S), *[("overload", 5)] * 6]
    assert [(row["cause"], float(row["duration_s"])) for row in rows] == expected_gaps


@pytest.mark.parametrize(
    "parts", [[("stalled", 600, None)], [("rain", 1, -30)], [("stalled", 3 * DAY_S, None)]], ids=["gap", "1s", "days"]
)
def test_report_renders_with_little_or_no_audio(log_path, parts):
    write_run(log_path, "a", MIDNIGHT, parts)
    calibrate_microphone(log_path, MIDNIGHT, 100)
    report = create_report(log_path, limit=["55"])
    assert "Record of the survey" in extract_text(report)
    assert not re.search(r"\b(nan|inf|None)\b", report.html)


def test_scene_totals_match_direct_sums_across_daylight_saving_change(log_path):
    rng = np.random.default_rng(0)
    labels = rng.choice(["rain", "wind", "birds"], 200)
    durations_s = rng.integers(1, 4 * HOUR_S, 200)
    start = MIDNIGHT + timedelta(days=5, seconds=int(rng.integers(DAY_S)))
    write_run(log_path, "a", start, zip(labels.tolist(), durations_s.tolist(), [-40] * 200, strict=True))
    report = create_report(log_path)
    expected_s = {label: durations_s[labels == label].sum() for label in labels}
    assert read_durations_s(report, "dominant-sounds.csv", "label") == pytest.approx(expected_s)
    assert read_durations_s(report, "coverage.csv", "state") == pytest.approx({"listened": durations_s.sum()})


def test_worker_processes_give_the_same_report(log_path, monkeypatch):
    write_dog_survey(log_path)
    write_run(log_path, "Gärten", MIDNIGHT, DAY_PARTS)
    expected = create_report(log_path, exclude=["rain"])
    monkeypatch.setattr("edge_sc.report.page.MIN_PARALLEL_DAYS", 0)
    monkeypatch.setattr("edge_sc.report.page.render_section", None)
    assert create_report(log_path, exclude=["rain"]) == expected
    assert [row["box"] for row in read_table(expected, "coverage.csv")] == ["Gärten", "a"]


def test_peak_memory_does_not_grow_with_span(tmp_path):
    peaks = []
    for day_count in (10, 30):
        write_run(tmp_path / f"{day_count}.db", "a", MIDNIGHT, DAY_PARTS * day_count)
        tracemalloc.start()
        create_report(tmp_path / f"{day_count}.db")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


def test_failed_write_keeps_previous_report(tmp_path, log_path):
    write_run(log_path, "a", MIDNIGHT, DAY_PARTS)
    report_path = tmp_path / "r.html"
    report_path.write_text("previous")
    limit_file_size = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (40_000, 40_000))
    line = run_failing_cli("report", "--db", log_path, "--out", report_path, preexec_fn=limit_file_size)
    assert f"{report_path}: File too large" in line
    assert report_path.read_text() == "previous"


def test_invalid_options_give_one_error_line(tmp_path, log_path):
    write_run(log_path, "a", MIDNIGHT, DAY_PARTS)
    assert ".html" in run_failing_cli("report", "--out", log_path)
    selection = "--db", log_path, "--since", MIDNIGHT + timedelta(days=9)
    assert "no segments" in run_failing_cli("report", *selection, "--out", tmp_path / "r.html")
