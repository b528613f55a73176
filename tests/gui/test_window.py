"""The real widgets, with the real pipeline behind them."""

import csv
import gc
import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from datetime import datetime, timezone
from itertools import islice

import httpx
import numpy as np
import pytest
import soundfile
from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QColor, QDropEvent, QPalette
from PySide6.QtWidgets import QComboBox, QLabel

from edge_sc.audio import demo as demo_module
from edge_sc.audio.microphone import Microphone
from edge_sc.formats.rows import Format
from edge_sc.gui.main_window import MainWindow
from edge_sc.gui.sessions.remote import RemoteSession
from edge_sc.gui.ui_state import UiState, get_ui_state_path
from edge_sc.scenelog.calibrations import Calibration, add_calibration
from edge_sc.scenelog.detections import DetectionQuery, read_detections
from edge_sc.scenelog.reader import read_log
from edge_sc.scenelog.reviews import REVIEW_STATES
from edge_sc.settings import SettingsOverrides, get_default_log_path, get_default_settings_path, load_settings
from edge_sc.teaching.example_store import ExampleStore
from tests.support.daemon_harness import NOON, add_null_source, start_pulseaudio, write_run
from tests.support.helpers import (
    COMMAND,
    RATE,
    ROOT,
    find_free_port,
    is_port_open,
    require_dependency,
    run_cli,
    run_failing_cli,
    start_process,
    wait_until,
)

TOKEN = "a token of some length"
DEMO_LABELS = ["birds", "siren", "rain", "quiet", "alarm"]


@pytest.fixture
def wait_for(qtbot):
    """Like `wait_until`, but runs Qt's event loop."""
    return lambda condition: qtbot.waitUntil(lambda: bool(condition()), timeout=60_000)


@pytest.fixture
def open_window(qtbot):
    def create_window(*arguments, **options):
        window = MainWindow(load_settings(None, SettingsOverrides(backend="cpu")), *arguments, **options)
        qtbot.addWidget(window)
        window.show()
        return window

    yield create_window
    gc.collect()  # otherwise another test's worker thread might destroy these widgets


@pytest.fixture
def siren(demo):
    return demo[8 * RATE : 16 * RATE]


@pytest.fixture
def recording(tmp_path, demo):
    soundfile.write(tmp_path / "<b>walk.flac", np.stack([demo, demo[::-1]], axis=1), RATE)
    return tmp_path / "<b>walk.flac"


def write_settings(text):
    get_default_settings_path().parent.mkdir(parents=True, exist_ok=True)
    get_default_settings_path().write_text(text)


def pick_option(picker, title):
    index = picker.findText(title)
    assert index >= 0
    picker.setCurrentIndex(index)
    picker.activated.emit(index)


def map_time(window, time_s):
    view = window.time_view
    return view.mapFromScene(view.spectrogram_pane.mapViewToScene(QPointF(time_s, 0.5)))


def submit_label(qtbot, window, label, button):
    window.teaching.label_box.clearEditText()
    qtbot.keyClicks(window.teaching.label_box, label)
    qtbot.mouseClick(button, Qt.MouseButton.LeftButton)


def drop_file(window, path):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(path)])
    window.dropEvent(QDropEvent(QPointF(), Qt.DropAction.CopyAction, data, Qt.LeftButton, Qt.NoModifier))


def list_labels(window):
    return [segment.cause or segment.label for segment in window.session.buffer.get_segments()]


def list_corrections():
    return [(row.label, row.corrected_label) for row in read_log(get_default_log_path()) if row.corrected_label]


def list_detected_labels(window):
    return [label for label, _, _ in window.workspace.prediction.detections.rows]


def get_headline(window):
    return window.workspace.prediction.headline.text()


def get_banner(window):
    return window.status.banner.text()


def get_buffered_s(window):
    segment = window.session.buffer.open_segment
    return segment.end_s - window.session.buffer.start_s if segment else 0


def is_file_done(window):
    buffer = window.session.buffer
    return not window.session.is_live and buffer.closed_segments and buffer.closed_segments[-1].end_s > 39.9


