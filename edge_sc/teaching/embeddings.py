"""Embeddings of examples, and the background embeddings that a model directory stores."""

import json
import math
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from scipy.special import softmax

from edge_sc.engine.model import Model
from edge_sc.engine.model_directory import ModelDirectory
from edge_sc.engine.runner import Outputs
from edge_sc.engine.windows import cut_windows
from edge_sc.errors import UserError
from edge_sc.evaluation.clip import Clip
from edge_sc.formats.atomic_write import write_bytes_atomically
from edge_sc.formats.progress import track_progress
from edge_sc.stream.decision import compute_loudness_weight
from edge_sc.teaching.examples import convert_clip, read_example_audio, sample_evenly
from edge_sc.teaching.label_files import Example

_BACKGROUND_FILE_NAME = "background.safetensors"
_BACKGROUND_WINDOW_COUNT = 1000
_MAX_BACKGROUND_BYTES = 1_100_000  # one for each value
_MAX_BACKGROUND_CLIP_S = 10.0
_DYNAMIC_RANGE_DB = 20.0  # below a chunk's loudest step; anything quieter is the pause around its sound
_STEPS_PER_WINDOW = 8
_MAX_RETAINED_CHUNKS = 600  # whose mel power is kept for mixing; bounds the memory


@dataclass(frozen=True)
class EmbeddedWindows:
    embeddings: list[np.ndarray]  # per network: [windows, size]
    max_probabilities: list[np.ndarray]  # per network: [windows], the highest softmax score
    chunk_indices: np.ndarray  # [windows]
    weights: np.ndarray  # [windows], summing to 1 for each chunk
    centre_frames: np.ndarray  # [windows], within the chunk
    chunk_powers: dict[int, np.ndarray]  # mel power [frames, bands], of some chunks of each label, by index


