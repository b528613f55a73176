"""Clean single-source crops with their targets: what the teacher judges, before any mixing."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from edge_sc.training.acoustics import Acoustics
from edge_sc.training.corpus import Corpus
from edge_sc.training.envelopes import BLOCK_COUNT, Span, build_window_weights, compute_block_power, compute_loud_rms
from edge_sc.training.label_space import UNLABELLED, LabelSpace
from edge_sc.training.random_tensors import sample_gains, sample_uniform
from edge_sc.training.targets import CropLabels, Judgement, TargetBuilder, Targets
from edge_sc.training.teachers import Teacher

_FADE_LENGTH = 0.015  # as a fraction of the crop
_MAX_PROBE_CROPS = {"cuda": 120_000, "cpu": 16_000}


@dataclass(frozen=True)
class ExampleOptions:
    labelled_share: float = 0.45  # of the crops, drawn with nearly equal shares for the labels
    label_balance: float = 0.85  # 1: equal shares; 0: shares in proportion to each label's audio
    speed_octaves: float = 0.3
    shortened_fraction: float = 0.1  # of the crops, cut down to a short event around their loudest moment
    shortened_length: tuple[float, float] = (0.15, 0.5)  # as a fraction of the crop
    # A tagger can label what has no label, so these two widen the data. Both drop the clip's label.
    transposed_probability: float = 0.12
    transposed_octaves: tuple[float, float] = (0.3, 0.9)
    premixed_fraction: float = 0.12
    premixed_gain_db: tuple[float, float] = (-15, 0)
    teacher_peak: tuple[float, float] = (0.3, 0.9)


class Examples(NamedTuple):
    samples: Tensor  # [count, crop size]; with augmentation, the loudest part has unit RMS
    bounds: Tensor  # [count, 2]: the audio's start and end as fractions of the crop
    scenes: Tensor  # [count]: an index into the scene outputs, or UNLABELLED
    targets: Targets


class ExampleGenerator:
    """Draws `group_size` crops at a time from the clips whose `is_training` is set."""

    def __init__(
        self,
        corpus: Corpus,
        is_training: Tensor,
        space: LabelSpace,
        crop_size: int,
        spans: Sequence[Span],
        teachers: Sequence[Teacher],
        label_classes: Mapping[str, Sequence[str]],
        augment: bool,
        group_size: int,
        options: ExampleOptions | None = None,
    ) -> None:
        """The first of `spans` is the whole crop. If `space` has tagger classes, they are the first teacher's."""
        device = corpus.device
        self._corpus = corpus
        self._space = space
        self._crop_size = crop_size
        self._teachers = teachers
        self._options = options or ExampleOptions()
        self._acoustics = Acoustics(corpus, crop_size) if augment else None
        self._can_relabel = augment and bool(space.tagger_classes) and bool(label_classes)
        self._scenes = space.encode_scenes(corpus.clips).to(device)
        self._presence = space.encode_presence(corpus.clips).to(device)
        self.group_size = group_size
        self.window_weights = build_window_weights(spans, BLOCK_COUNT).to(device)
        self._clip_sizes = self._compute_clip_sizes() * is_training
        self._clip_weights = self._compute_clip_weights(torch.ones_like(self._clip_sizes))
        embedding_size = self.judge_crops(torch.zeros(group_size, crop_size, device=device)).embeddings.shape[2]
        self.target_builder = TargetBuilder(space, label_classes, embedding_size).to(device)

    def _compute_clip_sizes(self) -> Tensor:
        """A clip counts for only a little more for being long, and a source for having many clips."""
        clips = self._corpus.clips
        clip_counts = Counter((clip.label, clip.source) for clip in clips)
        sibling_counts = torch.tensor([clip_counts[clip.label, clip.source] if clip.source else 1 for clip in clips])
        crop_counts = (self._corpus.lengths / self._crop_size).clamp(0.2, 16)
        return (crop_counts / sibling_counts.to(crop_counts.device)).sqrt()

    def _compute_clip_weights(self, rarity: Tensor) -> Tensor:
        """Sampling probabilities. Each combination of labels is one class for the balancing."""
        labelled = self._clip_sizes * (self._scenes != UNLABELLED)
        keys = torch.cat([self._scenes[:, None], self._presence[:, self._space.scene_label_count :]], dim=1)
        classes = torch.unique(keys, dim=0, return_inverse=True)[1]
        totals = torch.bincount(classes, labelled.double()).float().clamp(min=1e-6)
        balanced = labelled / totals[classes] ** self._options.label_balance
        if not self._teachers:
            return balanced / balanced.sum()
        general = self._clip_sizes * rarity
        share = self._options.labelled_share
        return share * balanced / balanced.sum() + (1 - share) * general / general.sum()

    @torch.no_grad()
    def judge_crops(self, samples: Tensor) -> Judgement:
        empty = samples.new_empty(len(samples), self.window_weights.shape[1], 0)
        if not self._teachers:
            return Judgement(empty, empty)
        peaks = sample_uniform(self._options.teacher_peak, len(samples), samples.device)
        scaled = samples * (peaks / (torch.linalg.vector_norm(samples, torch.inf, dim=1, keepdim=True) + 1e-9))
        logits, embeddings = zip(*(teacher.judge_crops(scaled) for teacher in self._teachers), strict=True)
        return Judgement(logits[0] if self._space.tagger_classes else empty, torch.cat(embeddings, dim=2))

    def _cut_crops(self, indices: Tensor, allow_transposition: bool) -> tuple[Tensor, Tensor, Tensor]:
        """Samples, bounds and scene labels. The crops of one call share one speed."""
        options = self._options
        scenes = self._scenes[indices]
        if self._acoustics is None:
            samples, bounds = self._corpus.sample_crops(indices, self._crop_size)
            return samples, bounds, scenes
        draws = torch.rand(3).tolist()
        speed_octaves = options.speed_octaves * (draws[0] - draws[1])  # triangular
        if allow_transposition and draws[2] < options.transposed_probability:
            low, high = options.transposed_octaves
            speed_octaves = (low + draws[0] * (high - low)) * (1 if draws[1] < 0.5 else -1)
            scenes = torch.full_like(scenes, UNLABELLED)
        return *self._acoustics.sample_crops(indices, speed_octaves), scenes

    def _shorten_crops(self, samples: Tensor) -> None:
        """Gates the last rows in place."""
        count = int(self._options.shortened_fraction * len(samples))
        if not count:
            return
        device = samples.device
        lengths = sample_uniform(self._options.shortened_length, count, device)
        loudest = compute_block_power(samples[-count:]).argmax(dim=1, keepdim=True) / BLOCK_COUNT
        centres = loudest + sample_uniform((-0.3, 0.3), count, device) * lengths
        times = torch.linspace(0, 1, self._crop_size, device=device)
        samples[-count:] *= ((lengths / 2 - (times - centres).abs()) / _FADE_LENGTH).clamp(0, 1)

    def _sample_crops(self, indices: Tensor, allow_relabelling: bool) -> tuple[Tensor, Tensor, CropLabels]:
        parts = [self._cut_crops(part, allow_relabelling) for part in indices.chunk(4)]
        samples, bounds, scenes = (torch.cat(tensors) for tensors in zip(*parts, strict=True))
        peaks = torch.linalg.vector_norm(samples, torch.inf, dim=1, keepdim=True)
        reliability = (peaks / 0.2).clamp(max=1).square()
        if self._acoustics is None:
            samples *= self._corpus.peaks[indices, None]
        else:
            self._shorten_crops(samples)
            samples /= compute_loud_rms(samples)
        premixed_count = int(self._options.premixed_fraction * len(samples)) if allow_relabelling else 0
        if premixed_count:
            gains = sample_gains(self._options.premixed_gain_db, premixed_count, samples.device)
            samples[:premixed_count] += gains * samples[-premixed_count:]
            scenes[:premixed_count] = UNLABELLED
            bounds[:premixed_count, 0] = 0
            bounds[:premixed_count, 1] = 1
        return samples, bounds, CropLabels(scenes, self._presence[indices], reliability)

    def fit_teacher(self, crops_per_clip: int) -> None:
        """Fits the probe, and raises the sampling weight of the clips in which the tagger hears a rare class."""
        if not self._teachers:
            return
        training_indices = torch.nonzero(self._clip_sizes)[:, 0]
        max_count = _MAX_PROBE_CROPS["cuda" if training_indices.is_cuda else "cpu"]
        extra_count = min(crops_per_clip * len(training_indices), max_count)
        extra_count += -(extra_count + len(training_indices)) % self.group_size
        extra_indices = torch.multinomial(self._clip_weights, extra_count, replacement=True)
        judgements = []
        labels = []
        for indices in torch.cat([training_indices, extra_indices]).split(self.group_size):
            samples, _, crop_labels = self._sample_crops(indices, allow_relabelling=False)
            judgements.append([tensor[:, :1].clone() for tensor in self.judge_crops(samples)])
            labels.append(crop_labels)
        judgement = Judgement(*map(torch.cat, zip(*judgements, strict=True)))
        self.target_builder.fit_probe(judgement, CropLabels(*map(torch.cat, zip(*labels, strict=True))))
        if self._space.tagger_classes:
            scores = judgement.tagger_logits[: len(training_indices), 0].sigmoid().square()
            rarity = torch.zeros_like(self._clip_sizes)
            rarity[training_indices] = (scores / (scores.sum(dim=0) + 5)).sum(dim=1).clamp(min=1e-4).sqrt()
            self._clip_weights = self._compute_clip_weights(rarity)

    def _generate_group(self) -> tuple[Tensor, ...]:
        indices = torch.multinomial(self._clip_weights, self.group_size, replacement=True)
        samples, bounds, labels = self._sample_crops(indices, self._can_relabel)
        amplitude = (compute_block_power(samples) @ self.window_weights).sqrt()[..., None] + 1e-9
        return samples, bounds, labels.scene, *self.target_builder(self.judge_crops(samples), labels, amplitude)

    def generate_examples(self, group_count: int) -> Examples:
        groups = [self._generate_group() for _ in range(group_count)]
        samples, bounds, scenes, *targets = map(torch.cat, zip(*groups, strict=True))
        return Examples(samples, bounds, scenes, Targets(*targets))
