"""The settings file, its overrides and its error messages."""

import os
from pathlib import Path

import pytest

from edge_sc.errors import UserError
from edge_sc.settings import SettingsOverrides, get_default_log_path, load_settings
from tests.support.helpers import run_cli, run_jsonl

SETTINGS_TEXT = 'box = "Wiese Süd"\ndb = "log.db"\nmodel = "light"\n[[source]]\ninput = "demo"\nname = "pond"\n'
TOKEN = "sixteen-characters-or-more"


@pytest.fixture
def load_text(tmp_path):
    def load_settings_text(text, **overrides):
        path = tmp_path / "box.toml"
        path.write_text(text, "utf-8")
        return load_settings(path, SettingsOverrides(**overrides))

    return load_settings_text


def test_commands_read_the_default_file_and_input_keeps_the_configured_name():
    directory = Path(os.environ["XDG_CONFIG_HOME"], "edge-sc")
    directory.mkdir()
    (directory / "config.toml").write_text(SETTINGS_TEXT, "utf-8")
    run_cli("daemon", "--input", "demo", "--db", directory / "log.db")
    runs = {(row["box"][:9], row["source"], row["model"].partition("-")[0]) for row in run_jsonl("log")}
    assert runs == {("Wiese Süd", "pond", "light")}
    assert (directory / "log.db").exists()


def test_overrides_replace_single_keys_of_a_section(load_text):
    text = "model = 'light'\nbackend = 'cpu'\n[site]\ntimezone = 'asia/tokyo'\nday_starts = 6"
    settings = load_text(text, model="default", day_starts=0, listen=8080)
    assert (settings.model, settings.backend) == ("default", "cpu")
    assert (settings.site.timezone, settings.site.day_starts) == ("Asia/Tokyo", 0)
    assert settings.http.address == ("127.0.0.1", 8080)


def test_db_is_explicit_only_if_a_flag_or_the_file_names_it(load_text):
    assert not load_text("box = 'a'").has_explicit_db
    assert load_text("db = 'log.db'").has_explicit_db
    assert load_text("", db=get_default_log_path()).has_explicit_db


def test_paths_in_the_file_are_relative_to_it_and_flags_to_the_working_directory(load_text, tmp_path):
    (tmp_path / "a.wav").touch()
    text = "db = 'x.db'\nclips.folder = '~/c'\nsource = [{input = 'a.wav', ca_file = 'ca.pem'}, {input = 'USB'}]"
    settings = load_text(text)
    assert settings.db == tmp_path / "x.db"
    assert settings.clips.folder == Path.home() / "c"
    assert settings.source[0].ca_file == tmp_path / "ca.pem"
    assert [source.input for source in settings.source] == [str(tmp_path / "a.wav"), "USB"]
    assert load_text(text, db=Path("y.db")).db == Path.cwd() / "y.db"


def test_the_token_is_the_only_setting_from_the_environment(load_text, monkeypatch):
    for name in ("EDGE_SC_TOKEN", "EDGE_SC_BOX", "box"):
        monkeypatch.setenv(name, TOKEN)
    settings = load_text("[http]\nlisten = 8080")
    assert settings.http.token == TOKEN
    assert settings.box is None
    assert TOKEN not in repr(settings)
    assert load_text("[http]\ntoken = 'from the file'").http.token == "from the file"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("listen = '0.0.0.0:80'", "set http.token"),
        ("listen = 80\ntoken = 'secret'", "at least 16"),
        (f'listen = 80\ntoken = "{TOKEN}\\n"', "control character"),
    ],
)
def test_the_token_is_checked_for_serving_and_not_for_loading(load_text, text, message):
    settings = load_text(f"[http]\n{text}")
    with pytest.raises(UserError, match=message):
        settings.http.check_token()


def test_a_byte_order_mark_crlf_and_a_single_source_table_give_the_same_settings(tmp_path):
    (tmp_path / "a.toml").write_text(SETTINGS_TEXT, "utf-8")
    variant = SETTINGS_TEXT.replace("[[source]]", "[source]").strip()
    (tmp_path / "b.toml").write_text(variant, "utf-8-sig", newline="\r\n")
    assert load_settings(tmp_path / "a.toml").model_dump() == load_settings(tmp_path / "b.toml").model_dump()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("modle = 'light'", "no key 'modle'; did you mean 'model'"),
        ("_env_file = 'x'", "no key '_env_file'"),
        ("backend = 'gpu'", "backend.*'tensorrt'"),
        ("db = 5", "db"),
        ("db = ''", "db"),
        ("http = 8080", "http"),
        ("[[source]]\n[[source]]\nchannel = 0", r"source\[2\].channel"),
        ("source = ['rtsp://me:secret@host']", r"source\[1\]"),
        ("[clips]\nquota_mb = nan", "clips.quota_mb"),
        ("[clips]\nallow_speech = 'no'", "clips.allow_speech"),
        ("[site]\ntimezone = 'Berlin'", "site.timezone"),
        ("[site]\nevening_starts = 5", r"evening_starts \(5\).*in that order"),
        ("[http]\nlisten = 99999", "http.listen"),
        ("[mqtt]\nurl = 'mqtt://me:secret/x@host'", "mqtt.url.*%2F"),
        ("[mqtt]\nurl = 'mqtt://me:secret@host'\nca_file = 'ca.pem'", "mqtts://"),
        pytest.param("[[source]]\n" * 129, "at most 128", id="129 sources"),
        ("box = ", "not valid TOML.*line 1|not valid TOML.*end of"),
    ],
)
def test_an_error_names_the_key_and_never_the_value(load_text, text, message):
    with pytest.raises(UserError, match=message) as raised:
        load_text(text)
    assert "secret" not in str(raised.value)