def test_demo_is_taught_and_undone_without_touching_the_log(open_window, qtbot, wait_for, monkeypatch, siren):
    monkeypatch.setattr(demo_module, "synthesize_demo_recording", lambda: siren)
    window = open_window("no such microphone")
    pickers = window.input.pickers
    wait_for(lambda: "no such microphone" in get_banner(window))
    pick_option(pickers.source, "Demo")
    wait_for(lambda: get_headline(window) == "siren" and get_buffered_s(window) > 6)
    assert not window.status.banner.isVisible()
    assert window.workspace.prediction.bars.scores[0][0] == "siren"
    assert "siren" in window.workspace.legend.labels
    wait_for(lambda: "siren" in list_detected_labels(window))
    for text in ("demo at 16000 Hz", "default", "cpu", "latency"):
        assert text in window.status.status_line.text()

    position = map_time(window, window.session.buffer.end_s - 3)
    qtbot.mouseClick(window.time_view.viewport(), Qt.MouseButton.LeftButton, pos=position)
    assert window.menus.pause.isChecked()
    submit_label(qtbot, window, "../ambulance", window.teaching.teach_button)
    wait_for(lambda: "valid directory name" in get_banner(window))
    assert not window.teaching.relabel_button.isEnabled()
    submit_label(qtbot, window, "ambulance", window.teaching.teach_button)
    wait_for(lambda: get_headline(window) == "ambulance" and window.time_view.is_following)
    assert pickers.model.currentText() == "taught"
    (example,) = ExampleStore().list_examples()
    assert (example.label, example.metadata.heard_as, example.metadata.log) == ("ambulance", "siren", None)

    qtbot.mouseClick(window.teaching.undo_button, Qt.MouseButton.LeftButton)
    wait_for(lambda: get_headline(window) == "siren" and pickers.model.currentText() == "default")
    assert not ExampleStore().list_examples()
    assert not window.models.taught_model.path.exists()
    window.close()
    log_path = get_default_log_path()
    assert "demo" not in {row.source for row in (read_log(log_path) if log_path.exists() else ())}


def test_capture_continues_while_paused_and_configured_outputs_stay_off(open_window, wait_for):
    port = find_free_port()
    write_settings(f'[http]\nlisten = "127.0.0.1:{port}"\n')
    window = open_window("demo", model="light")
    view = window.time_view
    wait_for(lambda: window.session.buffer.open_segment)
    window.menus.pause.trigger()
    paused_range_s = view.range_s
    paused_at_s = window.session.buffer.end_s
    wait_for(lambda: window.session.buffer.end_s > paused_at_s + 1)
    assert view.range_s == paused_range_s
    view.zoom_by(1000)
    assert view.width_s == 600
    window.menus.pause.trigger()
    wait_for(lambda: view.range_s[1] > paused_range_s[1] + 1)
    assert not is_port_open(port)
    assert not get_default_log_path().exists()


def test_dropped_file_is_labelled_and_taught_and_state_is_restored(open_window, qtbot, wait_for, recording, tmp_path):
    window = open_window("demo", model="light")
    pickers = window.input.pickers
    wait_for(lambda: window.session.buffer.open_segment)
    (tmp_path / "bad.wav").write_text("not audio")
    drop_file(window, tmp_path / "bad.wav")
    wait_for(lambda: "bad.wav" in get_banner(window))
    assert pickers.source.currentText() == "Demo"

    drop_file(window, recording)
    wait_for(lambda: pickers.source.currentText() == recording.name)
    pick_option(pickers.channel, "Channel 1")
    wait_for(lambda: list_labels(window) == DEMO_LABELS and is_file_done(window))
    viewport = window.time_view.viewport()
    qtbot.mousePress(viewport, Qt.MouseButton.LeftButton, pos=map_time(window, 17))
    for time_s in (19, 21, 23):
        qtbot.wait(50)  # pyqtgraph rate-limits mouse moves
        qtbot.mouseMove(viewport, map_time(window, time_s))
    qtbot.mouseRelease(viewport, Qt.MouseButton.LeftButton, pos=map_time(window, 23))
    assert window.time_view.selection == pytest.approx((17, 23), abs=0.2)
    assert get_headline(window) == "rain"
    submit_label(qtbot, window, "shower", window.teaching.teach_button)
    wait_for(lambda: list_labels(window) == ["birds", "siren", "shower", "quiet", "alarm"])
    wait_for(lambda: [span.label for span in window.time_view.ribbon.corrections] == ["shower"])
    window.close()
    assert not get_default_log_path().exists()

    reopened = open_window()
    wait_for(lambda: reopened.session.state)
    assert reopened.input.pickers.source.currentText() == "Demo"
    assert reopened.input.pickers.model.currentText() == "taught"
    wait_for(lambda: reopened.teaching.table.rows == [["shower", "rain", "6.0 s", str(recording)]])


