"""What a network should output for each window of a crop, from the crop's labels and the teachers' judgement."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from edge_sc.labels import QUIET, UNKNOWN
from edge_sc.training.label_space import UNLABELLED, LabelSpace


@dataclass(frozen=True)
class TargetOptions:
    true_label_share: float = 0.5  # of a labelled window's scene target; the teacher has the rest
    label_smoothing: float = 0.05  # without a teacher
    temperature: float = 1.15  # of the teacher's scene probabilities
    zero_shot_weight: float = 0.7  # of the tagger's own logits, beside the probe's
    unknown_logit: float = -2.2  # a crop is `unknown` where the tagger's best logit for any label is lower
    silent_amplitude: float = 0.03  # relative to the loudest window; below it nothing is present
    # A third of AudioSet has speech or music, so a tagger gives them moderate scores on most sounds.
    frequent_labels: tuple[str, ...] = ("speech", "music")
    frequent_label_offset: float = -1.2  # added to their logits for the presence targets
    probe_step_count: int = 1500
    probe_dropout: float = 0.3


class Judgement(NamedTuple):
    """The teachers' outputs, each [batch, windows, size]. A size is 0 where no teacher gives that output."""

    tagger_logits: Tensor
    embeddings: Tensor


class CropLabels(NamedTuple):
    scene: Tensor  # [batch]: an index into the scene outputs, or UNLABELLED
    presence: Tensor  # [batch, presence labels] of booleans
    reliability: Tensor  # [batch, 1]: low where the crop has probably missed the labelled sound


class Targets(NamedTuple):
    """Each is [batch, windows, size]."""

    scene: Tensor  # probabilities that sum to 1
    presence: Tensor  # independent probabilities
    tagger: Tensor  # independent probabilities
    embeddings: Tensor  # standardized
    amplitude: Tensor  # the window's RMS, size 1


def _ramp(values: Tensor, low: float, high: float) -> Tensor:
    return ((values - low) / (high - low)).clamp(0, 1)


