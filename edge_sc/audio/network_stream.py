"""Live network streams (RTSP, RTMP, SRT, HTTP, HLS, TCP, UDP), decoded by PyAV.

The message of an FFmpeg error contains the URL, and with it any secret. Only `strerror`, which FFmpeg looks up from
the error code, leaves this module, and no exception is chained to the original.
"""

import errno
import time
import warnings
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import av
import certifi
from av.container import InputContainer

from edge_sc.audio.messages import AudioBlock, MessageStream, Outage
from edge_sc.audio.stream_timing import skip_backlog, track_segment_latency
from edge_sc.errors import SourceError, UserError
from edge_sc.formats.urls import ESCAPING_HINT, parse_url, redact_url
from edge_sc.labels import GapCause

_TLS_SCHEMES = ("rtsps", "https", "rtmps")
SCHEMES = ("rtsp", "http", "rtmp", "srt", "tcp", "udp", *_TLS_SCHEMES)
_FFMPEG_OPTIONS = {
    "probesize": "32768",  # probed audio is delivered late
    "analyzeduration": "500000",
    "protocol_whitelist": ",".join([*SCHEMES, "rtp", "tls", "crypto"]),
    "tls_verify": "1",
    "rtsp_transport": "tcp",  # UDP would lose packets undetected
    "live_start_index": "-1",  # HLS: start at the newest segment
}
_MAX_TIMESTAMP_JUMP_S = 0.5

# Every stream gets every option, because the format is unknown before opening and a redirect can lead to TLS.
warnings.filterwarnings("ignore", "The demuxer did not use these options", module=__name__)


@dataclass(frozen=True)
class StreamTimeouts:
    open_s: float = 10.0
    stall_s: float = 4.0
    hls_stall_s: float = 45.0  # must exceed 1.5 segment durations, as FFmpeg polls the playlist


class _PermanentOutage(Outage):
    """A failure that does not depend on which RTSP tracks are set up."""


class NetworkStream:
    """Remembers across reconnects whether the stream is HLS, and whether the camera needs its video track set up."""

    def __init__(self, address: str, ca_file: Path | None = None, timeouts: StreamTimeouts | None = None) -> None:
        self.name = redact_url(address.strip())
        try:
            self._url = parse_url(address)
        except UserError as error:
            raise UserError(f"an input is neither a file nor a valid URL: {error}") from None
        self._scheme = self._url.scheme.lower()
        if self._scheme not in SCHEMES:
            raise UserError(f"cannot listen to {self.name}; a stream's URL starts like rtsp://host/")
        if ca_file and not ca_file.is_file():
            raise UserError(f"the ca_file {ca_file} does not exist")
        self._ca_file = ca_file or certifi.where()  # PyAV's FFmpeg has a default path that Debian lacks
        self._timeouts = timeouts or StreamTimeouts()
        self._is_hls = False
        self._needs_video = False

    def connect(self) -> MessageStream:
        """RTSP asks for audio only, which saves bandwidth. If that gives no audio, it sets up all tracks."""
        attempts = [self._needs_video, not self._needs_video] if self._scheme.startswith("rtsp") else [False]
        for with_video in attempts:
            has_audio = False
            try:
                with closing(self._read_stream(with_video)) as messages:
                    for message in messages:
                        has_audio = True
                        self._needs_video = with_video
                        yield message
            except Outage as outage:
                if has_audio or isinstance(outage, _PermanentOutage) or with_video == attempts[-1]:
                    raise

    @property
    def _stall_timeout_s(self) -> float:
        return self._timeouts.hls_stall_s if self._is_hls else self._timeouts.stall_s

    def _open_container(self, with_video: bool) -> InputContainer:
        options = _FFMPEG_OPTIONS | {"ca_file": str(self._ca_file)}
        if not with_video:
            options["allowed_media_types"] = "audio"
        timeouts_s = self._timeouts.open_s, self._stall_timeout_s
        try:
            container = av.open(self._url.format_escaped(), container_options=options, timeout=timeouts_s)
        except av.FFmpegError as error:
            outage = self._translate_open_error(error)
        except UnicodeError:
            outage = _PermanentOutage(GapCause.DEVICE_MISSING, "cannot open the stream: its URL is not valid UTF-8")
        else:
            if container.format.name == "hls" and not self._is_hls:  # PyAV fixes the read timeout on opening
                container.close()
                self._is_hls = True
                return self._open_container(with_video)
            return container
        raise outage

    def _translate_open_error(self, error: av.FFmpegError) -> Outage:
        reason = "it timed out" if isinstance(error, av.ExitError) else error.strerror
        is_permanent = error.errno in (errno.ECONNREFUSED, errno.EHOSTUNREACH, errno.ENETUNREACH)
        if isinstance(error, av.HTTPUnauthorizedError):  # cameras lock an account after repeated failures
            reason = f"the user name or password was rejected; {ESCAPING_HINT}"
            is_permanent = True
        elif error.errno == errno.EIO and self._scheme in _TLS_SCHEMES:  # FFmpeg's code for a failed handshake
            reason = "its certificate may not be trusted; give it as the source's ca_file"
            is_permanent = True
        outage_type = _PermanentOutage if is_permanent else Outage
        return outage_type(GapCause.DEVICE_MISSING, f"cannot open the stream: {reason}")

    def _read_stream(self, with_video: bool) -> MessageStream:
        with self._open_container(with_video) as container:
            if container.duration and (self._is_hls or (container.size or 0) > 0):
                raise SourceError("that URL is a recording, not a live stream; download it and give its path")
            if not container.streams.audio:
                raise Outage(GapCause.DEVICE_MISSING, "the stream has no audio")
            blocks = self._decode_blocks(container)
            try:
                if self._is_hls:
                    yield from track_segment_latency(blocks)
                elif self._scheme.startswith("http"):
                    yield from skip_backlog(blocks)
                else:
                    yield from blocks
                reason = "the stream ended"
            except av.ExitError:
                reason = f"the stream sent nothing for {self._stall_timeout_s:g} s"
            except av.FFmpegError as error:
                reason = f"the stream failed: {error.strerror}"
            except ValueError:  # from the resampler
                reason = "the stream changed its format"
        raise Outage(GapCause.STALLED, reason)

    def _demux_audio(self, container: InputContainer) -> Iterator[av.Packet]:
        """Times out on the audio track itself, because video packets would reset FFmpeg's read timeout forever."""
        audio_index = container.streams.audio[0].index
        deadline_s = time.monotonic() + self._stall_timeout_s
        for packet in container.demux():
            if packet.stream_index == audio_index:
                yield packet
                deadline_s = time.monotonic() + self._stall_timeout_s
            elif time.monotonic() > deadline_s:
                raise Outage(GapCause.STALLED, f"the stream sent video but no audio for {self._stall_timeout_s:g} s")

    def _decode_blocks(self, container: InputContainer) -> Iterator[AudioBlock]:
        resampler = av.AudioResampler("flt")  # converts the sample format only
        expected_time_s: float | None = None
        for packet in self._demux_audio(container):
            try:
                frames = [frame for decoded in packet.decode() for frame in resampler.resample(decoded)]
            except av.InvalidDataError:  # one corrupt packet
                continue
            for frame in frames:
                if self._is_hls and frame.time is not None:
                    if expected_time_s is not None and frame.time - expected_time_s > _MAX_TIMESTAMP_JUMP_S:
                        raise Outage(GapCause.STALLED, "the stream skipped a segment")
                    expected_time_s = frame.time + frame.samples / frame.sample_rate
                yield AudioBlock(frame.to_ndarray().reshape(frame.samples, -1), frame.sample_rate)
