"""Network streams, from a real RTSP server, FFmpeg's HLS muxer and mock cameras on loopback."""

import io
import os
import shutil
import signal
import socket
import ssl
import subprocess
import threading
import time
import traceback
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import soundfile

from edge_sc.audio.messages import Outage
from edge_sc.audio.network_stream import NetworkStream, StreamTimeouts
from edge_sc.errors import UserError
from edge_sc.scenelog.reader import read_log
from tests.support.daemon_harness import is_contiguous, run_in_thread, write_self_signed_certificate
from tests.support.helpers import (
    COMMAND,
    RATE,
    find_free_port,
    is_port_open,
    require_dependency,
    start_process,
    wait_until,
)
from tests.support.rtsp_camera import start_rtsp_camera

pytestmark = pytest.mark.filterwarnings("ignore:The demuxer did not use")  # pytest resets the module's filter

PASSWORD = "s3cret-Word"
FFMPEG = ["ffmpeg", "-nostdin", "-v", "error"]


@pytest.fixture
def ffmpeg():
    require_dependency(shutil.which("ffmpeg"), "needs ffmpeg")


def read_labels(log_path):
    return [row.cause or row.label for row in read_log(log_path)] if log_path.exists() else []


def read_blocks(stream, duration_s):
    blocks = []
    with closing(stream.connect()) as messages:
        while duration_s > 0:
            blocks.append(next(messages))
            duration_s -= blocks[-1].duration_s
    return blocks


@contextmanager
def serve_directory(directory):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def serve_connection(handle_connection):
    """Accepts one TCP connection, and yields the server's host and port."""

    def accept_connection():
        with suppress(OSError), server.accept()[0] as connection:
            handle_connection(connection)

    with socket.create_server(("127.0.0.1", 0)) as server, run_in_thread(accept_connection):
        yield f"127.0.0.1:{server.getsockname()[1]}"


