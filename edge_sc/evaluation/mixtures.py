"""Events over backgrounds, with known times. Levels compare the loudest 250 ms of each."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from edge_sc.evaluation.clip import Clip, read_mono_clips

# The steady sounds among the shipped labels, and the two that mask the most in a home.
BACKGROUND_SOUNDS = ("appliance", "fire", "music", "rain", "road_traffic", "speech", "waves", "wind")

_LOUD_WINDOW_S = 0.25
_ENVELOPE_WINDOW_S = 0.02
_ACTIVE_RANGE_DB = 20  # an event lasts from the first to the last moment within this of its peak
_CROSSFADE_S = 0.1


class LabelledAudio(NamedTuple):
    samples: np.ndarray
    labels: tuple[str, ...]  # the scene label first


@dataclass(frozen=True)
class MixtureOptions:
    duration_s: float = 14.0
    max_event_s: float = 5.0
    margin_s: float = 3.0  # of background before the event, at least
    event_levels_db: tuple[float, ...] = (-6, 0, 10)  # over the background
    background_level_dbfs: tuple[float, float] = (-40, -22)


@dataclass(frozen=True)
class Mixture:
    samples: np.ndarray
    event_labels: tuple[str, ...]
    background_labels: tuple[str, ...]
    onset_s: float
    offset_s: float
    event_level_db: float


def read_labelled_audio(clips: Sequence[Clip], rate_hz: int) -> list[LabelledAudio]:
    """In the order of `clips`."""
    samples_by_index = dict(read_mono_clips(clips, rate_hz))
    return [LabelledAudio(samples_by_index[index], clip.labels) for index, clip in enumerate(clips)]


def _compute_envelope(samples: np.ndarray, window_size: float) -> np.ndarray:
    """The running mean square."""
    return uniform_filter1d(np.square(samples), max(1, round(window_size)), mode="constant")


def scale_loudest(samples: np.ndarray, rate_hz: int, level_dbfs: float) -> np.ndarray:
    power = max(float(_compute_envelope(samples, _LOUD_WINDOW_S * rate_hz).max()), 1e-20)
    return samples * np.float32(10 ** (level_dbfs / 20) / np.sqrt(power))


def _find_active_range(samples: np.ndarray, rate_hz: int, range_db: float) -> tuple[int, int]:
    envelope = _compute_envelope(samples, _ENVELOPE_WINDOW_S * rate_hz)
    indices = np.flatnonzero(envelope >= envelope.max() * 10 ** (-range_db / 10))
    return int(indices[0]), int(indices[-1]) + 1


def join_background(recordings: Sequence[np.ndarray], rate_hz: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """`size` samples of random recordings at equal levels, without their silent ends, with equal-power crossfades."""
    joined = np.zeros(size, np.float32)
    offset = 0
    while offset < size:
        samples = recordings[int(rng.integers(len(recordings)))]
        start, end = _find_active_range(samples, rate_hz, 40)
        part = scale_loudest(samples[start:end], rate_hz, 0)
        fade_size = min(round(_CROSSFADE_S * rate_hz), len(part) // 4)
        fade = np.sqrt(np.linspace(0, 1, fade_size, dtype=np.float32))
        part[:fade_size] *= fade
        part[len(part) - fade_size :] *= fade[::-1]
        joined[offset : offset + len(part)] += part[: size - offset]
        offset += len(part) - fade_size
    return joined


def mix_event(
    event: LabelledAudio,
    background: LabelledAudio,
    event_level_db: float,
    rate_hz: int,
    rng: np.random.Generator,
    options: MixtureOptions,
) -> Mixture:
    size = round(options.duration_s * rate_hz)
    level_dbfs = rng.uniform(*options.background_level_dbfs)
    samples = scale_loudest(join_background([background.samples], rate_hz, size, rng), rate_hz, level_dbfs)
    max_event_size = round(options.max_event_s * rate_hz)
    loudest = int(np.abs(event.samples).argmax())
    first = int(np.clip(loudest - max_event_size // 2, 0, max(0, len(event.samples) - max_event_size)))
    event_samples = scale_loudest(event.samples[first : first + max_event_size], rate_hz, level_dbfs + event_level_db)
    margin = round(options.margin_s * rate_hz)
    offset = int(rng.integers(margin, max(margin + 1, size - len(event_samples) - rate_hz)))
    samples[offset : offset + len(event_samples)] += event_samples[: size - offset]
    start, end = _find_active_range(event_samples, rate_hz, _ACTIVE_RANGE_DB)
    return Mixture(
        samples, event.labels, background.labels, (offset + start) / rate_hz, (offset + end) / rate_hz, event_level_db
    )


def group_by_label(recordings: Sequence[LabelledAudio]) -> dict[str, list[LabelledAudio]]:
    """Each recording is listed under its most specific label, which is the last."""
    groups = defaultdict(list)
    for recording in recordings:
        groups[recording.labels[-1]].append(recording)
    return dict(sorted(groups.items()))


def generate_mixtures(
    events: Sequence[LabelledAudio],
    backgrounds: Sequence[LabelledAudio],
    count_per_label: int,
    rate_hz: int,
    seed: int = 0,
    options: MixtureOptions | None = None,
) -> Iterator[Mixture]:
    """Each event label in turn at each level, over each background label but its own."""
    options = options or MixtureOptions()
    rng = np.random.default_rng(seed)
    background_groups = group_by_label(backgrounds)
    levels_db = options.event_levels_db
    for recordings in group_by_label(events).values():
        own_labels = {label for recording in recordings for label in recording.labels}
        groups = [group for label, group in background_groups.items() if label not in own_labels]
        event_indices = np.resize(rng.permutation(len(recordings)), count_per_label)
        for index, event_index in enumerate(rng.permutation(event_indices) if groups else ()):
            group = groups[index // len(levels_db) % len(groups)]
            background = group[rng.integers(len(group))]
            yield mix_event(
                recordings[event_index], background, levels_db[index % len(levels_db)], rate_hz, rng, options
            )
