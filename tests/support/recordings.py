"""Writers of audio files with the headers and encodings of real recorders."""

import shutil
import struct
import subprocess

import numpy as np

from tests.support.helpers import RATE, require_dependency

AUDIOMOTH_SERIAL = "24F3190361DA539A"


def pack_chunk(chunk_id, data):
    return chunk_id + struct.pack("<I", len(data)) + data + bytes(len(data) % 2)


def pack_format_chunk(rate_hz):
    return pack_chunk(b"fmt ", struct.pack("<HHIIHH", 1, 1, rate_hz, 2 * rate_hz, 2, 16))


def pack_audiomoth_header(time_text, serial=AUDIOMOTH_SERIAL, deployment_id=None):
    origin = f"during deployment {deployment_id}" if deployment_id else f"by AudioMoth {serial}"
    comment = f"Recorded at {time_text} {origin} at medium gain while battery was 4.1V.\0"
    artist = f"AudioMoth {serial}\0"
    return pack_chunk(b"LIST", b"INFO" + pack_chunk(b"ICMT", comment.encode()) + pack_chunk(b"IART", artist.encode()))


def convert_to_pcm(samples):
    return np.round(samples * 2**15).astype("<i2")


def create_trigger_marker(skipped_sample_count):
    """The float samples that replace an untriggered period in an AudioMoth T.WAV."""
    marker = np.zeros(256)
    marker[:32] = [1 if skipped_sample_count // 256 >> bit & 1 else -1 for bit in range(32)]
    return marker / 2**15


def write_wav(path, samples, header=b"", trailer=b""):
    data = pack_chunk(b"data", convert_to_pcm(samples).tobytes())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pack_chunk(b"RIFF", b"WAVE" + pack_format_chunk(RATE) + header + data + trailer))
    return path


def run_ffmpeg(*arguments, stdin=b""):
    require_dependency(shutil.which("ffmpeg"), "needs ffmpeg")
    subprocess.run(["ffmpeg", "-v", "error", "-y", *arguments], input=stdin, check=True)


def encode_audio(path, samples, *options):
    run_ffmpeg("-f", "f32le", "-ar", str(RATE), "-i", "-", *options, path, stdin=samples.astype("<f4").tobytes())
    return path
