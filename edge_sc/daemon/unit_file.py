"""The text of the systemd unit and of its environment file."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

_UNIT_TEMPLATE = """\
[Unit]
Description=edge-sc: acoustic scene classifier
After=sound.target network.target nvpmodel.service
RequiresMountsFor={directories}
StartLimitIntervalSec=0

[Service]
Type=notify
# The + prefix runs a command outside the sandbox, which needs its writable directories and cannot load GPU modules.
{pre_start_lines}
ExecStart={command}
User={user}
SupplementaryGroups={groups}
Environment={environment}{environment_file_line}
Restart=always
RestartSec=5
WatchdogSec=120
# After an upgrade the engine is built again, which takes minutes.
TimeoutStartSec=30min
KillMode=mixed

# No PrivateDevices or DevicePolicy: they would hide the sound card and the GPU.
# No ProtectClock: it implies a device policy, and forbids asking whether the clock is synchronised.
# No MemoryDenyWriteExecute: PortAudio's callback and CUDA both need generated code.
ProtectSystem=strict
ProtectHome=read-only
ReadWritePaths={directories}
PrivateTmp=yes
NoNewPrivileges=yes
CapabilityBoundingSet=
ProtectControlGroups=yes
ProtectHostname=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK
RestrictNamespaces=yes
RestrictSUIDSGID=yes
LockPersonality=yes
SystemCallArchitectures=native

[Install]
WantedBy=multi-user.target
"""
_WORD_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", "%": "%%"})


def _quote_words(words: Sequence[object]) -> str:
    return " ".join(f'"{str(word).translate(_WORD_ESCAPES)}"' for word in words)


def _format_command(command: Sequence[object]) -> str:
    """systemd expands variables in the arguments, but not in the executable's path."""
    return _quote_words([command[0], *(str(argument).replace("$", "$$") for argument in command[1:])])


def _format_pre_start_lines(user: str, writable_directories: Sequence[Path], modprobe_path: str | None) -> str:
    # As `user`, so that a symbolic link in these paths cannot make root create a directory elsewhere.
    commands = [["+runuser", "--user", user, "--", "mkdir", "--parents", "--mode=700", *writable_directories]]
    if modprobe_path:
        commands.append([f"-+{modprobe_path}", "--create-nvidia-device-file=0"])
        commands.append([f"-+{modprobe_path}", "--create-nvidia-device-file=0", "--unified-memory"])
    return "\n".join(f"ExecStartPre={_format_command(command)}" for command in commands)


def format_unit(
    command: Sequence[object],
    user: str,
    groups: Sequence[str],
    environment: Mapping[str, object],
    environment_path: Path | None,
    writable_directories: Sequence[Path],
    modprobe_path: str | None = None,
) -> str:
    """Every user can read a unit, so secrets belong in the file at `environment_path`, not in `environment`."""
    environment_file_line = f"\nEnvironmentFile={environment_path}" if environment_path else ""
    return _UNIT_TEMPLATE.format(
        pre_start_lines=_format_pre_start_lines(user, writable_directories, modprobe_path),
        command=_format_command(command),
        user=user,
        groups=" ".join(groups),
        environment=_quote_words([f"{name}={value}" for name, value in environment.items()]),
        environment_file_line=environment_file_line.replace("%", "%%"),  # this setting takes no quotes
        directories=_quote_words(writable_directories),
    )


def format_environment_line(name: str, value: str) -> str:
    escaped_value = re.sub(r'["\\`$]', r"\\\g<0>", value)
    return f'{name}="{escaped_value}"\n'