def test_daemon_reconnects_to_an_rtsp_server_and_never_outputs_the_password(tmp_path, demo, ffmpeg):
    require_dependency(shutil.which("mediamtx"), "needs mediamtx")
    port = find_free_port()
    log_path = tmp_path / "log.db"
    disabled_protocols = "".join(f"{name}: false\n" for name in ("rtmp", "hls", "webrtc", "srt"))
    (tmp_path / "server.yml").write_text(
        f"rtspAddress: 127.0.0.1:{port}\nrtspTransports: [tcp]\n{disabled_protocols}paths: {{cam: }}\n"
        f"authInternalUsers:\n- {{user: me, pass: {PASSWORD}, permissions: [{{action: publish}}, {{action: read}}]}}\n"
    )
    url = f"rtsp://me:{PASSWORD}@127.0.0.1:{port}/cam"
    soundfile.write(tmp_path / "siren.wav", demo[8 * RATE : 16 * RATE], RATE)
    input_options = "-re", "-stream_loop", "-1", "-i", tmp_path / "siren.wav"
    server_environment = {"PATH": os.environ["PATH"], "MTX_MOQ": "no"}
    daemon_command = *COMMAND, "daemon", "--input", url, "--db", log_path

    with (
        start_process("mediamtx", "server.yml", cwd=tmp_path, env=server_environment),
        start_process(*daemon_command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as daemon,
    ):
        wait_until(lambda: is_port_open(port))
        for codec_options in (("-c:a", "aac", "-ar", "48000", "-ac", "2"), ("-c:a", "pcm_mulaw", "-ar", "8000")):
            wait_until(lambda: read_labels(log_path)[-1:] == ["device missing"])
            with start_process(*FFMPEG, *input_options, *codec_options, "-f", "rtsp", "-rtsp_transport", "tcp", url):
                wait_until(lambda: read_labels(log_path)[-1] == "siren")
        daemon.send_signal(signal.SIGTERM)
        output = daemon.communicate(timeout=30)[0]
    assert daemon.returncode == 0
    assert read_labels(log_path)[:4] == ["device missing", "siren"] * 2
    assert is_contiguous(list(read_log(log_path)))
    assert f"rtsp://127.0.0.1:{port}/cam".encode() in output
    assert b"Warning" not in output
    assert PASSWORD.encode() not in output + b"".join(path.read_bytes() for path in tmp_path.glob("log.db*"))


@pytest.mark.parametrize(
    ("needs_video", "expected_tracks"),
    [(False, [["audio"], ["audio"]]), (True, [["audio"], ["audio", "video"], ["audio", "video"]])],
)
def test_video_is_set_up_only_for_a_camera_that_needs_it(needs_video, expected_tracks):
    with start_rtsp_camera(needs_video=needs_video) as camera:
        stream = NetworkStream(f"rtsp://127.0.0.1:{camera.port}/live", timeouts=StreamTimeouts(open_s=2, stall_s=1))
        for _ in range(2):
            assert read_blocks(stream, 1)[0].rate_hz == 8000
    assert camera.played_tracks == expected_tracks


@pytest.mark.parametrize("password", ["a/b", "a?b#c", "p@ss:w", "12#34", "100% + [x] é"])
def test_a_password_with_reserved_characters_reaches_the_camera(password):
    with start_rtsp_camera(f"me:{password}") as camera:
        stream = NetworkStream(f"rtsp://me:{password}@127.0.0.1:{camera.port}/live")
        assert read_blocks(stream, 0.1)
    assert stream.name == f"rtsp://127.0.0.1:{camera.port}/live"


def test_a_wrong_password_is_tried_once_and_is_in_no_part_of_the_error():
    with start_rtsp_camera("me:other") as camera:
        stream = NetworkStream(f"rtsp://me:{PASSWORD}@127.0.0.1:{camera.port}/{PASSWORD}?jwt={PASSWORD}")
        with pytest.raises(Outage, match="password was rejected") as raised:
            next(stream.connect())
    assert camera.failed_login_count == 1
    assert raised.value.__context__ is None
    assert PASSWORD not in "".join(traceback.format_exception(raised.value))


def test_a_connection_that_stops_sending_is_a_stall_and_is_closed(demo):
    buffer = io.BytesIO()
    soundfile.write(buffer, demo[: 8 * RATE], RATE, format="WAV")
    endless_wav = buffer.getvalue()[:40] + b"\xff" * 4 + buffer.getvalue()[44:]
    received = []

    def send_and_wait(connection):
        connection.sendall(endless_wav)
        received.append(connection.recv(1))

    with serve_connection(send_and_wait) as address, pytest.raises(Outage, match="sent nothing") as raised:
        list(NetworkStream(f"tcp://{address}", timeouts=StreamTimeouts(stall_s=0.3)).connect())
    assert raised.value.cause == "stalled"
    assert received == [b""]


def test_video_without_audio_is_a_stall(ffmpeg):
    inputs = "-f lavfi -i sine=duration=4 -f lavfi -i testsrc=size=64x48:duration=120"
    data = subprocess.check_output([*FFMPEG, *inputs.split(), "-f", "mpegts", "-"])

    def send_slowly(connection):
        for offset in range(0, len(data), 1880):
            connection.sendall(data[offset : offset + 1880])
            time.sleep(0.01)

    with serve_connection(send_slowly) as address, pytest.raises(Outage, match="video but no audio"):
        list(NetworkStream(f"tcp://{address}", timeouts=StreamTimeouts(stall_s=1)).connect())


def test_live_hls_yields_each_second_once_across_pauses_and_reconnects(tmp_path, ffmpeg):
    """The amplitude of the tone is a hundredth of the time. A segment is longer than the stall timeout."""
    options = "-re -f lavfi -i aevalsrc=t/100*sin(6283*t):s=16000:d=90 -c:a aac -f hls -hls_time 1"
    with start_process(*FFMPEG, *options.split(), tmp_path / "a.m3u8"), serve_directory(tmp_path) as url:
        wait_until((tmp_path / "a2.ts").exists)
        stream = NetworkStream(f"{url}/a.m3u8", timeouts=StreamTimeouts(stall_s=0.3))
        connections = [read_blocks(stream, 3), read_blocks(stream, 0.5)]
    times_s = [[100 * 2**0.5 * block.samples.std() for block in blocks] for blocks in connections]
    assert times_s[0][0] > 1.9
    assert times_s[0][-1] - times_s[0][0] == pytest.approx(3, abs=0.3)
    assert np.diff(np.concatenate(times_s)).min() > -0.2
    assert all(block.max_burst_s >= 2 for block in connections[0])


@pytest.mark.parametrize("file_name", ["a.wav", "a.m3u8"])
def test_a_finite_recording_is_rejected(tmp_path, ffmpeg, file_name):
    subprocess.run([*FFMPEG, "-f", "lavfi", "-i", "sine=duration=3", tmp_path / file_name], check=True)
    with serve_directory(tmp_path) as url, pytest.raises(UserError, match="is a recording"):
        next(NetworkStream(f"{url}/{file_name}").connect())


@pytest.mark.parametrize("scheme", ["rtsps", "https", "rtmps"])
@pytest.mark.parametrize("is_trusted", [False, True])
def test_tls_sends_data_only_to_a_trusted_server(tmp_path, scheme, is_trusted):
    write_self_signed_certificate(tmp_path)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")
    received = []

    def receive_request(connection):
        with context.wrap_socket(connection, server_side=True) as tls_connection:
            received.append(tls_connection.recv(4096))

    with serve_connection(receive_request) as address:
        ca_file = tmp_path / "ca.pem" if is_trusted else None
        stream = NetworkStream(f"{scheme}://me:{PASSWORD}@{address}/cam", ca_file, StreamTimeouts(open_s=3))
        with pytest.raises(Outage, match=None if is_trusted else "certificate"):
            next(stream.connect())
    assert any(received) == is_trusted
