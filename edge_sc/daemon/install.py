"""Installs the daemon as a systemd service that runs as the invoking user, also under sudo."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edge_sc.audio.sources import InputKind, get_input_kind
from edge_sc.daemon.unit_file import format_environment_line, format_unit
from edge_sc.errors import UserError
from edge_sc.formats.atomic_write import write_text_atomically
from edge_sc.settings import TOKEN_VARIABLE, HttpSettings, load_settings

UNIT_NAME = "edge-sc.service"
ENVIRONMENT_FILE_NAME = "edge-sc.env"
SYSTEM_UNIT_DIRECTORY = Path("/etc/systemd/system")
_DEVICE_GROUPS = ("audio", "video", "render")
_XDG_DEFAULTS = {"XDG_DATA_HOME": ".local/share", "XDG_CACHE_HOME": ".cache", "XDG_CONFIG_HOME": ".config"}
_SUDO_COMMAND = f"sudo --preserve-env={TOKEN_VARIABLE}"
# Runs as the service's user. Loading the model builds and caches its engines.
_PREPARE_SCRIPT = """
import logging, pathlib, sys
from edge_sc import Classifier, UserError
from edge_sc.formats.directories import create_private_directory
logging.basicConfig(format="%(message)s", level=logging.INFO)
model, backend, precision, *directories = sys.argv[1:]
try:
    for directory in directories:
        create_private_directory(pathlib.Path(directory))
    Classifier(model, backend, precision or None)
except (UserError, OSError) as error:
    sys.exit(str(error))
"""


@dataclass(frozen=True)
class ServicePlan:
    unit_path: Path
    unit_text: str
    environment_path: Path
    environment_text: str | None = field(repr=False)  # None if there is no environment file to write
    log_path: Path
    prepare_command: list[str]
    user: str
    groups: list[str]


def _build_environment(home: str, user_id: int) -> dict[str, str]:
    environment = {name: os.environ.get(name) or str(Path(home, default)) for name, default in _XDG_DEFAULTS.items()}
    # Without a writable cache, the driver compiles the kernels at every start.
    environment["CUDA_CACHE_PATH"] = str(Path(environment["XDG_CACHE_HOME"], "edge-sc", "cuda"))
    environment["XDG_RUNTIME_DIR"] = f"/run/user/{user_id}"  # has the socket of the user's sound server, if any
    return environment


def _plan_token(http: HttpSettings, environment_path: Path) -> tuple[bool, str | None]:
    """Returns whether the unit needs the environment file, and the text to write there, if any."""
    if not http.listen:
        return False, None
    if http.token is None and environment_path.exists():  # a reinstall keeps the token
        return True, None
    try:
        http.check_token()
    except UserError as error:
        raise UserError(f"{error} (under sudo, use `{_SUDO_COMMAND}`)") from None
    if http.token is None or http.token != os.environ.get(TOKEN_VARIABLE):
        return False, None
    return True, format_environment_line(TOKEN_VARIABLE, http.token)


def plan_service(config_path: Path | None, unit_directory: Path = SYSTEM_UNIT_DIRECTORY) -> ServicePlan:
    """Sets HOME and the XDG variables of this process to the user's, so that all defaults are that user's."""
    if sys.platform != "linux":
        raise UserError("`edge-sc service` is for Linux with systemd")
    import grp
    import pwd

    is_under_sudo = os.getuid() == 0 and "SUDO_USER" in os.environ
    account = pwd.getpwnam(os.environ["SUDO_USER"]) if is_under_sudo else pwd.getpwuid(os.getuid())
    environment = _build_environment(account.pw_dir, account.pw_uid)
    os.environ.update(environment, HOME=account.pw_dir)

    settings = load_settings(config_path)
    if any(get_input_kind(source.input) not in (InputKind.DEVICE, InputKind.URL) for source in settings.source):
        raise UserError(
            "a service needs microphones or streams; a file, `demo` or `-` would be logged at every restart"
        )
    environment_path = unit_directory.absolute() / ENVIRONMENT_FILE_NAME
    needs_environment_file, environment_text = _plan_token(settings.http, environment_path)

    directories = [settings.db.parent, Path(environment["XDG_CACHE_HOME"], "edge-sc")]
    if settings.clips.folder:
        directories.append(settings.clips.folder)
    groups = [group.gr_name for group in grp.getgrall() if group.gr_name in _DEVICE_GROUPS]
    command = [sys.executable, "-m", "edge_sc", "daemon"]
    if config_path:
        command += ["--config", str(config_path.absolute())]
    unit_text = format_unit(
        command,
        account.pw_name,
        groups,
        environment,
        environment_path if needs_environment_file else None,
        directories,
        shutil.which("nvidia-modprobe"),
    )
    prepare_arguments = [settings.model, settings.backend, settings.precision or "", *directories]
    return ServicePlan(
        unit_path=unit_directory / UNIT_NAME,
        unit_text=unit_text,
        environment_path=environment_path,
        environment_text=environment_text,
        log_path=settings.db,
        prepare_command=[sys.executable, "-c", _PREPARE_SCRIPT, *map(str, prepare_arguments)],
        user=account.pw_name,
        groups=groups,
    )


def install_service(plan: ServicePlan) -> None:
    import pwd

    if not os.access(plan.unit_path.parent, os.W_OK):
        sudo = _SUDO_COMMAND if plan.environment_text else "sudo"
        raise UserError(f"cannot write to {plan.unit_path.parent}; run: {sudo} {sys.executable} -m edge_sc service")
    credentials: dict[str, Any] = {}
    if os.getuid() == 0:
        account = pwd.getpwnam(plan.user)
        credentials = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": plan.groups}
    if subprocess.run(plan.prepare_command, cwd="/", **credentials).returncode:
        raise UserError(f"the model does not load for the user {plan.user}; nothing was installed")
    if plan.environment_text:  # systemd reads it as root, before it drops privileges
        write_text_atomically(plan.environment_path, plan.environment_text, private=True)
    write_text_atomically(plan.unit_path, plan.unit_text)


def start_service() -> None:
    for arguments in (["daemon-reload"], ["enable", UNIT_NAME], ["restart", UNIT_NAME]):
        if subprocess.run(["systemctl", *arguments]).returncode:
            raise UserError(f"`systemctl {' '.join(arguments)}` failed; see `journalctl -u edge-sc`")