def test_history_row_opens_its_recording_and_corrections_reach_the_log(open_window, qtbot, wait_for, demo, tmp_path):
    write_settings('[site]\ntimezone = "UTC"\n')
    path = tmp_path / "SITE_20250601_053000.wav"
    soundfile.write(path, demo, RATE)
    run_cli("classify", path, "--model", "light", "--db", get_default_log_path())
    first_row = next(iter(read_log(get_default_log_path())))
    add_calibration(get_default_log_path(), Calibration(first_row.box, first_row.source, 0, 0, 94, offset_db=100))
    window = open_window("demo", model="light")
    history = window.history
    window.menus.show_history.trigger()
    history.period_box.setCurrentText("All")
    wait_for(lambda: [row[2] for row in history.table.rows] == DEMO_LABELS[::-1])
    assert history.table_view.viewport().height() >= 6 * history.table_view.rowHeight(0)

    history.table_view.activated.emit(history.table.index(2, 0))
    wait_for(lambda: "LAeq" in window.selection_bar.description.text())
    assert get_headline(window) == "rain"
    rain_row = next(row for row in read_log(get_default_log_path()) if row.label == "rain")
    description = window.selection_bar.description.text()
    assert f"from {rain_row.start.astimezone(timezone.utc):%H:%M}:1" in description
    assert float(description.split("LAeq ")[1].split(",")[0]) == pytest.approx(rain_row.laeq_db, abs=0.2)
    assert description.endswith("dB SPL")
    assert window.session.recording_start == datetime(2025, 6, 1, 5, 30, tzinfo=timezone.utc)

    submit_label(qtbot, window, "shower", window.teaching.relabel_button)
    wait_for(lambda: [row[3] for row in history.table.rows] == ["", "", "shower", "", ""])
    assert not ExampleStore().list_examples()
    assert window.input.pickers.model.currentText() == "light"
    window.menus.undo.trigger()
    wait_for(lambda: not list_corrections() and window.teaching.teach_button.text() == "Teach")

    window.time_view.select_segment(12)
    submit_label(qtbot, window, "ambulance", window.teaching.teach_button)
    wait_for(lambda: "ambulance" in list_labels(window))
    assert list_corrections() == [("siren", "ambulance")]
    window.menus.undo.trigger()
    wait_for(lambda: "siren" in list_labels(window))
    assert not list_corrections()


def test_detections_are_reviewed_from_lanes_and_history(open_window, qtbot, wait_for, demo, tmp_path):
    write_settings('[detections]\nlabels = ["siren"]\n')
    path = tmp_path / "SITE_20250601_053000.wav"
    soundfile.write(path, demo[4 * RATE : 20 * RATE], RATE)
    run_cli("classify", path, "--model", "light", "--db", get_default_log_path())
    window = open_window(str(path), model="light")
    view = window.time_view
    history = window.history

    def wait_for_review(*expected):
        def get_review():
            row = next(read_detections(get_default_log_path(), DetectionQuery(reviews=REVIEW_STATES)))
            return row.review, row.corrected_label

        wait_for(lambda: get_review() == expected and window.teaching.teach_button.text() == "Teach")

    wait_for(lambda: window.session.buffer.closed_segments and window.session.buffer.closed_segments[-1].end_s > 15.9)
    wait_for(lambda: view.lane_names.list_names() == ["siren", "", ""])
    detection = window.session.buffer.detections.get_detections()[0]
    position = view.lanes_pane.mapViewToScene(QPointF((detection.start_s + detection.end_s) / 2, 0.85))
    qtbot.mouseClick(view.viewport(), Qt.MouseButton.LeftButton, pos=view.mapFromScene(position))
    assert view.selected_detection == detection
    window.menus.reject.trigger()
    wait_for_review("rejected", None)
    wait_for(lambda: window.selection_bar.description.text().startswith("siren (rejected)"))
    submit_label(qtbot, window, "ambulance", window.teaching.relabel_button)
    wait_for_review("relabelled", "ambulance")
    wait_for(lambda: "ambulance" in view.lane_names.list_names())
    assert not list_corrections()
    window.menus.undo.trigger()
    wait_for_review("rejected", None)

    view.select_span(None)
    window.menus.show_history.trigger()
    history.track_box.setCurrentText("Detections")
    wait_for(lambda: history.table.rows and history.table.rows[-1][2:4] == ["siren", "rejected"])
    history.table_view.selectRow(len(history.table.rows) - 1)
    history.table_view.activated.emit(history.table_view.currentIndex())
    assert view.selected_detection == detection
    qtbot.mouseClick(history.confirm_button, Qt.MouseButton.LeftButton)
    wait_for_review("confirmed", None)
    history.export_rows(tmp_path / "found.txt", Format.audacity)
    wait_for((tmp_path / "found.txt").exists)
    assert "\tsiren\n" in (tmp_path / "found.txt").read_text()

    view.select_span((6, 7))
    submit_label(qtbot, window, "whoop", window.teaching.relabel_button)
    wait_for(lambda: view.ribbon.corrections)
    (row,) = [row for row in read_log(get_default_log_path()) if row.corrected_label]
    assert (row.start - window.session.recording_start).total_seconds() == pytest.approx(6)
    assert row.duration_s == pytest.approx(1)


