"""The speech guard: clips that contain speech at -10 dB, and clean clips that are kept.

python -m benchmarks.speech_guard DATA [--model M] [--split validation|test] [--sweep]

Choose a model's `speech_guard_threshold` with `--split validation --sweep`.
"""

import argparse
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks.sets import RATE_HZ, scale_to_level
from benchmarks.timing import print_table
from edge_sc.audio.files import read_mono
from edge_sc.clips.recorder import ClipRecorder
from edge_sc.clips.selection import select_clip_labels
from edge_sc.clips.speech_guard import SpeechGuard, is_voice_label
from edge_sc.engine.backends import load_model
from edge_sc.evaluation.datasets import load_clips
from edge_sc.labels import SPEECH
from edge_sc.scenelog.recorder import RunRecorder
from edge_sc.settings import ClipSettings
from edge_sc.stream.pipeline import Pipeline
from recipes.splits import split_public_clips

SWEEP_THRESHOLDS = (0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3, 0.5)
SCENE_S = 13
BACKGROUND_DBFS = -34
NOISE_FLOOR_DBFS = -75
SPEECH_DURATIONS_S = (1, 3)
MIN_SPEECH_OVERLAP_S = 0.75  # for a clip to contain the speech
BIRD_SCENE_FACTOR = 4  # birds have a figure of their own, so they get more scenes
EXCLUDED_LABELS = ("music",)  # street music has singing and talking


@dataclass
class Scene:
    samples: np.ndarray
    label: str
    group: str
    speech_span_s: tuple[float, float] | None = None


def create_background(paths, rng):
    parts = []
    while sum(map(len, parts)) < SCENE_S * RATE_HZ:
        parts.append(scale_to_level(read_mono(rng.choice(paths), RATE_HZ), BACKGROUND_DBFS))
    samples = np.concatenate(parts)[: SCENE_S * RATE_HZ]
    return samples + rng.standard_normal(len(samples), np.float32) * np.float32(10 ** (NOISE_FLOOR_DBFS / 20))


