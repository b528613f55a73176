"""Lists the shipped models' recordings in WORK/clips.jsonl, and writes those that it generates or unpacks.

    python -m recipes.prepare DATA WORK

DATA holds the public sets (see docs/training.md). Extra music, speech and effects come from Debian packages,
so this needs apt-get, dpkg and ffmpeg.
"""

import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import soundfile
import soxr
from scipy.special import expit

from edge_sc.audio.files import find_audio_files, read_mono
from edge_sc.engine.model import Model
from edge_sc.engine.model_directory import open_model
from edge_sc.errors import UserError
from edge_sc.evaluation.clip import Clip
from edge_sc.labels import QUIET, UNKNOWN
from edge_sc.models.importers.importer import import_model
from edge_sc.models.importers.options import ImportOptions, read_labels
from recipes import synthetic
from recipes.corpus import list_corpus_clips
from recipes.manifest import write_manifest
from recipes.splits import sort_by_hash, split_microphones, split_public_clips
from recipes.synthetic import RATE_HZ

MUSIC_PACKAGES = ("asterisk-moh-opsound-g722", "wesnoth-1.16-music")
SPEECH_PACKAGES = tuple(f"asterisk-core-sounds-{language}-g722" for language in ("en", "es", "fr", "it", "ru"))
EFFECT_PACKAGES = ("tuxpaint-stamps-default", "sonic-pi-samples", "lincity-ng-data", "redeclipse-data")
TEST_ROOM = "conservatory"
UNKNOWN_MAX_SCORE = 0.15  # the teacher's best score for any label
CROWD_MIN_SCORE = 0.06
OPUS_COMPRESSION_LEVEL = 0.93  # about 24 kbit/s
# The generator, the scene label, the extra labels and the number of training clips.
SYNTHETIC_SOUNDS = (
    (synthetic.synthesize_smoke_alarm, "alarm", ("smoke_alarm",), 120),
    (synthetic.synthesize_beeper, "alarm", (), 30),
    (synthetic.synthesize_siren, "siren", (), 40),
    (synthetic.synthesize_doorbell, "bells", ("doorbell",), 120),
    (synthetic.synthesize_noise_floor, QUIET, (), 120),
)


