"""Source levels and bark counts of `log --sources`, on long mixtures of held-out recordings with known parts.

    python -m benchmarks.survey ../shared/data --model default --split test

A mixture is a steady background, bouts of single barks, and occurrences of a second source that may overlap them.
The reference is the A-weighted level of each part before mixing. Single barks are cut from the dog clips by their
envelope, so the reference count is not one made by listeners. Each mixture is scored with the model's detections,
and with the true ones, which shows the error of the attribution and the impulse counter alone.
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import cycle
from pathlib import Path

import numpy as np
from phonometry import filters

from benchmarks.fixtures import NOON
from benchmarks.sets import ENVELOPE_BLOCK_SIZE, compute_envelope
from benchmarks.timing import print_table
from edge_sc.audio.files import read_mono
from edge_sc.dsp.preprocessor import AudioPreprocessor
from edge_sc.engine.backends import load_model
from edge_sc.engine.model import Model
from edge_sc.scenelog.database import open_for_writing, to_us
from edge_sc.scenelog.log_set import LogSet
from edge_sc.scenelog.reader import LogQuery
from edge_sc.scenelog.recorder import RunRecorder
from edge_sc.scenelog.records import SYNCED, DetectionRecord, Run, TimeBase, WriteBatch
from edge_sc.scenelog.writer import LogWriter
from edge_sc.settings import SiteSettings
from edge_sc.stream.detection import Detection, DetectionUpdate
from edge_sc.stream.level_statistics import measure_clip_levels
from edge_sc.stream.level_tracker import LevelOptions, LevelTracker
from edge_sc.stream.pipeline import Pipeline
from edge_sc.survey.analysis import analyse_source
from edge_sc.survey.results import BACKGROUND, Survey
from edge_sc.survey.selection import find_runs
from recipes.splits import split_public_clips
from recipes.synthetic import RATE_HZ

BACKGROUND_LABELS = ("road_traffic", "ventilation", "road_traffic", "rain", "road_traffic")
SECOND_LABELS = ("siren", "railway", "speech", "construction", "saw", "horn", "aircraft")
SNRS_DB = (4, 10, 20)  # of a source's LAeq while it sounds, over the background's
BACKGROUND_DBFS = -50
CROSSFADE_SIZE = RATE_HZ // 2


@dataclass
class Mixture:
    background_label: str
    snr_db: float
    tracks: dict[str, np.ndarray] = field(default_factory=dict)  # by label, and BACKGROUND
    spans_s: dict[str, list[tuple[float, float]]] = field(default_factory=dict)
    bark_count: int = 0


def measure_laeq_db(samples):
    return measure_clip_levels(samples, RATE_HZ).laeq_db


def scale_to_laeq(samples, level_dbfs):
    return samples * np.float32(10 ** ((level_dbfs - measure_laeq_db(samples)) / 20))


def apply_fades(samples, size):
    ramp = np.sin(np.linspace(0, np.pi / 2, size, dtype=np.float32))
    return samples * np.concatenate([ramp, np.ones(len(samples) - 2 * size, np.float32), ramp[::-1]])


def compute_envelope_db(samples):
    return 20 * np.log10(compute_envelope(np.diff(samples, prepend=samples[:1])))


def cut_barks(samples):
    """Returns the sounds of 0.1 to 0.4 s that stand 20 dB above their surroundings and near the clip's maximum."""
    envelope_db = compute_envelope_db(samples)
    barks = []
    for start, end in zip(*find_runs(envelope_db > envelope_db.max() - 26), strict=True):
        is_loud = envelope_db[start:end].max() > envelope_db.max() - 6
        if is_loud and start > 0 and 0.1 <= (end - start) * ENVELOPE_BLOCK_SIZE / RATE_HZ <= 0.4:
            barks.append(apply_fades(samples[(start - 1) * ENVELOPE_BLOCK_SIZE : (end + 1) * ENVELOPE_BLOCK_SIZE], 128))
    return barks


def trim_silence(samples):
    envelope_db = compute_envelope_db(samples)
    active = np.flatnonzero(envelope_db > envelope_db.max() - 25)
    return samples[active[0] * ENVELOPE_BLOCK_SIZE : (active[-1] + 1) * ENVELOPE_BLOCK_SIZE]