def _embed_chunk(model: Model, power: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[Outputs]]:
    """Returns the windows' weights and centre frames, and each network's outputs.

    A window is centred on each loud step. Beyond the chunk's ends, windows are padded alternately with silence and
    with a repetition of the chunk.
    """
    log_mel = model.log_mel
    config = model.config
    step_frames = max(config.hop_frames, config.networks[-1].window_frames // _STEPS_PER_WINDOW)
    starts = np.arange(0, len(power), step_frames)
    step_powers = np.add.reduceat(power.sum(axis=1, dtype=np.float64), starts) / step_frames
    levels_db = 10 * np.log10(step_powers + 1e-30)
    is_loud = levels_db >= levels_db.max() - _DYNAMIC_RANGE_DB

    frames = log_mel.compress_power(power.copy())
    outputs = []
    for network in model.networks:
        size = network.spec.window_frames
        window_starts = starts[is_loud] - (size - step_frames) // 2
        windows = []
        for index, start in enumerate(window_starts):
            windows += cut_windows(frames, [start], size, None if index % 2 else log_mel.padding_value)
        outputs.append(network.score_windows(windows))
    weights = compute_loudness_weight(levels_db[is_loud])
    return weights / weights.sum(), np.minimum(starts[is_loud] + step_frames // 2, len(power) - 1), outputs


def embed_examples(model: Model, examples: list[Example]) -> EmbeddedWindows:
    """Examples of digital silence get no windows."""
    chunk_indices = []
    weights = []
    centre_frames = []
    powers = {}
    chunk_counts = Counter(example.label for example in examples)
    embedded_counts: Counter[str] = Counter()
    outputs = []
    audio = read_example_audio(examples, model.config.front_end.rate_hz)
    for index, samples in track_progress(audio, "Embedding", len(examples)):
        if samples.any():
            padding_size = max(0, model.config.front_end.fft_size - len(samples))
            power = model.log_mel.compute_power(np.pad(samples, (0, padding_size)))
            chunk_weights, chunk_centres, chunk_outputs = _embed_chunk(model, power)
            label = examples[index].label
            retention_interval = math.ceil(chunk_counts[label] * len(chunk_counts) / _MAX_RETAINED_CHUNKS)
            if embedded_counts[label] % retention_interval == 0:
                powers[index] = power
            embedded_counts[label] += 1
            centre_frames.append(chunk_centres)
            chunk_indices += [index] * len(chunk_weights)
            weights.append(chunk_weights)
            outputs.append(chunk_outputs)
    if not chunk_indices:
        raise UserError("the examples contain only silence")

    embeddings = []
    max_probabilities = []
    for network_outputs in zip(*outputs, strict=True):
        embeddings.append(np.concatenate([embedding for _, embedding in network_outputs]).astype(np.float64))
        scene_logits = np.concatenate([logits[:, model.config.scene_slice] for logits, _ in network_outputs])
        max_probabilities.append(softmax(scene_logits, axis=1).max(axis=1))
    return EmbeddedWindows(
        embeddings,
        max_probabilities,
        np.array(chunk_indices),
        np.concatenate(weights),
        np.concatenate(centre_frames),
        powers,
    )


@dataclass(frozen=True)
class BackgroundEmbeddings:
    """Embeddings of the model's own labels: the negatives that set the gates of taught labels."""

    embeddings: list[np.ndarray]  # per network: [windows, size]
    labels: np.ndarray  # [windows]

    @classmethod
    def sample_windows(
        cls, windows: EmbeddedWindows, chunk_labels: list[str], windows_per_label: int | None = None
    ) -> "BackgroundEmbeddings":
        labels = np.array(chunk_labels)[windows.chunk_indices]
        unique_labels = np.unique(labels)
        window_bytes = sum(embeddings.shape[1] for embeddings in windows.embeddings)
        window_count = min(_BACKGROUND_WINDOW_COUNT, _MAX_BACKGROUND_BYTES // window_bytes)
        windows_per_label = windows_per_label or max(1, window_count // len(unique_labels))
        rows = []
        for label in unique_labels:
            rows += sample_evenly(np.flatnonzero(labels == label).tolist(), windows_per_label)
        return cls([embeddings[rows] for embeddings in windows.embeddings], labels[rows])

    def concatenate(self, other: "BackgroundEmbeddings") -> "BackgroundEmbeddings":
        embeddings = [np.concatenate(pair) for pair in zip(self.embeddings, other.embeddings, strict=True)]
        return BackgroundEmbeddings(embeddings, np.concatenate([self.labels, other.labels]))

    def write(self, directory: ModelDirectory) -> None:
        """Quantised to 8 bits, with an offset and a step for each column."""
        tensors = {}
        for spec, embeddings in zip(directory.config.networks, self.embeddings, strict=True):
            offset = embeddings.min(axis=0)
            step = np.ptp(embeddings, axis=0) / 255 + 1e-12
            tensors[str(spec.kind)] = np.round((embeddings - offset) / step).astype(np.uint8)
            tensors[f"{spec.kind}.range"] = np.array([offset, step], np.float32)
        metadata = {"labels": json.dumps(self.labels.tolist())}
        write_bytes_atomically(directory.path / _BACKGROUND_FILE_NAME, save(tensors, metadata))

    @classmethod
    def read(cls, directory: ModelDirectory) -> "BackgroundEmbeddings | None":
        path = directory.path / _BACKGROUND_FILE_NAME
        if not path.exists():
            return None
        try:
            with safe_open(path, "numpy") as file:
                embeddings = []
                for spec in directory.config.networks:
                    offset, step = file.get_tensor(f"{spec.kind}.range").astype(np.float64)
                    embeddings.append(offset + step * file.get_tensor(spec.kind))
                return cls(embeddings, np.array(json.loads(file.metadata()["labels"])))
        except SafetensorError as error:
            raise UserError(f"cannot read {path}: {error}") from error


def write_background(directory: ModelDirectory, clips: list[Clip]) -> None:
    """Pass held-out clips: the embeddings of training clips cluster more tightly than those of new audio."""
    examples_by_label = defaultdict(list)
    for clip in clips:
        if clip.label is not None:
            examples_by_label[clip.label].append(convert_clip(clip, _MAX_BACKGROUND_CLIP_S))
    max_count = max(1, _BACKGROUND_WINDOW_COUNT // len(examples_by_label))
    examples = [example for group in examples_by_label.values() for example in sample_evenly(group, max_count)]
    windows = embed_examples(Model(directory), examples)
    BackgroundEmbeddings.sample_windows(windows, [example.label for example in examples]).write(directory)