def test_history_plays_the_clip_of_a_deleted_recording(open_window, wait_for, siren, tmp_path, monkeypatch):
    path = tmp_path / "SITE_20250601_053000.wav"
    soundfile.write(path, siren, RATE)
    clip_options = "--label", "siren", "--clips", tmp_path / "clips", "--allow-speech"
    run_cli("classify", path, "--model", "light", "--db", get_default_log_path(), *clip_options)
    path.unlink()
    window = open_window("demo", model="light")
    played = []
    monkeypatch.setattr(window.selection_bar.player, "play_audio", lambda read_audio: played.append(read_audio()))
    history = window.history
    window.menus.show_history.trigger()
    history.show_all_periods()
    history.track_box.setCurrentText("Detections")
    wait_for(lambda: history.table.rows)
    history.table_view.selectRow([row[6] for row in history.table.rows].index("saved"))
    history.play_button.click()
    (audio,) = played
    assert audio.samples.std() == pytest.approx(siren.std(), rel=0.2)

    shutil.rmtree(tmp_path / "clips")
    history.play_button.click()
    assert "no longer at" in get_banner(window)


def test_history_is_searched_and_exported(open_window, qtbot, wait_for, recording, tmp_path):
    write_run(get_default_log_path(), "box", NOON, [("rain", 60, -40), ("=dog", 5, -20), ("stalled", 9, None)])
    window = open_window(str(recording), model="light")
    history = window.history
    window.menus.show_history.trigger()
    history.period_box.setCurrentText("All")
    wait_for(lambda: [row[2] for row in history.table.rows] == ["gap: stalled", "=dog", "rain"])
    qtbot.keyClicks(history.search_box, "DO")
    wait_for(lambda: len(history.table.rows) == 1 and window.session.state)
    history.table_view.activated.emit(history.table.index(0, 0))
    assert "has no audio" in get_banner(window)
    history.export_rows(tmp_path / "found.csv", Format.csv)
    history.export_rows(tmp_path / "found.txt", Format.audacity)
    wait_for(lambda: len(list(tmp_path.glob("found.*"))) == 2)
    assert [row["label"] for row in csv.DictReader((tmp_path / "found.csv").read_text().splitlines())] == ["'=dog"]
    assert (tmp_path / "found.txt").read_text() == "0.000000\t5.000000\t=dog\n"


def test_failed_export_leaves_the_previous_file(open_window, wait_for, recording, tmp_path):
    window = open_window(str(recording), model="light")
    wait_for(lambda: window.session.state)
    get_default_log_path().parent.mkdir(parents=True, exist_ok=True)
    get_default_log_path().write_text("not a database" * 100)
    (tmp_path / "found.csv").write_text("previous export")
    window.history.export_rows(tmp_path / "found.csv", Format.csv)
    wait_for(lambda: get_banner(window))
    assert (tmp_path / "found.csv").read_text() == "previous export"


def test_plot_follows_the_system_palette_and_names_narrow_segments(open_window, qapp, wait_for, recording):
    window = open_window(str(recording), 1, "light")
    view = window.time_view
    original_palette = qapp.palette()
    wait_for(lambda: is_file_done(window))
    try:
        for shade in ("#202020", "#f0f0f0"):
            qapp.setPalette(QPalette(QColor(shade), QColor(shade)))
            wait_for(lambda shade=shade: view.grab().toImage().pixelColor(3, 3).name() == shade)
    finally:
        qapp.setPalette(original_palette)
    image = view.grab().toImage()
    rain_lightness = image.pixelColor(map_time(window, 20)).lightness()
    quiet_lightness = image.pixelColor(map_time(window, 28)).lightness()
    assert rain_lightness > quiet_lightness + 50
    assert view.ribbon.callout_labels == []

    view.buffer.capacity_s = 600
    view.zoom_by(15)
    view.grab()
    assert view.ribbon.callout_labels[0] == "birds"


