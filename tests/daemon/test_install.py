"""`edge-sc service`: the unit and its environment file. No test starts a service."""

import os
import pwd
import re
import shlex
import shutil
import stat
import subprocess
from pathlib import Path

import pytest

from edge_sc.daemon.install import plan_service
from edge_sc.errors import UserError
from tests.support.helpers import require_dependency, run_cli, run_failing_cli

TOKEN = 'a "long" $token \\ `with` 100%'


@pytest.fixture
def environment(monkeypatch):
    """`plan_service` modifies the environment, so it gets a copy."""
    monkeypatch.setattr(os, "environ", dict(os.environ))
    os.environ.pop("SUDO_USER", None)
    return os.environ


def verify_unit(path):
    """Returns the unit's settings, after systemd has accepted it."""
    require_dependency(shutil.which("systemd-analyze"), "needs systemd-analyze")
    result = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
    assert result.returncode == 0
    assert "edge-sc" not in result.stderr
    return dict(line.split("=", 1) for line in path.read_text().splitlines() if "=" in line and line[0] != "#")


def test_unit_is_valid_hardened_and_can_write_the_default_log(tmp_path):
    config_path = tmp_path / '50% "a" $b.toml'
    config_path.write_text("model = 'light'\n[[source]]\ninput = 'rtsp://me:secret@127.0.0.1:9/a'")
    run_cli("service", "--config", config_path, "--unit-dir", tmp_path)
    unit = verify_unit(tmp_path / "edge-sc.service")
    assert unit["Type"] == "notify"
    assert unit["ProtectSystem"] == "strict"
    assert unit["User"] == pwd.getpwuid(os.getuid()).pw_name
    assert {"audio", "video"} <= set(unit["SupplementaryGroups"].split())
    assert not {"PrivateDevices", "DevicePolicy", "DeviceAllow", "ProtectClock", "EnvironmentFile"} & set(unit)
    assert "secret" not in str(unit)
    assert unit["ExecStart"].endswith(r'50%% \"a\" $$b.toml"')
    log_directory = Path(os.environ["XDG_DATA_HOME"], "edge-sc")
    assert stat.S_IMODE(log_directory.stat().st_mode) == 0o700
    assert f'"{log_directory}"' in unit["ReadWritePaths"]
    assert f'"XDG_DATA_HOME={log_directory.parent}"' in unit["Environment"]
    assert str(log_directory) in run_failing_cli("log")


def test_token_from_the_environment_goes_to_a_private_file_and_survives_a_reinstall(tmp_path, environment):
    config_path = tmp_path / "box.toml"
    config_path.write_text("model = 'light'\n[http]\nlisten = '0.0.0.0:8080'")
    with pytest.raises(UserError, match="preserve-env=EDGE_SC_TOKEN"):
        plan_service(config_path, tmp_path)

    run_cli("service", "--config", config_path, "--unit-dir", tmp_path, env=environment | {"EDGE_SC_TOKEN": TOKEN})
    unit = verify_unit(tmp_path / "edge-sc.service")
    assert "long" not in str(unit)
    environment_path = Path(unit["EnvironmentFile"])
    assert stat.S_IMODE(environment_path.stat().st_mode) == 0o600
    # systemd.exec(5) gives double-quoted values the shell's escapes.
    script = '. "$0"; printf %s "$EDGE_SC_TOKEN"'
    assert subprocess.check_output(["sh", "-c", script, environment_path], text=True) == TOKEN

    assert f"EnvironmentFile={environment_path}\n" in plan_service(config_path, tmp_path).unit_text


@pytest.mark.parametrize("address", ["demo", "-", "recording.wav"])
def test_finite_inputs_are_rejected(tmp_path, environment, address):
    config_path = tmp_path / "box.toml"
    config_path.write_text(f"[[source]]\ninput = '{address}'")
    with pytest.raises(UserError, match="needs microphones or streams"):
        plan_service(config_path, tmp_path)


def test_under_sudo_the_service_runs_as_the_invoking_user(monkeypatch):
    monkeypatch.setattr(os, "environ", {"SUDO_USER": "daemon", "HOME": "/root"})
    monkeypatch.setattr(os, "getuid", lambda: 0)
    plan = plan_service(None)
    assert "User=daemon\n" in plan.unit_text
    assert plan.log_path == Path(pwd.getpwnam("daemon").pw_dir, ".local/share/edge-sc/scenes.db")


def test_pre_start_commands_recreate_the_writable_directories_and_load_the_gpu_modules(tmp_path, environment):
    modprobe_path = tmp_path / "nvidia-modprobe"
    modprobe_path.touch(mode=0o755)
    environment["PATH"] += f"{os.pathsep}{tmp_path}"
    plan = plan_service(None, tmp_path)
    plan.unit_path.write_text(plan.unit_text)
    unit = verify_unit(plan.unit_path)
    assert "nvpmodel.service" in unit["After"].split()

    lines = re.findall(r"^ExecStartPre=(.*)", plan.unit_text, re.MULTILINE)
    mkdir_command, *modprobe_commands = map(shlex.split, lines)
    assert [command[0] for command in modprobe_commands] == [f"-+{shutil.which('nvidia-modprobe')}"] * 2
    assert mkdir_command[:4] == ["+runuser", "--user", plan.user, "--"]
    subprocess.run(mkdir_command[4:], check=True)
    for directory in shlex.split(unit["ReadWritePaths"]):
        assert stat.S_IMODE(Path(directory).stat().st_mode) == 0o700
