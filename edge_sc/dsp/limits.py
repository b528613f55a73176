"""The supported range of sample rates and channel counts."""

from edge_sc.errors import UserError

MIN_RATE_HZ = 1000
MAX_RATE_HZ = 768_000
MAX_CHANNELS = 256


def check_format(rate_hz: float, channel_count: int = 1) -> None:
    if not MIN_RATE_HZ <= rate_hz <= MAX_RATE_HZ:
        raise UserError(f"a sample rate of {rate_hz} Hz is outside {MIN_RATE_HZ} to {MAX_RATE_HZ} Hz")
    check_channels(channel_count)


def check_channels(channel_count: int) -> None:
    if not 1 <= channel_count <= MAX_CHANNELS:
        raise UserError(f"{channel_count} channels is outside 1 to {MAX_CHANNELS}")