def test_window_ini_of_the_first_release_opens_and_loses_its_url():
    get_ui_state_path().parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(ROOT / "tests/stored/window-1/window.ini", get_ui_state_path())
    assert UiState.load() == UiState(width_s=45, low_db=-100, keep=False, base_model="light", use_taught=True)
    assert "hunter2" not in get_ui_state_path().read_text()


@pytest.mark.parametrize("name", [None, "porch"])
def test_url_secrets_reach_no_widget_and_no_file(open_window, wait_for, name):
    secrets = "s3cretPassw0rd", "Zx81kQ7mPw3v9TtA", "c0deOfTheDay"
    url = "rtsp://user:{}@127.0.0.1:{port}/{}?code={}".format(*secrets, port=find_free_port())
    if name:
        write_settings(f'[[source]]\ninput = "{url}"\nname = "{name}"\n')
    window = open_window(url, model="light")
    wait_for(lambda: window.session.state and get_banner(window))
    texts = [label.text() for label in window.findChildren(QLabel)]
    for box in window.findChildren(QComboBox):
        texts += [f"{box.itemText(index)} {box.itemData(index)}" for index in range(box.count())]
    window.close()
    texts.append(get_ui_state_path().read_text())
    assert [secret for secret in secrets if secret in " ".join(texts)] == []
    assert UiState.load().address == name
    if name:
        assert {row.source for row in read_log(get_default_log_path())} == {name}


@pytest.fixture
def pactl(monkeypatch):
    with start_pulseaudio() as (environment, run_pactl):
        for name in ("HOME", "XDG_RUNTIME_DIR", "PULSE_SERVER"):
            monkeypatch.setenv(name, environment[name])
        yield run_pactl


def test_microphone_is_classified_played_back_and_reconnected(open_window, qtbot, wait_for, pactl, tmp_path, siren):
    soundfile.write(tmp_path / "loud.wav", np.tile(siren * 30, 8).clip(-1, 1), RATE)
    window = open_window(model="light")
    player = window.selection_bar.player
    with start_process("paplay", tmp_path / "loud.wav"):
        wait_for(lambda: get_headline(window) == "siren" and window.workspace.prediction.meter.shows_clipping)
    wait_for(lambda: window.input.pickers.source.findText("pulse") >= 0 and get_latest_top_label(window) == "quiet")
    # The output is looped back to the microphone, so the playback is classified too.
    window.time_view.select_span((window.session.buffer.start_s, window.session.buffer.end_s))
    wait_for(window.selection_bar.play_button.isEnabled)
    qtbot.mouseClick(window.selection_bar.play_button, Qt.MouseButton.LeftButton)
    window.time_view.select_span(None)
    wait_for(lambda: player.is_playing and get_latest_top_label(window) == "siren")
    wait_for(lambda: not player.is_playing)

    assert pactl("unload-module", "module-null-sink")
    wait_for(lambda: get_headline(window) == "no audio" and window.status.banner.isVisible())
    assert add_null_source(pactl)
    wait_for(lambda: get_headline(window) != "no audio" and not window.status.banner.isVisible())
    window.close()


def get_latest_top_label(window):
    buffer = window.session.buffer
    scores = buffer.get_top_scores(buffer.start_s, buffer.end_s)[-1].scores
    return max(scores, key=scores.get)


def test_model_switch_keeps_the_microphone_open_under_its_configured_name(open_window, wait_for, pactl, monkeypatch):
    connection_count = 0
    original_connect = Microphone.connect

    def count_connection(microphone):
        nonlocal connection_count
        connection_count += 1
        return original_connect(microphone)

    monkeypatch.setattr(Microphone, "connect", count_connection)
    write_settings('[[source]]\ninput = "pulse"\nname = "kitchen"\n')
    window = open_window("pulse", model="light")
    wait_for(lambda: window.session.buffer.open_segment and window.session.buffer.spectrogram)
    pick_option(window.input.pickers.model, "default")
    wait_for(lambda: window.session.state.model == "default")
    switched_at_s = window.session.buffer.end_s
    wait_for(lambda: window.session.buffer.end_s > switched_at_s + 1)

    second_window = open_window("kitchen", model="light")
    wait_for(lambda: second_window.session.buffer.spectrogram)
    assert "does not add to it" in second_window.session.error.text
    second_window.close()
    window.close()
    assert connection_count == 2  # one for each window
    assert {row.source for row in read_log(get_default_log_path())} == {"kitchen"}


