"""One interface over files, pipes, the demo, microphones and network streams.

`select_sources` decides which configured source an input refers to, and `create_source` is the one way to open it.
"""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from edge_sc.audio import demo
from edge_sc.audio.capture_process import CaptureRequest
from edge_sc.audio.devices import is_same_device
from edge_sc.audio.files import AUDIO_SUFFIXES, AudioFile
from edge_sc.audio.messages import AudioBlock, ConnectFunction, MessageStream
from edge_sc.audio.microphone import Microphone
from edge_sc.audio.pipe import PipeFormat, read_standard_input
from edge_sc.dsp.limits import check_format
from edge_sc.errors import UserError
from edge_sc.formats.urls import is_url, redact_source_name
from edge_sc.settings import MAX_SOURCES, Settings, SourceSettings, format_validation_error, remove_none_values

DEFAULT_MICROPHONE = "default"


@dataclass(frozen=True)
class Source:
    name: str  # contains no secret
    live: bool  # runs in real time, and is reopened after a failure
    connect: ConnectFunction
    is_pipe: bool = False  # cannot be reopened, and its rate is declared by the user


class InputKind(Enum):
    PIPE = auto()
    DEMO = auto()
    FILE = auto()
    URL = auto()
    DEVICE = auto()


@dataclass(frozen=True, kw_only=True, repr=False)
class SourceOverrides:
    """Command-line flags that select and modify sources; None means not given."""

    inputs: Sequence[str] | None = None  # each an `input` or the `name` of a configured source
    channel: int | None = None
    rate: int | None = None
    channels: int | None = None
    sample_format: str | None = None
    live: bool | None = None


def get_input_kind(address: str | None) -> InputKind:
    if not address:
        return InputKind.DEVICE
    if address == "-":
        return InputKind.PIPE
    if address == "demo":
        return InputKind.DEMO
    if os.path.isfile(address):  # noqa: PTH113 (pathlib raises for an overlong name)
        return InputKind.FILE
    if is_url(address):
        return InputKind.URL
    if address.startswith((os.sep, ".", "~")) or Path(address).suffix.lower() in AUDIO_SUFFIXES:
        return InputKind.FILE
    if os.sep in address and os.path.exists(address):  # noqa: PTH110
        return InputKind.FILE
    return InputKind.DEVICE


def _is_same_input(first: str | None, second: str | None) -> bool:
    kind = get_input_kind(first)
    if kind != get_input_kind(second):
        return False
    first = (first or DEFAULT_MICROPHONE).strip()
    second = (second or DEFAULT_MICROPHONE).strip()
    if kind == InputKind.FILE:
        return os.path.realpath(first) == os.path.realpath(second)
    if kind == InputKind.DEVICE:
        return is_same_device(first, second)
    return first == second


def _match_configured_sources(settings: Settings, address: str, channel: int | None) -> list[SourceSettings]:
    """A configured name, and with it a calibration, applies only to the channel that it was configured for."""
    candidates = [source for source in settings.source if _is_same_input(source.input, address)]
    if not candidates:
        candidates = [source for source in settings.source if source.name == address]
    if not candidates:
        return [SourceSettings(input=address or None)]
    matches = [source for source in candidates if source.channel == channel]
    if matches:
        return matches[:1]
    if channel is None:
        return candidates
    return [candidates[0].model_copy(update={"name": None})]


def select_sources(settings: Settings, overrides: SourceOverrides | None = None) -> list[SourceSettings]:
    """The configured sources or, with `overrides.inputs`, those inputs with whatever is configured for them.

    An empty input is the system's microphone. An input whose channels are configured as separate sources selects
    all of them, unless `overrides.channel` selects one.
    """
    overrides = overrides or SourceOverrides()
    changes = remove_none_values(vars(overrides) | {"inputs": None})
    sources = [] if overrides.inputs else list(settings.source)
    for address in overrides.inputs or ():
        sources += _match_configured_sources(settings, address, overrides.channel)
    if len(sources) > MAX_SOURCES:
        raise UserError(f"{len(sources)} sources are given; the limit is {MAX_SOURCES}")
    # Beside a pipe, the format flags describe the pipe only.
    has_pipe = any(get_input_kind(source.input) == InputKind.PIPE for source in sources)
    device_changes = {key: value for key, value in changes.items() if not (has_pipe and key in ("rate", "channels"))}
    try:
        return [
            SourceSettings(
                **source.model_dump(exclude_unset=True)
                | (device_changes if get_input_kind(source.input) == InputKind.DEVICE else changes)
            )
            for source in sources
        ]
    except ValidationError as error:
        raise UserError(format_validation_error(error)) from None


def _read_demo() -> MessageStream:
    yield AudioBlock(demo.synthesize_demo_recording()[:, None], demo.RATE_HZ)


def _read_file(path: Path) -> MessageStream:
    with AudioFile(path) as file:
        for samples in file.read_blocks():
            yield AudioBlock(samples, file.rate_hz)


def _create_file_source(address: str) -> Source:
    path = Path(address)
    if os.path.exists(path) and not path.is_file():  # noqa: PTH110
        raise UserError(f"{address} is not a file; `edge-sc classify` takes directories, and `--input -` takes a pipe")
    with AudioFile(path):  # fails here, before anything has started
        return Source(address, live=False, connect=partial(_read_file, path))


def _create_microphone(settings: SourceSettings) -> Microphone:
    """`rate` and `channels` apply only where they are given, since their defaults are those of a pipe."""
    check_format(settings.rate, settings.channels)
    request = CaptureRequest(
        name=settings.input,
        channel=settings.channel,
        rate_hz=settings.rate if "rate" in settings.model_fields_set else None,
        channel_count=settings.channels if "channels" in settings.model_fields_set else None,
    )
    return Microphone(request)


def _create_multichannel_source(settings: SourceSettings) -> Source:
    address = settings.input or DEFAULT_MICROPHONE
    match get_input_kind(settings.input):
        case InputKind.PIPE:
            check_format(settings.rate, settings.channels)
            pipe_format = PipeFormat(settings.rate, settings.channels, settings.sample_format)
            connect = partial(read_standard_input, pipe_format, settings.live)
            return Source("stdin", live=settings.live, connect=connect, is_pipe=True)
        case InputKind.DEMO:
            return Source("demo", live=False, connect=_read_demo)
        case InputKind.FILE:
            return _create_file_source(address)
        case InputKind.URL:
            from edge_sc.audio.network_stream import NetworkStream

            stream = NetworkStream(address, settings.ca_file)
            return Source(stream.name, live=True, connect=stream.connect)
        case InputKind.DEVICE:
            return Source(address, live=True, connect=_create_microphone(settings).connect)


def _select_channel(connect: ConnectFunction, channel: int | None) -> MessageStream:
    """Also validates the format of each block. `channel` counts from 1; None keeps all channels."""
    with closing(connect()) as messages:
        for message in messages:
            if isinstance(message, AudioBlock):
                channel_count = message.samples.shape[1]
                check_format(message.rate_hz, channel_count)
                if channel and channel > channel_count:
                    raise UserError(f"there is no channel {channel}; the source has {channel_count}")
                if channel:
                    message = replace(message, samples=message.samples[:, channel - 1 : channel])
            yield message


def create_source(settings: SourceSettings) -> Source:
    """Validates the input and names it. No device or connection is opened before `connect` is called."""
    source = _create_multichannel_source(settings)
    if settings.name:
        name = redact_source_name(settings.name)
    elif settings.channel:
        name = f"{source.name}, channel {settings.channel}"
    else:
        name = source.name
    return replace(source, name=name, connect=partial(_select_channel, source.connect, settings.channel))