def is_steady(samples):
    levels = measure_clip_levels(samples, RATE_HZ)
    return len(samples) >= 3 * RATE_HZ and levels.lafmax_db - levels.laeq_db < 5


def create_background(clips, frame_count, rng):
    track = np.zeros(frame_count + max(map(len, clips)), np.float32)
    parts = [apply_fades(scale_to_laeq(clip, BACKGROUND_DBFS), CROSSFADE_SIZE) for clip in clips]
    position = 0
    while position < frame_count:
        part = parts[rng.integers(len(parts))]
        track[position : position + len(part)] += part
        position += len(part) - CROSSFADE_SIZE
    return track[:frame_count]


def create_bout(barks, level_dbfs, rng):
    """Returns the samples and the number of barks."""
    count = int(rng.integers(2, 13))
    parts = []
    for _ in range(count):
        parts.append(scale_to_laeq(barks[rng.integers(len(barks))], level_dbfs + rng.uniform(-1, 3)))
        parts.append(np.zeros(int(rng.uniform(0.15, 1) * RATE_HZ), np.float32))
    return np.concatenate(parts[:-1]), count


def add_track(mixture, label, sounds, pause_range_s, rng):
    """`sounds` yields samples and a bark count. They follow each other after random pauses."""
    track = np.zeros_like(mixture.tracks[BACKGROUND])
    mixture.spans_s[label] = []
    position = 0
    for samples, bark_count in sounds:
        position += int(rng.uniform(*pause_range_s) * RATE_HZ)
        if position + len(samples) > len(track):
            break
        track[position : position + len(samples)] = samples
        mixture.spans_s[label].append((position / RATE_HZ, (position + len(samples)) / RATE_HZ))
        mixture.bark_count += bark_count
        position += len(samples)
    mixture.tracks[label] = track


def create_mixtures(data_directory: Path, split: str, count: int, duration_s: int) -> Iterator[Mixture]:
    clips = defaultdict(list)
    for clip in split_public_clips(data_directory):
        if clip.split == split and clip.label in {"dog", *BACKGROUND_LABELS, *SECOND_LABELS}:
            clips[clip.label].append(read_mono(clip.path, RATE_HZ))
    dogs = [barks for barks in map(cut_barks, clips["dog"]) if barks]
    for index in range(count):
        rng = np.random.default_rng(index)
        mixture = Mixture(BACKGROUND_LABELS[index % len(BACKGROUND_LABELS)], SNRS_DB[index % len(SNRS_DB)])
        backgrounds = list(filter(is_steady, clips[mixture.background_label]))
        mixture.tracks[BACKGROUND] = create_background(backgrounds, duration_s * RATE_HZ, rng)
        level_dbfs = BACKGROUND_DBFS + mixture.snr_db
        bouts = (create_bout(barks, level_dbfs, rng) for barks in cycle([dogs[index % len(dogs)]]))
        add_track(mixture, "dog", bouts, (8, 40), rng)
        label = SECOND_LABELS[index % len(SECOND_LABELS)]
        sounds = [trim_silence(clips[label][choice]) for choice in rng.permutation(len(clips[label]))[:12]]
        sounds = [(scale_to_laeq(apply_fades(sound, 256), level_dbfs), 0) for sound in sounds if len(sound) > 1024]
        add_track(mixture, label, cycle(sounds), (20, 70), rng)
        yield mixture


def run_pipeline(model: Model, samples: np.ndarray) -> WriteBatch:
    recorder = RunRecorder(float)
    for result in Pipeline(model, RATE_HZ, measure_levels=True).process_blocks([samples]):
        recorder.add_result(result)
    return recorder.take_batch()


def create_true_detections(mixture: Mixture, samples: np.ndarray) -> dict[str, DetectionRecord]:
    """The background is one detection from start to end."""
    spans_s = mixture.spans_s | {mixture.background_label: [(0, len(samples) / RATE_HZ)]}
    events = [(*span_s, label) for label, label_spans_s in spans_s.items() for span_s in label_spans_s]
    detections = [Detection(*event, confidence=1, id=index) for index, event in enumerate(events)]
    preprocessor = AudioPreprocessor(RATE_HZ, RATE_HZ)
    tracker = LevelTracker(RATE_HZ, preprocessor.chunk_size, 0, LevelOptions())
    update = DetectionUpdate(started=detections, closed=detections, open=[])
    snapshots = tracker.measure_levels(preprocessor.process_block(samples), [], update, is_final=True).detections
    return {
        str(index): DetectionRecord(str(index), *event, 1, **snapshots[index].compute_levels()._asdict())
        for index, event in enumerate(events)
    }


