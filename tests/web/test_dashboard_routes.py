"""The dashboard's routes on stored logs, and `edge-sc serve`."""

import io
import re
import subprocess
import zipfile
from datetime import datetime, timezone

import httpx
import numpy as np
import pytest
import soundfile

from edge_sc.clips.clip_file import Clip, encode_clip
from edge_sc.scenelog.database import open_transaction, update_row
from edge_sc.scenelog.review_statistics import suggest_threshold
from edge_sc.teaching.examples import find_examples
from edge_sc.web import review_routes
from edge_sc.web.site_routes import list_utc_offsets
from tests.scenelog.support import copy_format_1_log
from tests.support.helpers import COMMAND, run_failing_cli, run_jsonl, start_process
from tests.support.recordings import run_ffmpeg
from tests.web.support import MARKUP, RATE_HZ, TOKEN, ZONE, get_tone_hz, serve_logs

DAY = {"since": "2027-01-04", "until": "2027-01-05"}


def get_ids(client, query):
    return [row["id"] for row in client.get(f"/api/detections?{query}").json()]


def post_reviews(client, ids, state, label=None, **options):
    reviews = [{"id": uid, "state": state, "corrected_label": label} for uid in ids]
    return client.post("/api/reviews", json={"reviews": reviews}, **options)


def measure_peak_hz(samples, rate_hz):
    return round(np.abs(np.fft.rfft(samples)).argmax() * rate_hz / len(samples))


def update_log(path, table, columns, **key):
    with open_transaction(path) as connection:
        update_row(connection, table, columns, **key)


def test_detections_equal_the_log_commands_rows_after_reviews(client, archive_path):
    post_reviews(client, ["d1"], "rejected")
    post_reviews(client, ["d2"], "relabelled", MARKUP)
    expected = run_jsonl("log", "--detections", "--db", archive_path, "--timezone", ZONE.key)
    assert [(row["id"], row["corrected_label"]) for row in expected[:2]] == [("d0", None), ("d2", MARKUP)]
    assert client.get("/api/detections").json() == expected


def test_detection_parameters_filter_order_and_page(client):
    assert get_ids(client, "limit=2") == ["d28", "d29"]
    assert get_ids(client, "limit=2&offset=1&order=newest&label=siren") == ["d24", "d21"]
    assert get_ids(client, "limit=2&order=least_confident&min_confidence=.605&has_audio=true") == ["d11", "d12"]
    assert get_ids(client, "until=2027-01-04T23:00:08&source=recordings&box=box") == ["d0", "d1"]
    assert client.get("/api/detections/count?label=siren").json() == {"count": 10, "is_truncated": False}
    for query in ("min_confidence=nan", "max_confidence=70", "review=liked", "order=random", "offset=-1"):
        assert client.get(f"/api/detections?{query}").status_code == 400


def test_timeline_has_each_source_and_the_counts_by_local_hour(client):
    timeline = client.get("/api/timeline", params=DAY | {"bins": 24}).json()
    assert timeline["sources"][0]["laeq_db"][21:] == [None, -30, -50]
    assert [source["labels"] for source in timeline["sources"]] == [["rain", "wind"], ["birds"]]
    assert [(lane["label"], lane["by_hour"][23]) for lane in timeline["detections"]] == [("dog", 20), ("siren", 10)]
    assert client.get("/api/timeline", params=DAY | {"source": MARKUP}).json()["detections"] == []
    assert client.get("/api/timeline?since=today").status_code == 400
    for since, until in (("0001-01-02", "9999-12-31T10:59:59"), ("2027-01-04T23:00", "2027-01-04T23:00:00.001")):
        assert client.get("/api/timeline", params={"since": since, "until": until}).json()["sources"]


def test_utc_offsets_change_at_the_transitions():
    start_s, end_s = (int(datetime(year, 1, 1, tzinfo=timezone.utc).timestamp()) for year in (2027, 2028))
    offsets = list_utc_offsets(ZONE, start_s, end_s)
    changes = [(f"{datetime.fromtimestamp(ms / 1000, timezone.utc):%F %T}", offset / 3.6e6) for ms, offset in offsets]
    assert changes == [("2027-01-01 00:00:00", 11), ("2027-04-03 16:00:00", 10), ("2027-10-02 16:00:00", 11)]


@pytest.mark.parametrize("file_name", ["garden.wav", "garden.mp3"])
def test_audio_is_cut_from_the_recording_around_the_detection(client, archive_path, file_name):
    run_ffmpeg("-i", archive_path.with_name("garden.wav"), archive_path.with_name("garden.mp3"))
    update_log(archive_path, "runs", {"file": file_name}, id=1)
    for index in (0, 7, 15):
        response = client.get(f"/api/detections/d{index}/audio")
        samples, rate_hz = soundfile.read(io.BytesIO(response.content))
        onset_index = round(float(response.headers["onset-seconds"]) * rate_hz)
        assert np.argmax(np.abs(samples) > 0.3) == pytest.approx(onset_index, abs=0.02 * rate_hz)
        assert measure_peak_hz(samples, rate_hz) == get_tone_hz(index)


