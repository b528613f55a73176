"""Start times and recorder names from file names and headers."""

import struct
from datetime import timezone
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from edge_sc.audio.recorder_metadata import ZoneOptions, read_recording_metadata
from tests.support.recordings import AUDIOMOTH_SERIAL, pack_audiomoth_header, pack_chunk, run_ffmpeg, write_wav

BERLIN = ZoneInfo("Europe/Berlin")
SITE_ZONES = ZoneOptions(BERLIN, is_configured=True)
WAMD_FIELDS = {2: b"S4A1", 5: b"2020-07-01 05:00:00-4:00"}
WAMD = pack_chunk(b"wamd", b"".join(struct.pack("<HI", key, len(text)) + text for key, text in WAMD_FIELDS.items()))
GUANO = pack_chunk(b"guan", b"GUANO|Version:1.0\nSerial:SMU2\nTimestamp:2020-07-01T05:00:00+09:30\n")


def read_metadata(path, header=b"", trailer=b"", zones=SITE_ZONES):
    return read_recording_metadata(write_wav(path, np.zeros(9), header, trailer), zones)


@pytest.mark.parametrize(
    ("stem", "start", "recorder"),
    [
        ("5E0BE100", "2020-01-01T00:00:00+00:00", None),
        ("20200701_050000", "2020-07-01T05:00:00+00:00", None),
        ("20200701_050000T", "2020-07-01T05:00:00+00:00", None),
        ("20200701_050000-2", "2020-07-01T05:00:00+00:00", None),
        ("20200701_050000 (1)", "2020-07-01T05:00:00+00:00", None),
        (f"{AUDIOMOTH_SERIAL}_20200701_050000", "2020-07-01T05:00:00+00:00", AUDIOMOTH_SERIAL),
        ("POND_0+1_20200701$050000", "2020-07-01T05:00:00+02:00", "POND"),
        ("SITE1_20200701_050000", "2020-07-01T05:00:00+02:00", "SITE1"),
        ("SITE1_20200701_050000_250", "2020-07-01T05:00:00.250000+02:00", "SITE1"),
        ("SITE1_20200701_050000-0001", "2020-07-01T05:00:00+02:00", "SITE1"),
        ("20200301_20200701_050000", "2020-07-01T05:00:00+02:00", "20200301"),
        ("S4A012345678_20200701_050000", "2020-07-01T05:00:00+02:00", "S4A012345678"),
        ("S20200701T050000250+1000_E20200701T060000250+1000", "2020-07-01T05:00:00.250000+10:00", None),
        ("S20200701T050000.982648+1000_E20200701T060000.9+1000_-12.3+78.9", "2020-07-01T05:00:00.982648+10:00", None),
        ("20200701T050000-0330_Dawn_-18.2656+144.5564", "2020-07-01T05:00:00-03:30", None),
        ("20200701_050000_+10.0013-075.0015", "2020-07-01T05:00:00+02:00", None),
        ("20200701_050000_Bar29 [27.2819 90.1361]", "2020-07-01T05:00:00+02:00", None),
        ("SwiftOne_20200701_050000_-0400", "2020-07-01T05:00:00-04:00", "SwiftOne"),
        ("Swift_20200701_050000(+0100)", "2020-07-01T05:00:00+01:00", "Swift"),
        ("Swift_20200701_050000Z", "2020-07-01T05:00:00+00:00", "Swift"),
        ("5783.200701050000", "2020-07-01T05:00:00+02:00", "5783"),
        ("1677738025.200701050000.d24", "2020-07-01T05:00:00+02:00", "1677738025"),
        ("2020-07-01-birdnet-05:00:00", "2020-07-01T05:00:00+02:00", None),
        ("2020-07-01-birdnet-RTSP_2-05_00_00", "2020-07-01T05:00:00+02:00", None),
        ("20201341_250000", None, None),
        ("60160435", None, None),
    ],
)
def test_start_and_recorder_from_the_name(tmp_path, stem, start, recorder):
    metadata = read_metadata(tmp_path / f"{stem}.wav")
    assert (metadata.start and metadata.start.isoformat()) == start
    assert metadata.recorder == recorder
    assert metadata.warnings == ()


@pytest.mark.parametrize(
    ("stem", "header", "trailer", "offset", "recorder"),
    [
        ("20200701_050000T", pack_audiomoth_header("05:00:00 01/07/2020 (UTC-3:30)"), b"", "-03:30", AUDIOMOTH_SERIAL),
        ("20200701_050000", pack_audiomoth_header("05:00:00 01/07/2020 (UTC-2)"), b"", "-02:00", AUDIOMOTH_SERIAL),
        ("a", pack_audiomoth_header("05:00:00 01/07/2020 (UTC)", deployment_id="AB"), b"", "+00:00", AUDIOMOTH_SERIAL),
        ("POND_20200701_050000", b"", WAMD, "-04:00", "S4A1"),
        ("renamed", b"", GUANO, "+09:30", "SMU2"),
        ("TAKE0001", pack_chunk(b"bext", bytes(320) + b"2020-07-0105:00:00" + bytes(264)), b"", "+02:00", None),
        ("TAKE0001", pack_chunk(b"bext", bytes(320) + b"2020:07:0105.00.00" + bytes(264)), b"", "+02:00", None),
    ],
    ids=["AudioMoth", "AudioMoth hours", "deployment id", "wamd", "GUANO", "bext", "bext separators"],
)
def test_start_and_recorder_from_the_header(tmp_path, stem, header, trailer, offset, recorder):
    metadata = read_metadata(tmp_path / f"{stem}.wav", header, trailer)
    assert metadata.start.isoformat() == f"2020-07-01T05:00:00{offset}"
    assert metadata.recorder == recorder


def test_audiomoth_header_survives_conversion_to_flac(tmp_path):
    wav_path = tmp_path / "20200701_050000.WAV"
    expected = read_metadata(wav_path, pack_audiomoth_header("05:00:00 01/07/2020 (UTC+5)"))
    run_ffmpeg("-i", wav_path, wav_path.with_suffix(".flac"))
    assert read_recording_metadata(wav_path.with_suffix(".flac"), SITE_ZONES) == expected


@pytest.mark.parametrize(
    ("stem", "zones", "offset", "warning"),
    [
        ("POND_20201025_023000", SITE_ZONES, "+0200", "daylight saving"),
        ("POND_20200329_023000", SITE_ZONES, "+0100", "daylight saving"),
        ("POND_20200701_050000-02", SITE_ZONES, "+0200", "may be a UTC offset"),
        ("20190101_123456_20200701_050000", SITE_ZONES, "+0100", "2 timestamps"),
        ("2020-07-01 05-00-00", ZoneOptions(BERLIN), "+0000", "no time zone"),
        ("20200701_050000", ZoneOptions(timezone.utc, override=BERLIN), "+0200", "UTC by default"),
        ("Robin-85-2020-07-01-birdnet-05:00:00", SITE_ZONES, "+0200", "clip"),
    ],
)
def test_ambiguous_name_has_a_warning(tmp_path, stem, zones, offset, warning):
    metadata = read_metadata(tmp_path / f"{stem}.wav", zones=zones)
    (message,) = metadata.warnings
    assert warning in message
    assert f"{metadata.start:%z}" == offset