@contextmanager
def start_remote_daemon(port, log_path, audio_path):
    feeder_command = "ffmpeg", "-v", "quiet", "-re", "-stream_loop", "-1", "-i", audio_path, "-f", "s16le", "-"
    options = "--input", "-", "--live", "--model", "light", "--listen", port, "--db", log_path
    environment = os.environ | {"EDGE_SC_TOKEN": TOKEN}
    with (
        start_process(*feeder_command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as feeder,
        start_process(*COMMAND, "daemon", *options, stdin=feeder.stdout, stdout=subprocess.DEVNULL, env=environment),
    ):
        wait_until(lambda: is_port_open(port))
        yield


def test_remote_session_reconnects_and_receives_no_audio(open_window, wait_for, tmp_path, siren):
    require_dependency(shutil.which("ffmpeg"), "needs ffmpeg")
    soundfile.write(tmp_path / "siren.wav", siren, RATE)
    port = find_free_port()
    daemon_arguments = port, tmp_path / "remote.db", tmp_path / "siren.wav"
    window = open_window(remote=RemoteSession(f"127.0.0.1:{port}", TOKEN))
    wait_for(lambda: "No connection" in get_banner(window))
    with start_remote_daemon(*daemon_arguments):
        wait_for(lambda: get_headline(window) == "siren" and not window.status.banner.isVisible())
        wait_for(lambda: window.session.buffer.spectrogram)
        assert window.session.buffer.spectrogram.column_s == 0.25
        assert not window.session.can_teach
        window.menus.show_history.trigger()
        wait_for(lambda: window.history.poll_rows() or window.history.table.rows)
        wait_for(lambda: "siren" in list_detected_labels(window) and "siren" in window.time_view.lanes.lane_by_label)
        window.history.track_box.setCurrentText("Detections")
        wait_for(lambda: window.history.poll_rows() or "siren" in [row[2] for row in window.history.table.rows])
        assert not window.history.confirm_button.isVisible()
        unauthorised_window = open_window(remote=RemoteSession(f"http://127.0.0.1:{port}/", None))
        wait_for(lambda: "requires its token" in get_banner(unauthorised_window))
        headers = {"Authorization": f"Bearer {TOKEN}"}
        with httpx.stream("GET", f"http://127.0.0.1:{port}/api/view", headers=headers, trust_env=False) as response:
            lines = list(islice(response.iter_lines(), 40))
        updates = [json.loads(line.removeprefix("data:")) for line in lines if line.startswith("data:")]
        assert {key for update in updates for key in update} <= {
            "columns",
            "level",
            "rankings",
            "ended",
            "open",
            "state",
            "detections",
        }
        assert max(len(update["columns"]["cells"]) for update in updates if "columns" in update) < 1000
    wait_for(lambda: "No connection" in get_banner(window) and get_headline(window) == "no audio")
    assert not list_detected_labels(window)
    with start_remote_daemon(*daemon_arguments):
        wait_for(lambda: get_headline(window) == "siren" and not window.status.banner.isVisible())
    first_label, _, last_label = list_labels(window)
    assert (first_label, last_label) == ("siren", "siren")


def test_command_saves_its_state_and_exits_on_sigterm():
    url = f"rtsp://127.0.0.1:{find_free_port()}/"
    with start_process(*COMMAND, "gui", "--input", url, "--model", "light", stderr=subprocess.PIPE) as process:
        wait_until(lambda: get_default_log_path().exists() and list(read_log(get_default_log_path())))
        process.terminate()
        assert process.wait(30) == 0
        assert b"Traceback" not in process.stderr.read()
    assert "base_model=light" in get_ui_state_path().read_text()


def test_invalid_arguments_get_one_error_line():
    assert "http://HOST:PORT" in run_failing_cli("gui", "--connect", "ftp://user:secret@127.0.0.1")
    if sys.platform == "linux":
        environment = {key: value for key, value in os.environ.items() if "DISPLAY" not in key and "QT_" not in key}
        assert "no display" in run_failing_cli("gui", env=environment)