def test_a_clip_is_preferred_and_missing_audio_has_a_reason(client, archive_path, tmp_path):
    samples = 0.1 * np.sin(2 * np.pi * 220 * np.arange(6 * RATE_HZ) / RATE_HZ)
    (tmp_path / "scenes-clips").mkdir()
    clip = Clip("a.flac", "dog", "d1", samples, RATE_HZ, start_s=0, onset_s=3)
    (tmp_path / "scenes-clips/a.flac").write_bytes(encode_clip(clip, clip.name))
    update_log(archive_path, "detections", {"clip": "a.flac"}, uid="d1")
    assert measure_peak_hz(*soundfile.read(io.BytesIO(client.get("/api/detections/d1/audio").content))) == 220

    (tmp_path / "garden.wav").write_text("not audio")
    assert "cannot be read" in client.get("/api/detections/d2/spectrogram").json()["error"]
    (tmp_path / "garden.wav").unlink()
    assert "moved or deleted" in client.get("/api/detections/d2/audio").json()["error"]
    update_log(archive_path, "runs", {"file": None}, id=1)
    update_log(archive_path, "detections", {"clip_withheld": "speech"}, uid="d2")
    assert "speech guard" in client.get("/api/detections/d2/audio").json()["error"]
    update_log(archive_path, "detections", {"clip": "../scenes-clips/a.flac"}, uid="d3")
    for uid in ("d3", "a.flac"):
        assert client.get(f"/api/detections/{uid}/audio").status_code == 404


def test_a_write_needs_the_token_the_same_origin_and_a_valid_json_body(archive_path):
    with serve_logs(archive_path, token=TOKEN) as client:
        assert post_reviews(client, ["d1"], "rejected").status_code == 401
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        for origin in ("https://other.example", "null"):
            assert post_reviews(client, ["d1"], "rejected", headers={"Origin": origin}).status_code == 403
        assert post_reviews(client, ["d1"], "rejected", headers={"Content-Type": "text/plain"}).status_code == 415
        assert post_reviews(client, ["d1", "missing"], "rejected").status_code == 400
        for body in (b"", b"[]", b'{"reviews": [{"id": 1}]}', b"\xff", b" " * (review_routes.MAX_BODY_BYTES + 1)):
            response = client.post("/api/reviews", content=body, headers={"Content-Type": "application/json"})
            assert response.status_code == 400
        assert get_ids(client, "review=rejected") == []
        undo = post_reviews(client, ["d1"], "rejected").json()["undo"]
        assert get_ids(client, "review=rejected") == ["d1"]
        client.post("/api/reviews", json={"reviews": undo})
        assert get_ids(client, "review=rejected") == []


def test_reviews_of_a_read_only_log_are_refused_with_a_reason(client, monkeypatch):
    monkeypatch.setattr(review_routes, "is_log_writable", lambda _: False)  # root ignores file permissions
    response = post_reviews(client, ["d1"], "rejected")
    assert response.status_code == 409
    assert "scenes.db is read-only" in response.json()["error"]


@pytest.mark.parametrize(
    ("correct", "wrong", "expected"),
    [
        ([0.8] * 6, [0.6] * 4, 0.71),
        ([0.55, *[0.8] * 6], [0.6, 0.6, 0.6, 0.9], 0.71),
        ([0.8] * 5, [0.6] * 4, None),
        ([0.6] * 6, [0.8] * 4, None),
        ([0.8] * 10, [], None),
        ([], [0.8] * 10, None),
    ],
)
def test_the_suggested_threshold_has_the_fewest_errors(correct, wrong, expected):
    assert suggest_threshold(np.array(correct), np.array(wrong)) == expected


def test_teach_reads_the_exported_examples_with_their_corrected_labels(client, tmp_path):
    assert client.get("/api/reviews/examples").status_code == 404
    post_reviews(client, ["d1"], "confirmed")
    post_reviews(client, ["d2"], "rejected")
    post_reviews(client, ["d3"], "relabelled", "Bird vocalization, bird call")
    post_reviews(client, ["d4"], "relabelled", "=../a;b")
    zipfile.ZipFile(io.BytesIO(client.get("/api/reviews/examples").content)).extractall(tmp_path / "unzipped")
    examples = find_examples(tmp_path / "unzipped/reviewed-sounds")
    peaks_hz = {example.label: measure_peak_hz(*soundfile.read(example.path)) for example in examples}
    assert peaks_hz == {"dog": 600, "Bird vocalization, bird call": 800, "_.._a_b": 900}


def test_serve_shows_several_logs_without_changing_them(archive_path, tmp_path):
    (tmp_path / "old").mkdir()
    paths = [archive_path, copy_format_1_log(tmp_path / "old")]
    original_bytes = [path.read_bytes() for path in paths]
    with start_process(*COMMAND, "serve", "--db", *paths, "--listen", 0, stderr=subprocess.PIPE, text=True) as process:
        url = re.search(r"http://\S+", process.stderr.readline())[0]
        with httpx.Client(base_url=url, trust_env=False, timeout=30) as client:
            timeline = client.get("/api/timeline?since=2020-01-01&until=2030-01-01").json()
            assert len(timeline["sources"]) == len(client.get("/api/site").json()["sources"]) > 2
            for path in ("", "api/detections", "api/segments", "api/reviews/summary", "api/detections/d1/spectrogram"):
                assert client.get(path).status_code == 200
        process.terminate()
        assert "Traceback" not in process.stderr.read()
    assert [path.read_bytes() for path in paths] == original_bytes
    assert "no scene log" in run_failing_cli("serve", "--db", tmp_path / "missing.db", "--listen", 0)
