"""A box's name. It ends in a hardware tag, because boxes cloned from one image share everything else."""

import hashlib
import socket
import uuid
from pathlib import Path

_SERIAL_NUMBER_PATH = Path("/proc/device-tree/serial-number")  # Jetson, Raspberry Pi
_INTERFACES_DIRECTORY = Path("/sys/class/net")
_PERMANENT_ADDRESS_TYPE = b"0"
_RANDOM_NODE_BIT = 1 << 40  # set by `uuid.getnode` when it finds no MAC address


def _read_hardware_id() -> bytes:
    if _SERIAL_NUMBER_PATH.exists():
        serial_number = _SERIAL_NUMBER_PATH.read_bytes().strip(b"\0 0\n")
        if serial_number:
            return serial_number
    # Built-in interfaces sort before USB adapters, which may be unplugged.
    interfaces = sorted(
        ("/usb" in str(device.resolve()), (device.parent / "address").read_bytes())
        for device in _INTERFACES_DIRECTORY.glob("*/device")
        if (device.parent / "addr_assign_type").read_bytes().strip() == _PERMANENT_ADDRESS_TYPE
    )
    if interfaces:
        _, mac_address = interfaces[0]
        return mac_address
    node = uuid.getnode()
    return socket.gethostname().encode() if node & _RANDOM_NODE_BIT else str(node).encode()


def get_box_name(configured_name: str | None = None) -> str:
    prefix = configured_name or socket.gethostname().partition(".")[0]
    return f"{prefix}-{hashlib.sha256(_read_hardware_id()).hexdigest()[:6]}"
