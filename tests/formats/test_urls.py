"""Parsing URLs with unescaped passwords, and names that contain no secret."""

from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from edge_sc.errors import UserError
from edge_sc.formats.urls import is_url, parse_url, redact_source_name, redact_url

SECRETS = st.text("Zq7@:/?#&;=%+ []é", max_size=5).map(lambda middle: f"Zq{middle}qZ")
TEMPLATES = [
    "rtsp://me:{}@cam.local/live",
    "https://{}@cam.local/live",
    "rtsp://cam.local:7447/{}",
    "rtmp://cam.local/live/{}",
    "rtsp://cam.local/user=me_password={}_channel=1",
    "http://cam.local/a.cgi?loginuse=me&loginpas={}",
    "http://cam.local?{}",
    "http://cam.local/live#{}",
    "srt://cam.local:9000?streamid=#!::u={}",
    "rtsp:/me:{}@cam.local",
    "rtsp//cam.local/{}",
    "cam.local/{}",
    "cam:7447/{}",
]


@pytest.mark.parametrize("template", TEMPLATES)
@settings(max_examples=15)
@given(secret=SECRETS)
@example(secret="Zq/qZ")
@example(secret="Zq@qZ")
@example(secret="Zq:/@qZ")
@example(secret="Zq#@qZ")
def test_no_part_of_a_secret_is_in_the_name(template, secret):
    name = redact_url(template.format(secret))
    assert "Z" not in name
    assert redact_url(name) == name


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("rtsp://me:secret@cam:554/Streaming/Channels/101", "rtsp://cam:554/Streaming/Channels/101"),
        ("rtsp://me:a/b?c#d@cam/cam/realmonitor?channel=1&subtype=0", "rtsp://cam/cam/realmonitor?channel=1&subtype=0"),
        ("tcp://[::1]:9000", "tcp://[::1]:9000"),
        ("rtsp://me:secret@cam:554/a?channel=2", "rtsp://cam:554/#bebcca"),  # stored in logs, so it must not change
    ],
)
def test_the_host_and_conventional_paths_stay_readable(url, expected):
    assert redact_url(url) == expected


@pytest.mark.parametrize("text", ["USB Mic: Audio (hw:1,0)", "Line In/Mic", "default", r"C:\sounds\a.wav", "-"])
def test_device_names_and_paths_are_not_urls(text):
    assert not is_url(text)
    assert redact_url(text) == text


def test_streams_of_one_host_have_distinct_names():
    resources = [f"/{index}AbCdEf" for index in range(16)] + ["/a?camera=front", "/a?camera=back", "/", ""]
    assert len({redact_url(f"rtsp://nvr.local{resource}") for resource in resources}) == len(resources)


@pytest.mark.parametrize("template", ["rtsp://me:{}@cam/door", "http://cam/a?user=me&loginpas={}&camera=2"])
def test_a_changed_password_keeps_the_name(template):
    assert redact_url(template.format("old")) == redact_url(template.format("new;1"))


@pytest.mark.parametrize(
    ("url", "stored_name"),
    [
        ("rtsp://me:secret@cam/door", "rtsp://cam/door"),
        ("rtsp://me:se/cr@et@cam/door", "rtsp://cam/door"),
        ("rtsp://cam/user=me&password=secret&channel=1", "rtsp://cam/user=me&password=***&channel=1"),
        ("http://cam/a?access_token=secret", "http://cam/a?access_token=***"),
        ("http://cam/a?password=se;cret", "http://cam/a?password=***;cret"),
        ("http://cam/a?jwt=secret", "http://cam/a?jwt=secret"),
    ],
)
def test_a_format_1_name_maps_to_the_name_of_the_same_url(url, stored_name):
    assert redact_source_name(stored_name) == redact_url(url)
    assert redact_source_name(f"{stored_name}, channel 2") == f"{redact_url(url)}, channel 2"


@settings(max_examples=300)
@given(password=SECRETS.filter(lambda text: "%" not in text))
@example(password="p@ss#1")
@example(password="100%")
def test_a_password_with_reserved_characters_is_escaped_or_rejected_as_ambiguous(password):
    url = f"rtsp://me:{password}@cam.local:554/live?channel=1"
    if redact_url(url).startswith("url://#"):
        assert "@" in password
        with pytest.raises(UserError, match=r"^[^Z]*%40[^Z]*$"):
            parse_url(url)
    else:
        parts = urlsplit(parse_url(url).format_escaped())
        assert (parts.hostname, parts.port, parts.path, parts.query) == ("cam.local", 554, "/live", "channel=1")
        assert unquote(parts.password) == password


@pytest.mark.parametrize("url", ["rtsp://me:p%40ss@cam/a", "http://cam.local:80/a?user=me@example.org"])
def test_a_valid_url_is_unchanged(url):
    assert parse_url(url).format_escaped() == url