class TargetBuilder(nn.Module):
    """Maps the teachers' outputs to our labels: zero-shot through `label_classes`, corrected by a linear probe."""

    mean: Tensor
    deviation: Tensor
    class_indices: Tensor
    has_classes: Tensor
    presence_offsets: Tensor

    def __init__(
        self,
        space: LabelSpace,
        label_classes: Mapping[str, Sequence[str]],
        embedding_size: int,
        options: TargetOptions | None = None,
    ) -> None:
        super().__init__()
        self._space = space
        self._options = options or TargetOptions()
        groups = [
            [space.tagger_classes.index(name) for name in label_classes.get(label, ()) if name in space.tagger_classes]
            for label in space.presence_labels
        ]
        width = max(1, *map(len, groups))
        padded_groups = [(group * width)[:width] or [0] * width for group in groups]
        self._has_zero_shot = any(groups)
        self._can_judge_unknown = all(groups[: space.scene_label_count]) and UNKNOWN in space.scene_outputs
        self.register_buffer("class_indices", torch.tensor(padded_groups), persistent=False)
        self.register_buffer("has_classes", torch.tensor([bool(group) for group in groups]), persistent=False)
        is_frequent = torch.tensor([label in self._options.frequent_labels for label in space.presence_labels])
        self.register_buffer("presence_offsets", is_frequent * self._options.frequent_label_offset, persistent=False)
        self.register_buffer("mean", torch.zeros(embedding_size))
        self.register_buffer("deviation", torch.ones(embedding_size))
        self.probe = nn.Linear(embedding_size, space.scene_label_count) if embedding_size else None

    def _compute_zero_shot(self, judgement: Judgement) -> Tensor:
        """[batch, windows, presence labels]: the tagger's best logit among each label's classes."""
        floor = -9.0
        if not self._has_zero_shot:
            return judgement.embeddings.new_full((*judgement.embeddings.shape[:2], len(self.has_classes)), floor)
        logits = judgement.tagger_logits[..., self.class_indices].amax(dim=3).clamp(min=floor)
        return torch.where(self.has_classes, logits, floor)

    def _standardize(self, embeddings: Tensor) -> Tensor:
        return (embeddings - self.mean) / self.deviation

    def _compute_scene_logits(self, zero_shot: Tensor, embeddings: Tensor, is_labelled: Tensor) -> Tensor:
        """The probe has seen only labelled audio, so it counts for less on the rest."""
        assert self.probe is not None
        scene_count = self._space.scene_label_count
        zero_shot = torch.where(self.has_classes[:scene_count], zero_shot[..., :scene_count], -4.0)
        weight = self._options.zero_shot_weight
        correction = self.probe(embeddings)
        return torch.where(is_labelled, weight * zero_shot + correction, zero_shot + weight * correction)

    def fit_probe(self, judgement: Judgement, labels: CropLabels) -> None:
        """Takes the embeddings' statistics from all the crops, and fits the probe on those with a scene label."""
        assert self.probe is not None
        options = self._options
        deviation, mean = torch.std_mean(judgement.embeddings, dim=(0, 1))
        self.mean.copy_(mean)
        self.deviation.copy_(deviation + 0.1 * deviation.mean() + 1e-12)
        zero_shot = self._compute_zero_shot(judgement)
        embeddings = self._standardize(judgement.embeddings)
        has_label = (labels.scene != UNLABELLED) & (labels.scene < self._space.scene_label_count)
        weights = has_label * (labels.reliability[:, 0] + 1e-3)
        scenes = labels.scene.clamp(min=0)
        weights /= torch.bincount(scenes, weights.double()).float().clamp(min=1e-6)[scenes]
        nn.init.zeros_(self.probe.weight)
        nn.init.zeros_(self.probe.bias)
        optimizer = torch.optim.AdamW(self.probe.parameters(), weight_decay=0.5)
        batches = torch.multinomial(weights, 512 * options.probe_step_count, replacement=True).split(512)
        is_labelled = torch.tensor(True, device=weights.device)
        for step, rows in enumerate(batches):
            optimizer.param_groups[0]["lr"] = 3e-3 * (1 - step / len(batches))
            dropped = functional.dropout(embeddings[rows], options.probe_dropout)
            logits = self._compute_scene_logits(zero_shot[rows], dropped, is_labelled)
            optimizer.zero_grad()
            functional.cross_entropy(logits[:, 0], scenes[rows]).backward()
            optimizer.step()

    def _compute_opinion(self, zero_shot: Tensor, embeddings: Tensor, labels: CropLabels) -> Tensor:
        """[batch, windows, scene outputs]: the teacher's probabilities."""
        space = self._space
        has_label = ((labels.scene != UNLABELLED) & (labels.scene < space.scene_label_count))[:, None, None]
        logits = self._compute_scene_logits(zero_shot, embeddings, has_label)
        opinion = torch.softmax(logits / self._options.temperature, dim=2)
        opinion = functional.pad(opinion, (0, len(space.scene_outputs) - space.scene_label_count))
        if self._can_judge_unknown:
            best_logit = zero_shot[..., : space.scene_label_count].amax(dim=2, keepdim=True)
            unknown = torch.sigmoid(2 * (self._options.unknown_logit - best_logit)) * ~has_label
            opinion = opinion * (1 - unknown)
            opinion[..., space.find_scene_index(UNKNOWN)] = unknown[..., 0]
        return opinion

    def _compute_presence(self, zero_shot: Tensor, opinion: Tensor, loudness: Tensor, labels: CropLabels) -> Tensor:
        """A clip's labels are present where it is loud or the teacher finds them; others, where the tagger is sure."""
        scene_count = self._space.scene_label_count
        extra_count = len(self._space.presence_labels) - scene_count
        opinion = opinion[..., :scene_count]
        zero_shot = zero_shot + self.presence_offsets
        is_labelled = (labels.scene != UNLABELLED)[:, None, None]
        is_own = labels.presence[:, None]
        own_opinion = (opinion * is_own[..., :scene_count]).amax(dim=2, keepdim=True)
        own = torch.maximum(own_opinion**0.7, _ramp(loudness, 0.25, 0.7) * labels.reliability[..., None])
        # Clip labels omit what sounds in the background, but they do tell a fine label from its siblings.
        omitted = functional.pad(torch.sigmoid(2 * (zero_shot[..., :scene_count] + 0.3)), (0, extra_count))
        unlabelled = torch.maximum(torch.sigmoid(1.5 * (zero_shot + 1)), functional.pad(opinion**2, (0, extra_count)))
        return torch.where(is_labelled, torch.where(is_own, own, omitted), unlabelled)

    @torch.no_grad()
    def forward(self, judgement: Judgement, labels: CropLabels, amplitude: Tensor) -> Targets:
        options = self._options
        output_count = len(self._space.scene_outputs)
        loudness = amplitude / amplitude.amax(dim=1, keepdim=True)
        zero_shot = self._compute_zero_shot(judgement)
        embeddings = self._standardize(judgement.embeddings)
        is_labelled = (labels.scene != UNLABELLED)[:, None, None]
        is_quiet = (labels.scene == self._space.find_scene_index(QUIET))[:, None, None] & is_labelled
        true_scene = (labels.scene[:, None, None] == torch.arange(output_count, device=amplitude.device)).float()
        if self.probe is None:
            opinion = torch.full_like(loudness, 1 / output_count).expand(-1, -1, output_count)
            true_share = torch.full_like(loudness, 1 - options.label_smoothing)
        else:
            opinion = self._compute_opinion(zero_shot, embeddings, labels)
            true_share = options.true_label_share * labels.reliability[..., None] * _ramp(loudness, 0, 0.3)
        scene = torch.lerp(opinion, true_scene, torch.where(is_quiet, 1, true_share * is_labelled))
        is_audible = _ramp(loudness, 0, options.silent_amplitude) * ~is_quiet
        presence = self._compute_presence(zero_shot, opinion, loudness, labels) * is_audible
        return Targets(scene, presence, judgement.tagger_logits.sigmoid() * is_audible, embeddings, amplitude)


def mix_targets(first: Targets, second: Targets, second_gain: Tensor) -> Targets:
    """The targets of `first + second_gain * second`, with `second_gain` [batch, 1].

    The teacher judged the two apart, so a sound keeps its full target down to 24 dB under the other.
    """
    second_amplitude = second.amplitude * second_gain[..., None]
    amplitude = torch.hypot(first.amplitude, second_amplitude)
    first_audibility = _ramp(first.amplitude / amplitude, 0.01, 0.06)
    second_audibility = _ramp(second_amplitude / amplitude, 0.01, 0.06)
    second_share = second_amplitude**1.5 / (first.amplitude**1.5 + second_amplitude**1.5 + 1e-30)
    return Targets(
        torch.lerp(first.scene, second.scene, second_share),
        torch.maximum(first.presence * first_audibility, second.presence * second_audibility),
        torch.maximum(first.tagger * first_audibility, second.tagger * second_audibility),
        torch.lerp(first.embeddings, second.embeddings, second_share),
        amplitude,
    )
