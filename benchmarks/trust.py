"""Reliability of the log: confidences, `unknown`, `quiet` and long streams.

python -m benchmarks.trust DATA [MODEL...]
"""

import sys
from collections import Counter
from itertools import groupby
from pathlib import Path

import numpy as np

from benchmarks import sets
from benchmarks.sets import RATE_HZ, SCENE_S, scale_to_level
from benchmarks.timing import print_table
from edge_sc import Classifier
from edge_sc.audio.files import read_mono
from edge_sc.calibration.confidence import compute_calibration_error
from edge_sc.evaluation.datasets import load_clips
from edge_sc.labels import QUIET, UNKNOWN
from recipes.prepare import TEST_ROOM

SCENE_COUNT = 240
BLOCK_SIZE = RATE_HZ // 8


def compute_clip_metrics(classifier, known, outside):
    results = [classifier.classify_clip(scale_to_level(samples, -25), RATE_HZ) for samples, _ in known]
    outside_results = [classifier.classify_clip(scale_to_level(samples, -25), RATE_HZ) for samples, _ in outside]
    true_labels = [label for _, label in known]
    counts = Counter(true_labels)
    weights = np.array([1 / counts[label] for label in true_labels])
    rejected = np.array([result.label == UNKNOWN for result in results])
    is_correct = np.array(
        [max(result.scores, key=result.scores.get) == label for result, label in zip(results, true_labels, strict=True)]
    )
    confidences = np.array([result.confidence for result in results])
    confidences[rejected] = 1 - confidences[rejected]
    return {
        "Calibration error": f"{compute_calibration_error(confidences, is_correct, weights):.3f}",
        "Outside sounds called `unknown`": f"{np.mean([result.label == UNKNOWN for result in outside_results]):.1%}",
        "Known sounds called `unknown`": f"{np.average(rejected, weights=weights):.1%}",
    }


def score_stream(segments, label_changes, labels):
    """`label_changes` holds the time and label of each change of the open segment's label."""
    correct_s = sum(
        max(0, min(segment.end_s, (scene + 1) * SCENE_S) - max(segment.start_s, scene * SCENE_S))
        for segment in segments
        for scene in range(int(segment.start_s // SCENE_S), min(len(labels), int(segment.end_s // SCENE_S) + 1))
        if segment.label == labels[scene]
    )
    delays_s = [
        min(
            (
                time_s - scene * SCENE_S
                for time_s, predicted_label in label_changes
                if predicted_label == label and 0 < time_s - scene * SCENE_S <= SCENE_S
            ),
            default=np.inf,
        )
        for scene, label in enumerate(labels)
        if scene
    ]
    run_count = len(list(groupby(segment.label for segment in segments if segment.label != QUIET)))
    hours = len(labels) * SCENE_S / 3600
    return correct_s / hours / 3600, float(np.median(delays_s)), (run_count - len(labels)) / hours


def compute_stream_metrics(classifier, known):
    samples, labels = sets.create_scene_stream(known, SCENE_COUNT)
    stream = classifier.stream(RATE_HZ)
    segments = []
    label_changes = [(0, None)]
    for start in range(0, len(samples), BLOCK_SIZE):
        segments += stream.feed(samples[start : start + BLOCK_SIZE])
        current = stream.current
        if current and current.label != label_changes[-1][1]:
            label_changes.append(((start + BLOCK_SIZE) / RATE_HZ, current.label))
    accuracy, delay_s, false_changes = score_stream(segments + stream.close(), label_changes, labels)
    return {
        "Time labelled right": f"{accuracy:.1%}",
        "Median delay to the right label": f"{delay_s:.2f} s",
        "False changes an hour": f"{false_changes:.0f}",
    }


def compute_field_metrics(classifier, data_directory):
    """A walk through the field recordings: 30 s of each, in four random orders. Short ones are looped."""
    rng = np.random.default_rng(0)
    scenes = [(read_mono(clip.path, RATE_HZ), clip.label) for clip in load_clips(data_directory / "ambience")]
    order = np.concatenate([rng.permutation(len(scenes)) for _ in range(4)])
    parts = []
    for index in order:
        samples = scenes[index][0]
        parts.append(scale_to_level(np.resize(np.roll(samples, rng.integers(len(samples))), SCENE_S * RATE_HZ), -28))
    segments = classifier.classify(np.concatenate(parts), RATE_HZ)
    accuracy, _, _ = score_stream(segments, [], [scenes[index][1] for index in order])
    return {"Time labelled right on field scenes": f"{accuracy:.1%}"}


def compute_quiet_metrics(classifier, data_directory, known):
    room = [read_mono(path, RATE_HZ) for path in sorted((data_directory / "room_tone").glob(f"{TEST_ROOM}-*.flac"))]
    birds = [scale_to_level(samples, -55) for samples, label in known if label == "birds"]
    quiet_count = sum(classifier.classify_clip(samples, RATE_HZ).label == QUIET for samples in room)
    bird_count = sum(classifier.classify_clip(samples, RATE_HZ).label == "birds" for samples in birds)
    return {
        "Unseen room tone called `quiet`": f"{quiet_count} of {len(room)}",
        "Birds at -55 dBFS called `birds`": f"{bird_count} of {len(birds)}",
    }


def main(data_directory, models):
    known = sets.read_clips(data_directory)
    outside = sets.read_clips(data_directory, outside=True)
    columns = [
        compute_clip_metrics(classifier, known, outside)
        | compute_quiet_metrics(classifier, data_directory, known)
        | compute_stream_metrics(classifier, known)
        | compute_field_metrics(classifier, data_directory)
        for classifier in map(Classifier, models)
    ]
    print_table(["", *models], [[name, *(column[name] for column in columns)] for name in columns[0]])


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["light", "default"])
