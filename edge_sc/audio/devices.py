"""Input devices as PortAudio lists them, under names that are stable across reboots. Does not import NumPy."""

import difflib
import re
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edge_sc.audio.sound_cards import list_busy_cards
from edge_sc.errors import SourceError, UserError

_ALSA_SUFFIX_PATTERN = re.compile(r" ?\((?P<plug>plug)?hw:(?P<card>\d+),(?P<device>\d+)\)$")
_APE_PATTERN = re.compile(r"\bAPE:")  # a Jetson's Audio Processing Engine, whose ports are unconnected by default
_PORTAUDIO_MISSING_MESSAGE = "PortAudio is missing; on Debian, Ubuntu or JetPack: sudo apt install libportaudio2"
_SYSFS_SOUND_DIRECTORY = Path("/sys/class/sound")


class DeviceUnavailableError(SourceError):
    """The device is absent or busy, so a retry may succeed."""


@dataclass(frozen=True)
class Device:
    name: str  # without ALSA's card number, which changes between boots
    port: str  # distinguishes identical USB devices
    host_api: str
    channels: int
    rate_hz: int
    default: bool
    index: int

    @property
    def identity(self) -> str:
        return f"{self.name} on {self.port}" if self.port else self.name


def require_portaudio() -> None:
    """Finds the library as sounddevice does, without initialising it. The wheels for other systems bundle it."""
    import ctypes.util

    if sys.platform == "linux" and not ctypes.util.find_library("portaudio"):
        raise UserError(_PORTAUDIO_MISSING_MESSAGE)


def import_sounddevice() -> Any:
    try:
        import sounddevice
    except OSError as error:
        raise UserError(_PORTAUDIO_MISSING_MESSAGE) from error
    except Exception as error:  # PortAudioError, which is defined by the module that failed to import
        raise DeviceUnavailableError(
            f"PortAudio could not initialise ({error}); some builds need a running sound server: install "
            "pipewire-pulse, and for a service run `sudo loginctl enable-linger $USER`"
        ) from error
    return sounddevice


def remove_card_number(name: str) -> str:
    return _ALSA_SUFFIX_PATTERN.sub(lambda match: "" if match["device"] == "0" else f" #{match['device']}", name)


def is_hardware_name(name: str) -> bool:
    """Whether PortAudio's name is that of a card without a conversion layer, so its channel count is the real one."""
    suffix = _ALSA_SUFFIX_PATTERN.search(name)
    return bool(suffix and not suffix["plug"])


def find_usb_port(name: str) -> str:
    """Empty for a device that is not a USB sound card."""
    suffix = _ALSA_SUFFIX_PATTERN.search(name)
    if not suffix:
        return ""
    interface = (_SYSFS_SOUND_DIRECTORY / f"card{suffix['card']}" / "device").resolve().name
    port = re.fullmatch(r"\d+-([\d.]+):.*", interface)
    return f"USB port {port[1]}" if port else ""


def _correct_jetson_default(devices: list[Device]) -> list[Device]:
    """On a Jetson the system's default is an APE port, or is routed to one. A sole USB input replaces it."""
    if not any(_APE_PATTERN.search(device.name) for device in devices):
        return devices
    usb_devices = [device for device in devices if device.port]
    if len(usb_devices) == 1:
        return [replace(device, default=device in usb_devices) for device in devices]
    return [replace(device, default=False) if _APE_PATTERN.search(device.name) else device for device in devices]


def list_input_devices() -> list[Device]:
    sounddevice = import_sounddevice()
    devices = [
        Device(
            name=remove_card_number(device["name"]),
            port=find_usb_port(device["name"]),
            host_api=sounddevice.query_hostapis(device["hostapi"])["name"],
            channels=device["max_input_channels"],
            rate_hz=round(device["default_samplerate"]),
            default=device["index"] == sounddevice.default.device[0],
            index=device["index"],
        )
        for device in sounddevice.query_devices()
        if device["max_input_channels"]
    ]
    return _correct_jetson_default(devices)


def _normalize_name(name: str) -> str:
    return " ".join(remove_card_number(name).casefold().split())


def _format_choices(devices: list[Device], requested: str) -> str:
    """The most similar names first. Each is compared by a prefix too, because a partial name is enough."""

    def compute_similarity(name: str) -> float:
        candidates = _normalize_name(name), _normalize_name(name)[: len(requested)]
        return max(difflib.SequenceMatcher(None, requested, candidate).ratio() for candidate in candidates)

    names = sorted(dict.fromkeys(device.name for device in devices), key=compute_similarity, reverse=True)
    if not names:
        return "no input device is connected"
    return f"did you mean {' or '.join(map(repr, names[:2]))}? `edge-sc devices` lists all"


def _check_not_busy(requested: str) -> None:
    """PortAudio omits a card that another process has open. An empty `requested` matches every card."""
    for card in list_busy_cards():
        card_name = _normalize_name(card.name)
        if requested in card_name or requested.startswith(f"{card_name}:"):
            raise DeviceUnavailableError(
                f"{card.name!r} is busy: process {card.owner_pid} is recording from it; "
                "if that is the service, first run `sudo systemctl stop edge-sc`"
            )


def choose_device(devices: list[Device], name: str | None, exact: bool = False) -> Device:
    """Matches the name, with or without the port, or unless `exact` a unique substring. Ignores case and spacing."""
    if name is None:
        defaults = [device for device in devices if device.default]
        if not defaults:
            _check_not_busy("")
            raise DeviceUnavailableError("there is no default microphone; see `edge-sc devices`, or try `--input demo`")
        return defaults[0]
    requested = _normalize_name(name)
    if re.match(r"(plug)?hw:|\d+$", requested):
        raise UserError(f"card numbers such as {name!r} change between boots; give a name from `edge-sc devices`")
    matches = [
        device for device in devices if requested in (_normalize_name(device.name), _normalize_name(device.identity))
    ]
    if not matches and not exact:
        matches = [device for device in devices if requested in _normalize_name(device.name)]
    identities = sorted({device.identity for device in matches})
    if not identities:
        _check_not_busy(requested)
        hint = "is it still plugged in?" if exact else _format_choices(devices, requested)
        raise DeviceUnavailableError(f"there is no file or input device {name!r}; {hint}")
    if len(identities) > 1:
        raise UserError(f"{name!r} matches several devices; choose one of {', '.join(map(repr, identities))}")
    return matches[0]


def is_same_device(first_name: str, second_name: str) -> bool:
    """Whether two names, either of which may be partial, select one device. Lists devices only if they overlap."""
    first = _normalize_name(first_name)
    second = _normalize_name(second_name)
    if first == second:
        return True
    if first not in second and second not in first:
        return False
    try:
        devices = list_input_devices()
        return choose_device(devices, first_name) == choose_device(devices, second_name)
    except UserError:
        return False
