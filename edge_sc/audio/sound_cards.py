"""The ALSA cards that are being recorded from, as the kernel reports them."""

import re
from dataclasses import dataclass
from pathlib import Path

_ALSA_DIRECTORY = Path("/proc/asound")
# For example " 1 [Device         ]: USB-Audio - USB PnP Sound Device"
_CARD_PATTERN = re.compile(r"^ *(?P<index>\d+) \[.*?\]: .*? - (?P<name>.+)$", re.MULTILINE)
_OWNER_PATTERN = re.compile(r"^owner_pid *: (?P<pid>\d+)", re.MULTILINE)  # a closed substream has no such line


@dataclass(frozen=True)
class BusyCard:
    name: str  # PortAudio's device name begins with it
    owner_pid: int


def _read_proc_file(path: Path) -> str:
    """Empty where there is no ALSA, or if the card was just unplugged."""
    try:
        return path.read_text("utf-8", errors="replace")
    except OSError:
        return ""


def list_busy_cards() -> list[BusyCard]:
    busy_cards = []
    for card in _CARD_PATTERN.finditer(_read_proc_file(_ALSA_DIRECTORY / "cards")):
        for status_path in _ALSA_DIRECTORY.glob(f"card{card['index']}/pcm*c/sub*/status"):
            owner = _OWNER_PATTERN.search(_read_proc_file(status_path))
            if owner:
                busy_cards.append(BusyCard(card["name"].strip(), int(owner["pid"])))
    return busy_cards
