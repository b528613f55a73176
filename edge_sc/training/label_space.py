"""The outputs that a network is trained for, and each clip's labels as indices into them."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from edge_sc.evaluation.clip import Clip
from edge_sc.labels import BACKGROUND_LABELS

UNLABELLED = -1


@dataclass(frozen=True)
class LabelSpace:
    scene_outputs: tuple[str, ...]  # the scene labels, then any of `quiet` and `unknown`
    presence_labels: tuple[str, ...]  # the scene labels, then those that only ever stand beside one
    tagger_classes: tuple[str, ...] = ()  # of the first teacher that is a multi-label tagger

    @property
    def scene_label_count(self) -> int:
        return sum(label not in BACKGROUND_LABELS for label in self.scene_outputs)

    @property
    def detection_outputs(self) -> tuple[str, ...]:
        tagger_outputs = [f"{name} (teacher)" if name in self.presence_labels else name for name in self.tagger_classes]
        return (*self.presence_labels, *tagger_outputs)

    def find_scene_index(self, label: str | None) -> int:
        return self.scene_outputs.index(label) if label in self.scene_outputs else UNLABELLED

    def encode_scenes(self, clips: Sequence[Clip]) -> Tensor:
        """[clips]: indices into `scene_outputs`, or UNLABELLED."""
        return torch.tensor([self.find_scene_index(clip.label) for clip in clips])

    def encode_presence(self, clips: Sequence[Clip]) -> Tensor:
        """[clips, presence_labels] of booleans."""
        label_sets = [{clip.label, *clip.extra_labels} for clip in clips]
        return torch.tensor([[label in labels for label in self.presence_labels] for labels in label_sets])


def build_label_space(
    clips: Sequence[Clip], scene_outputs: tuple[str, ...], tagger_classes: Sequence[str]
) -> LabelSpace:
    scene_labels = tuple(label for label in scene_outputs if label not in BACKGROUND_LABELS)
    extra_labels = {label for clip in clips for label in clip.extra_labels} - {*scene_outputs, *BACKGROUND_LABELS}
    return LabelSpace(scene_outputs, scene_labels + tuple(sorted(extra_labels)), tuple(tagger_classes))
