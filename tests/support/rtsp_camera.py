"""A mock RTSP camera on loopback, with an H.264 and a G.711 track."""

import base64
import random
import re
import socketserver
import struct
import threading
import time
from contextlib import contextmanager, suppress

_SDP = (
    "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=camera\r\nc=IN IP4 127.0.0.1\r\nt=0 0\r\n"
    "m=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"
    "m=audio 0 RTP/AVP 8\r\na=rtpmap:8 PCMA/8000\r\na=control:audio\r\n"
)
_PACKET_SAMPLES = 320


class _RtspHandler(socketserver.StreamRequestHandler):
    def handle(self):
        self.track_channels = {}
        with suppress(OSError):
            while request_line := self.rfile.readline().decode("latin-1"):
                headers = self.read_headers()
                if "cseq" in headers:
                    method, url, _ = request_line.split()
                    self.handle_request(method, url, headers)

    def read_headers(self):
        headers = {}
        while line := self.rfile.readline().decode("latin-1").strip():
            name, _, value = line.partition(":")
            headers[name.lower()] = value.strip()
        return headers

    def send_response(self, request_headers, status="200 OK", header_lines="", body=""):
        head = f"RTSP/1.0 {status}\r\nCSeq: {request_headers['cseq']}\r\nContent-Length: {len(body)}\r\n"
        self.wfile.write(f"{head}{header_lines}\r\n{body}".encode())

    def handle_request(self, method, url, headers):
        camera = self.server
        credentials = base64.b64decode(headers.get("authorization", " ").partition(" ")[2]).decode()
        if credentials != camera.credentials:
            camera.failed_login_count += bool(credentials)
            self.send_response(headers, "401 Unauthorized", 'WWW-Authenticate: Basic realm="camera"\r\n')
        elif method == "DESCRIBE":
            self.send_response(headers, header_lines="Content-Type: application/sdp\r\n", body=_SDP)
        elif method == "SETUP":
            self.track_channels[url.rpartition("/")[2]] = int(re.search(r"interleaved=(\d+)", headers["transport"])[1])
            self.send_response(headers, header_lines=f"Transport: {headers['transport']}\r\nSession: 1\r\n")
        else:
            self.send_response(headers)
            if method == "PLAY":
                camera.played_tracks.append(sorted(self.track_channels))
                if "video" in self.track_channels or not camera.needs_video:
                    self.send_audio()

    def send_audio(self):
        """Faster than real time, until the client disconnects."""
        generator = random.Random(0)
        for index in range(2**16):
            header = struct.pack(">BBHII", 0x80, 8, index, index * _PACKET_SAMPLES, 1)
            packet = header + generator.randbytes(_PACKET_SAMPLES)
            self.wfile.write(b"$" + struct.pack(">BH", self.track_channels["audio"], len(packet)) + packet)
            time.sleep(0.001)


@contextmanager
def start_rtsp_camera(credentials="", needs_video=False):
    """Yields the server, which has `port`, `played_tracks` for each session and `failed_login_count`."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _RtspHandler) as camera:
        camera.daemon_threads = True
        camera.port = camera.server_address[1]
        camera.credentials = credentials
        camera.needs_video = needs_video
        camera.played_tracks = []
        camera.failed_login_count = 0
        threading.Thread(target=camera.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield camera
        finally:
            camera.shutdown()