def add_speech(scene, speech_path, duration_s, snr_db, rng):
    """`snr_db` is relative to the background's RMS under the speech or, if that is lower, over the whole scene."""
    speech = read_mono(speech_path, RATE_HZ)
    onset_index = int(np.argmax(np.abs(speech) > 0.25 * np.abs(speech).max()))
    speech = speech[max(0, onset_index - RATE_HZ // 10) :][: duration_s * RATE_HZ]
    start_index = int(rng.integers(RATE_HZ, 7 * RATE_HZ))
    span = slice(start_index, start_index + len(speech))
    reference_rms = max(scene.samples[span].std(), scene.samples.std())
    samples = scene.samples.copy()
    samples[span] += speech * (reference_rms / speech.std() * 10 ** (snr_db / 20))
    return Scene(samples, scene.label, scene.group, (span.start / RATE_HZ, span.stop / RATE_HZ))


def generate_field_scenes(data_directory):
    for clip in load_clips(data_directory / "ambience"):
        samples = read_mono(clip.path, RATE_HZ)
        scene_size = SCENE_S * RATE_HZ
        for start_index in range(0, len(samples) - scene_size + 1, scene_size):
            excerpt = scale_to_level(samples[start_index : start_index + scene_size], BACKGROUND_DBFS)
            yield Scene(excerpt, clip.label, "birds" if clip.label == "birds" else "other")


def generate_scenes(data_directory, split, labels, scenes_per_label, snr_db):
    """Yields each clean scene, then its mixtures with speech. The field recordings are only in the test split."""
    rng = np.random.default_rng(0)
    paths_by_label = defaultdict(list)
    for clip in split_public_clips(data_directory):
        if clip.split == split:
            paths_by_label[clip.label].append(clip.path)
    scenes = list(generate_field_scenes(data_directory)) if split == "test" else []
    for label in sorted(set(labels) & set(paths_by_label)):
        group = "birds" if label == "birds" else "other"
        scene_count = scenes_per_label * (BIRD_SCENE_FACTOR if label == "birds" else 1)
        scenes += [Scene(create_background(paths_by_label[label], rng), label, group) for _ in range(scene_count)]
    for scene in scenes:
        yield scene
        for duration_s in SPEECH_DURATIONS_S:
            yield add_speech(scene, rng.choice(paths_by_label[SPEECH]), duration_s, snr_db, rng)


def record_clips(model, scene, settings_list):
    """Runs the pipeline once. Returns the clips of the scene's label under each of the settings."""
    pipeline = Pipeline(model, RATE_HZ, measure_levels=True)
    detected_labels = [detector.label for detector in pipeline.detectors]
    selection = select_clip_labels(ClipSettings(labels=(scene.label,)), model.config, detected_labels)
    run_recorder = RunRecorder(float)
    recorders = [
        ClipRecorder(settings, selection, model.config, RATE_HZ, float, lambda start_s, label: f"{start_s} {label}")
        for settings in settings_list
    ]
    clip_lists = [[] for _ in recorders]
    for result in pipeline.process_blocks(scene.samples.reshape(-1, RATE_HZ)):
        run_recorder.add_result(result)
        batch = run_recorder.take_batch()
        for recorder, clips in zip(recorders, clip_lists, strict=True):
            recorder.handle_result(result)
            clips += recorder.process_batch(replace(batch, clips=[], events=[])).recorded
    return clip_lists


def count_clips(scene, clips):
    """Returns the number of clips by column of the table."""
    if scene.speech_span_s is None:
        return Counter(clean=len(clips), birds=len(clips) if scene.group == "birds" else 0)
    start_s, end_s = scene.speech_span_s
    overlaps_s = [min(end_s, clip.start_s + len(clip.samples) / RATE_HZ) - max(start_s, clip.start_s) for clip in clips]
    return Counter({round(end_s - start_s): sum(overlap_s >= MIN_SPEECH_OVERLAP_S for overlap_s in overlaps_s)})


def format_fraction(count, total_count):
    return f"{count / total_count:.1%} ({count}/{total_count})" if total_count else "no clips"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="default")
    parser.add_argument("--split", choices=("validation", "test"), default="test")
    parser.add_argument("--sweep", action="store_true", help="print the trade-off over thresholds")
    parser.add_argument("--scenes", type=int, default=4, help="for each label")
    parser.add_argument("--snr-db", type=float, default=-10)
    arguments = parser.parse_args()

    model = load_model(arguments.model, "cpu")
    model_threshold = SpeechGuard(model.config).threshold
    thresholds = sorted({model_threshold, *(SWEEP_THRESHOLDS if arguments.sweep else ())})
    settings_list = [ClipSettings(allow_speech=True), *(ClipSettings(speech_threshold=value) for value in thresholds)]
    labels = [label for label in model.config.labels if not is_voice_label(label) and label not in EXCLUDED_LABELS]

    counts = [Counter() for _ in settings_list]
    for scene in generate_scenes(arguments.data, arguments.split, labels, arguments.scenes, arguments.snr_db):
        for counter, clips in zip(counts, record_clips(model, scene, settings_list), strict=True):
            counter.update(count_clips(scene, clips))

    unguarded_counts, *guarded_counts = counts
    columns = {duration_s: f"Kept with {duration_s} s of speech" for duration_s in SPEECH_DURATIONS_S}
    columns |= {"clean": "Clean clips kept", "birds": "Clean `birds` clips kept"}
    rows = [
        [
            f"{threshold:g}{' (in use)' if threshold == model_threshold else ''}",
            *(format_fraction(counter[key], unguarded_counts[key]) for key in columns),
        ]
        for threshold, counter in zip(thresholds, guarded_counts, strict=True)
    ]
    print(f"{model.config.name}, {arguments.split} split, speech at {arguments.snr_db:g} dB")
    print_table(["Threshold", *columns.values()], rows)


if __name__ == "__main__":
    main()
