"""Measuring a microphone calibration, and choosing the source that it applies to."""

from datetime import timedelta

import numpy as np
import pytest
import soundfile

from edge_sc.calibration.microphone import CalibrationRequest, calibrate_microphone
from edge_sc.daemon.identity import get_box_name
from edge_sc.errors import UserError
from edge_sc.scenelog.database import to_us
from edge_sc.scenelog.exclusions import list_exclusions
from edge_sc.scenelog.reader import read_log
from edge_sc.settings import SettingsOverrides, load_settings
from tests.scenelog.support import select_rows
from tests.support.daemon_harness import NOON, write_run
from tests.support.helpers import run_cli, run_jsonl

RATE_HZ = 48_000


def synthesize_tone(duration_s, amplitude, frequency_hz=1000):
    return amplitude * np.sin(2 * np.pi * frequency_hz * np.arange(duration_s * RATE_HZ) / RATE_HZ)


@pytest.fixture
def log_path(tmp_path):
    return tmp_path / "log.db"


@pytest.fixture
def tone_path(tmp_path):
    """A calibrator's tone at -29 dBFS, after a second of handling noise."""
    samples = np.concatenate([synthesize_tone(1, 0.9, frequency_hz=300), synthesize_tone(7, 0.05)])
    soundfile.write(tmp_path / "tone.wav", samples, RATE_HZ)
    return tmp_path / "tone.wav"


def calibrate_with_tone(log_path, tone_path, config_path=None, **options):
    settings = load_settings(config_path, SettingsOverrides(db=log_path))
    request = CalibrationRequest(reference_db=94, is_tone=True, address=str(tone_path), **options)
    return calibrate_microphone(settings, request)


def test_command_calibrates_only_its_source_from_the_given_time(log_path, tone_path):
    for source in ("mic", "other"):
        write_run(log_path, "box", NOON, [("rain", 60, -49)] * 2, source)
    options = ["--source", "mic", "--valid-from", NOON + timedelta(seconds=60), "--db", log_path]
    result = run_cli("calibrate", "microphone", "--tone-db", 94, "--input", tone_path, *options)
    assert result.stdout == "mic on box: -29.0 dBFS is 94 dB SPL\n"
    levels = [(row.source, round(row.laeq_db), row.level_unit) for row in read_log(log_path)]
    assert levels == [("mic", -49, "dBFS"), ("other", -49, "dBFS"), ("mic", 74, "dB SPL"), ("other", -49, "dBFS")]
    (event,) = run_jsonl("log", "--events", "--db", log_path)
    assert (event["kind"], event["value"]) == ("calibration", pytest.approx(123, abs=0.1))


def test_meter_reading_is_compared_with_uncalibrated_logged_levels(log_path):
    write_run(log_path, "box", NOON, [("rain", 60, -50), ("rain", 60, -40)])
    settings = load_settings(None, SettingsOverrides(db=log_path))
    request = CalibrationRequest(reference_db=65, is_tone=False, since=NOON + timedelta(seconds=60), valid_from=NOON)
    for _ in range(2):  # the second measurement must not include the first offset
        calibrate_microphone(settings, request)
        assert [row.laeq_db for row in read_log(log_path)] == [55, 65]


@pytest.mark.parametrize(
    ("box", "source", "expected"),
    [
        ("meadow", "pond", ("meadow-0a1b2c", "pond")),
        ("Meadow-0a1b2c", "POND", ("meadow-0a1b2c", "pond")),
        (None, "hedge", ("wood-3d4e5f", "hedge")),
        ("shed", "pond", (get_box_name("shed"), "pond")),
        (None, "pond", (get_box_name("shed"), "pond")),  # this machine, under the name of `daemon --box`
    ],
)
def test_box_and_source_resolve_to_the_logged_names(log_path, tone_path, box, source, expected):
    for key in [("meadow-0a1b2c", "pond"), ("wood-3d4e5f", "hedge"), (get_box_name("shed"), "pond")]:
        write_run(log_path, key[0], NOON, [("rain", 5, -50)], key[1])
    calibrate_with_tone(log_path, tone_path, box=box, source=source)
    assert select_rows(log_path, "SELECT box, source FROM calibrations") == [expected]


@pytest.mark.parametrize(
    ("box", "source"),
    [("medow", "pond"), ("meadow", "pnod"), (None, "pond"), (None, None), (None, "default")],
    ids=["unknown box", "unknown source", "ambiguous box", "no source", "source of this machine"],
)
def test_unknown_or_ambiguous_source_is_refused_with_the_choices(log_path, tone_path, box, source):
    for logged_box in ("meadow-0a1b2c", "wood-3d4e5f"):
        write_run(log_path, logged_box, NOON, [("rain", 5, -50)], "pond")
    with pytest.raises(UserError, match="--box 'wood-3d4e5f' --source 'pond'"):
        calibrate_with_tone(log_path, tone_path, box=box, source=source)
    assert select_rows(log_path, "SELECT * FROM calibrations") == []


def test_configured_source_can_be_calibrated_before_its_first_run(tmp_path, log_path, tone_path):
    config_path = tmp_path / "config.toml"
    config_path.write_text('box = "meadow"\n[[source]]\ninput = "USB Audio"\nname = "pond"\n')
    calibration = calibrate_with_tone(log_path, tone_path, config_path, source="pond")
    assert (calibration.box, calibration.source) == (get_box_name("meadow"), "pond")


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (synthesize_tone(5, 1.0), "clipped"),
        (synthesize_tone(5, 1.0) * np.geomspace(0.01, 0.5, 5 * RATE_HZ), "not steady"),
        (synthesize_tone(5, 0.0), "muted"),
        (synthesize_tone(1, 0.1), "at least 2 s"),
    ],
)
def test_unusable_tone_is_refused(tmp_path, log_path, samples, message):
    soundfile.write(tmp_path / "tone.wav", samples, RATE_HZ)
    with pytest.raises(UserError, match=message):
        calibrate_with_tone(log_path, tmp_path / "tone.wav")


def test_logged_tone_is_marked_once_over_its_whole_duration(tmp_path):
    path = tmp_path / "tone.db"
    write_run(path, "box", NOON, [("birds", 300, -70), ("alarm", 40, -26), ("birds", 300, -70)])
    since = NOON + timedelta(seconds=310)
    request = CalibrationRequest(reference_db=94, is_tone=True, since=since, until=since + timedelta(seconds=10))
    for _ in range(2):
        calibrate_microphone(load_settings(None, SettingsOverrides(db=path)), request)
    (exclusion,) = list_exclusions(path)
    assert (exclusion.from_us - to_us(NOON), exclusion.to_us - to_us(NOON)) == (290 * 10**6, 350 * 10**6)