def write_opus(path: Path, samples: np.ndarray, peak: float = 0.5) -> Path:
    """The public sets are in Opus, so everything is: otherwise the codec would give a label away."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        scaled = samples * (peak / np.abs(samples).max())
        soundfile.write(path, scaled, RATE_HZ, "OPUS", format="OGG", compression_level=OPUS_COMPRESSION_LEVEL)
    return path


def unpack_package(package: str, work_directory: Path) -> Path:
    directory = work_directory / "packages" / package
    if not directory.exists():
        directory.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["apt-get", "download", package], cwd=directory.parent, check=True)
        subprocess.run(["dpkg", "-x", next(directory.parent.glob(f"{package}_*.deb")), directory], check=True)
    return directory


def decode_joined(paths: list[Path], max_duration_s: int) -> np.ndarray:
    """Only headerless G.722 files can be joined this way."""
    input_format = ["-f", "g722"] if paths[0].suffix == ".g722" else []
    source = [*input_format, "-i", "concat:" + "|".join(map(str, paths))]
    output = ["-t", str(max_duration_s), "-ac", "1", "-ar", str(RATE_HZ), "-f", "f32le", "-"]
    return np.frombuffer(subprocess.check_output(["ffmpeg", "-nostdin", "-v", "error", *source, *output]), np.float32)


def prepare_music(data_directory: Path, work_directory: Path) -> list[Clip]:
    paths = list(find_audio_files(data_directory / "music"))
    for package in MUSIC_PACKAGES:
        directory = unpack_package(package, work_directory)
        paths += sorted(path for suffix in ("ogg", "g722") for path in directory.rglob(f"*.{suffix}"))
    clips = []
    for path in paths:
        if path.stem != "silence":
            output_path = write_opus(work_directory / "music" / f"{path.stem}.opus", decode_joined([path], 45))
            clips.append(Clip(output_path, "music", path.stem, split="train"))
    return clips


def prepare_speech(work_directory: Path) -> list[Clip]:
    clips = []
    for package in SPEECH_PACKAGES:
        directory = unpack_package(package, work_directory)
        prompts = sort_by_hash(path.relative_to(directory) for path in directory.rglob("vm-*.g722"))
        for part in range(3):
            samples = decode_joined([directory / path for path in prompts[part::3]], 60)
            output_path = write_opus(work_directory / "speech" / f"{package}-{part}.opus", samples)
            clips.append(Clip(output_path, "speech", output_path.stem, split="train"))
    return clips


def compute_label_scores(teacher: Model, samples: np.ndarray) -> dict[str, float]:
    resampled = soxr.resample(samples * (0.5 / np.abs(samples).max()), RATE_HZ, teacher.config.front_end.rate_hz)
    return dict(zip(teacher.config.outputs, expit(teacher.embed_clip(resampled)[0]), strict=True))


def prepare_effects(teacher: Model, work_directory: Path) -> list[Clip]:
    """Those in which the teacher hears none of the labels are `unknown` (model-labelled); the rest have no label."""
    clips = []
    for package in EFFECT_PACKAGES:
        for index, path in enumerate(find_audio_files(unpack_package(package, work_directory))):
            if "_desc" in path.name or "announcer" in path.parts or path.is_symlink():  # spoken words
                continue
            try:
                samples = read_mono(path, RATE_HZ)[: 15 * RATE_HZ]
            except UserError:
                continue
            if len(samples) < 0.4 * RATE_HZ or not samples.any():
                continue
            label = UNKNOWN if max(compute_label_scores(teacher, samples).values()) < UNKNOWN_MAX_SCORE else None
            output_path = write_opus(work_directory / "effects" / f"{package}-{index}.opus", samples)
            clips.append(Clip(output_path, label, output_path.stem, split="train"))
    return clips


def prepare_room_tones(data_directory: Path, work_directory: Path) -> list[Clip]:
    directory = data_directory / "room_tone"
    clips = []
    for room in sorted({path.stem.split("-")[0] for path in directory.glob("*.flac")} - {TEST_ROOM}):
        parts = [read_mono(path, RATE_HZ) for path in sorted(directory.glob(f"{room}-*.flac"))]
        for first in range(0, len(parts), 3):
            samples = np.concatenate(parts[first : first + 3])
            path = write_opus(work_directory / "synthetic" / f"{room}-{first}.opus", samples - samples.mean(), 0.01)
            clips.append(Clip(path, QUIET, path.stem, split="train"))
    return clips


def prepare_synthetic_sounds(work_directory: Path) -> list[Clip]:
    """The fine labels also get validation and test clips, as no real recordings of them are at hand."""
    clips = []
    for sound_index, (synthesize, label, extra_labels, training_count) in enumerate(SYNTHETIC_SOUNDS):
        splits = ["train"] * training_count + (["validation"] * 10 + ["test"] * 20 if extra_labels else [])
        for index, split in enumerate(splits):
            samples = synthesize(np.random.default_rng([sound_index, index]))
            name = f"{synthesize.__name__.removeprefix('synthesize_')}-{index}"
            path = write_opus(work_directory / "synthetic" / f"{name}.opus", samples, 0.01 if label == QUIET else 0.5)
            clips.append(Clip(path, label, name, split=split, group="synthetic", extra_labels=extra_labels))
    return clips


read_shard = lru_cache(maxsize=8)(read_mono)


def refine_corpus_label(teacher: Model, clip: Clip) -> Clip:
    """Model-labels the real crowds among the soundscapes, and the smoke alarms among the generated sounders."""
    is_soundscape = clip.group in ("emo_soundscapes", "emospeech_bg")
    is_sounder = clip.group == "synthetic" and clip.label == "alarm"
    if not is_soundscape and not is_sounder:
        return clip
    samples = read_shard(clip.path, RATE_HZ)[round(clip.start_s * RATE_HZ) : round(clip.end_s * RATE_HZ)]
    if is_sounder:
        peak_hz = np.abs(np.fft.rfft(samples)).argmax() * RATE_HZ / len(samples)
        is_smoke_alarm = 2500 < peak_hz < 4100 or 500 < peak_hz < 540
        return replace(clip, extra_labels=("smoke_alarm",) if is_smoke_alarm else ())
    scores = compute_label_scores(teacher, samples)
    rival_score = max(score for label, score in scores.items() if label not in ("crowd", "speech"))
    return replace(clip, label="crowd") if scores["crowd"] > max(CROWD_MIN_SCORE, 0.7 * rival_score) else clip


def import_teacher(data_directory: Path, work_directory: Path) -> Path:
    output_directory = work_directory / "teacher"
    if not output_directory.exists():
        options = ImportOptions(labels=read_labels(data_directory / "peers" / "mn04_527_labels.csv"), window_s=4)
        import_model(str(data_directory / "peers" / "mn04_as.onnx"), output_directory, options)
    return output_directory


def main(data_directory: Path, work_directory: Path) -> None:
    (work_directory / "microphones").mkdir(parents=True, exist_ok=True)
    for path in split_microphones(data_directory)[0]:
        shutil.copyfile(path, work_directory / "microphones" / path.name)
    teacher = Model(open_model(import_teacher(data_directory, work_directory)))
    clips = [
        *split_public_clips(data_directory),
        *(refine_corpus_label(teacher, clip) for clip in list_corpus_clips(data_directory)),
        *prepare_music(data_directory, work_directory),
        *prepare_speech(work_directory),
        *prepare_effects(teacher, work_directory),
        *prepare_room_tones(data_directory, work_directory),
        *prepare_synthetic_sounds(work_directory),
    ]
    write_manifest(work_directory, clips)
    print(Counter(clip.split for clip in clips))
    print(Counter(clip.labels for clip in clips if clip.split == "train"))


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