def analyse_batch(batch: WriteBatch) -> Survey:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "log.db"
        with closing(open_for_writing(path)) as connection:
            run = Run("box", "mic", "model", "cpu", "fp32", "")
            LogWriter(connection).write_batches({run: batch}, TimeBase(to_us(NOON), SYNCED))
        with LogSet([path], LogQuery()) as logs:
            return analyse_source(logs.get_source("box", "mic"), SiteSettings(timezone="UTC"))


def compute_errors_db(survey: Survey, background_label: str, references_db: dict[str, float]) -> list[float]:
    """For the background, the dog and the second source; NaN where there is no level."""
    levels_db = {share.label: share.laeq_db for share in survey.shares if share.laeq_db is not None}
    # The background's energy is under its own label where that was detected and could be separated.
    background_power = sum(10 ** (levels_db.get(label, -np.inf) / 10) for label in (BACKGROUND, background_label))
    levels_db[BACKGROUND] = 10 * np.log10(background_power) if background_power else np.nan
    return [levels_db.get(label, np.nan) - reference_db for label, reference_db in references_db.items()]


def count_barks(survey: Survey) -> int:
    return sum(share.impulse_count for share in survey.shares if share.label == "dog")


def compute_percentile_error_db(survey: Survey, samples: np.ndarray) -> float:
    """The largest error of LAF10, LAF50 and LAF90, against an outside library's Fast level at every sample."""
    powers = filters.time_weighting(filters.weighting_filter(samples, RATE_HZ, "A"), RATE_HZ, "fast")
    levels_db = [survey.levels.laf10_db, survey.levels.laf50_db, survey.levels.laf90_db]
    return float(np.abs(levels_db - 10 * np.log10(np.percentile(powers, [90, 50, 10]))).max())


def print_errors(title: str, descriptions: list[list[str]], errors: list[list[float]]) -> None:
    print(f"\n{title}\n")
    rows = [
        [*description, *("no level" if np.isnan(error) else f"{error:+.1f}" for error in row_errors)]
        for description, row_errors in zip(descriptions, errors, strict=True)
    ]
    print_table(["Background", "Second source", "SNR", "Background, dB", "Dog, dB", "Second, dB", "Barks, %"], rows)
    names = ("Background within 1 dB", "Dog within 1.5 dB", "Second source within 1.5 dB", "Barks within 15%")
    for name, passed in zip(names, (np.abs(errors) <= [1, 1.5, 1.5, 15]).T, strict=True):
        print(f"{name}: {passed.sum()} of {len(errors)}")


def main(data_directory: Path, model_name: str, split: str, count: int, duration_s: int) -> None:
    model = load_model(model_name, "cpu")
    descriptions = []
    errors = defaultdict(list)
    percentile_errors_db = []
    for mixture in create_mixtures(data_directory, split, count, duration_s):
        descriptions.append([mixture.background_label, list(mixture.tracks)[-1], f"{mixture.snr_db} dB"])
        references_db = {label: measure_laeq_db(track) for label, track in mixture.tracks.items()}
        samples = sum(mixture.tracks.values())
        batch = run_pipeline(model, samples)
        batches = {
            f"Detections of {model_name}": batch,
            "True detections": replace(batch, detections=create_true_detections(mixture, samples)),
        }
        for title, batch in batches.items():
            survey = analyse_batch(batch)
            errors_db = compute_errors_db(survey, mixture.background_label, references_db)
            errors[title].append([*errors_db, 100 * (count_barks(survey) / mixture.bark_count - 1)])
        percentile_errors_db.append(compute_percentile_error_db(survey, samples))
    for title, title_errors in errors.items():
        print_errors(title, descriptions, title_errors)
    print(f"\nLargest error of LAF10, LAF50 and LAF90: {max(percentile_errors_db):.2f} dB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="default")
    parser.add_argument("--split", choices=("validation", "test"), default="validation")
    parser.add_argument("--mixtures", type=int, default=15)
    parser.add_argument("--seconds", type=int, default=600, help="the duration of each mixture")
    arguments = parser.parse_args()
    main(arguments.data, arguments.model, arguments.split, arguments.mixtures, arguments.seconds)
