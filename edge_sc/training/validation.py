"""Accuracy on the validation clips while training runs. It is only shown; nothing is chosen by it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from edge_sc.training.corpus import Corpus
from edge_sc.training.envelopes import compute_block_power
from edge_sc.training.label_space import UNLABELLED, LabelSpace
from edge_sc.training.log_mel import BatchLogMel
from edge_sc.training.loss import Student

_MAX_CLIPS = 1000
_CROPS_PER_CLIP = 3
_BATCH_SIZE = 64


class Validator:
    def __init__(
        self,
        corpus: Corpus,
        is_validation: Tensor,
        space: LabelSpace,
        log_mel: BatchLogMel,
        crop_size: int,
        window_weights: Tensor,
    ) -> None:
        scenes = space.encode_scenes(corpus.clips).to(corpus.device)
        indices = torch.nonzero(is_validation & (scenes != UNLABELLED) & (scenes < space.scene_label_count))[:, 0]
        indices = indices[:: len(indices) // _MAX_CLIPS + 1]
        self._label_count = space.scene_label_count
        self._scenes = scenes[indices]
        self._batches = []
        for part in indices.repeat(_CROPS_PER_CLIP).split(_BATCH_SIZE) if len(indices) else ():
            samples = corpus.sample_crops(part, crop_size)[0] * corpus.peaks[part, None]
            amplitude = (compute_block_power(samples) @ window_weights).sqrt()
            self._batches.append((log_mel(samples), amplitude))

    @torch.no_grad()
    def _compute_accuracy(self, student: Student) -> float:
        """The mean over the labels."""
        student.eval()
        scores = []
        for frames, amplitude in self._batches:
            probabilities = student.compute_outputs(frames)[0][..., : self._label_count].softmax(dim=2)
            scores.append((probabilities * amplitude[:, student.windows, None]).sum(dim=1))
        student.train()
        predictions = torch.cat(scores).unflatten(0, (_CROPS_PER_CLIP, -1)).sum(dim=0).argmax(dim=1)
        is_correct = (predictions == self._scenes).float()
        return torch.stack([is_correct[self._scenes == scene].mean() for scene in self._scenes.unique()]).mean().item()

    def describe_accuracy(self, students: Sequence[Student]) -> str:
        if not self._batches:
            return ""
        return "; validation accuracy " + ", ".join(f"{self._compute_accuracy(student):.1%}" for student in students)
